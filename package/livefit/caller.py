"""The process that asks for work, and how another process takes on its surroundings."""

import os
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

from livefit.records import Record


class Caller(Record):
    cwd: str
    sys_path: list[str]
    """Without the interpreter's libraries: a worker has its own, and others would break it."""
    threads: int = 1

    @classmethod
    def here(cls) -> Self:
        folders = (Path(entry).absolute() for entry in sys.path)
        own = [str(f) for f in folders if not any(map(f.is_relative_to, _libraries()))]
        threads = torch.get_num_threads() if (torch := sys.modules.get("torch")) else 1
        return cls(cwd=str(Path.cwd()), sys_path=own, threads=threads)

    def with_path_of(self, other: "Caller") -> Self:
        """Add another caller's import path, since the user's code may have moved."""
        return self.changed(sys_path=[*dict.fromkeys(self.sys_path + other.sys_path)])

    def adopt(self) -> None:
        """Give this process the caller's working directory and import path."""
        with suppress(OSError):  # another machine may not have that folder
            os.chdir(self.cwd)
        sys.path[:] = dict.fromkeys([*self.sys_path, *sys.path])


@cache
def is_users_file(file: str) -> bool:
    """Whether code in this file is neither Python's, an installed library's nor livefit's."""
    path = Path(file)
    is_installed = any(part.endswith("-packages") for part in path.parts)
    is_installed = is_installed or any(map(_is_installed_package, path.parents))
    folders = [*_libraries(), str(Path(__file__).parent)]
    return not (
        is_installed or file.startswith("<frozen") or any(map(path.is_relative_to, folders))
    )


def is_users_class(kind: type) -> bool:
    """A class that has travelled by value may name a module that has no file here."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return is_users_file(file) if file else kind.__module__ not in sys.stdlib_module_names


@cache
def _is_installed_package(folder: Path) -> bool:
    """Whether pip has put it there, as it does with `--target`."""
    with suppress(OSError):
        if (folder / "__init__.py").is_file():
            return any(folder.parent.glob(f"{folder.name}-*.dist-info"))
    return False


@cache
def _libraries() -> list[str]:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), site.USER_SITE]
    return list(filter(None, folders))
