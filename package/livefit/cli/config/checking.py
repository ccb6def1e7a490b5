"""Checking one section of a config against its schema, and collecting every mistake."""

import glob
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    create_model,
)

from livefit.errors import LivefitError, OptionError
from livefit.runs.settings import OTHER_WORDS

_OTHER_WORDS = OTHER_WORDS | dict.fromkeys(("label", "labels", "output"), "target")
_OTHER_WORDS["lr"] = "learning_rate"


def _resolved(path: str, info: ValidationInfo) -> str:
    if not path.strip() or "\0" in path:
        raise ValueError("must be a path")
    folder: Path = (info.context or {})["folder"]
    return str((folder / _expand_user(path)).resolve())


def _expand_user(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111  pathlib's raises for an unknown ~user


Values = dict[str, Any]
FilePath = Annotated[str, AfterValidator(_resolved)]


class Schema(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


def schema_of(base: type[Schema] = Schema, /, **fields: Any) -> type[Schema]:
    """Extend a schema by `fields`, each a pair of a type and a default."""
    return create_model("Section", __base__=base, **fields)


class Checker:
    """Collects all mistakes in a config, by using the default in place of each wrong value."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._mistakes: list[str] = []
        self._unknown: list[tuple[str, str, Collection[str]]] = []
        self._places: dict[str, str] = {}

    def section(self, name: str, schema: type[Schema], given: dict[str, Any]) -> dict[str, Any]:
        """Return the valid values and the defaults. An invalid required value is left out."""
        fields, values = schema.model_fields, {}
        self._places = {key: _dotted(name, key) for key in fields} | self._places
        unknown = [key for key in given if key not in fields and not key.startswith(("$", "_"))]
        self._unknown += [(name, key, fields) for key in unknown]
        for key, field in fields.items():
            if not field.is_required():
                values[key] = field.get_default(call_default_factory=True)
            elif key not in given and not get_close_matches(key, map(str.lower, unknown)):
                self.add(_dotted(name, key), f"is missing. {field.description or ''}".strip())
            if key in given:
                kind: Any = Annotated[
                    field.annotation, *field.metadata, WrapValidator(_validate_value)
                ]
                try:
                    values[key] = TypeAdapter(kind, config=Schema.model_config).validate_python(
                        given[key], context={"folder": self.folder}
                    )
                except ValidationError as error:
                    self.add(_dotted(name, key), _explained(error, given[key]))
        return values

    def choice(self, place: str, given: Any, known: Collection[str]) -> str | None:
        if (word := str(given).strip().lower()) in known:
            return word
        close = get_close_matches(word, known, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
        self.add(place, f"{given!r} is not known. {advice}")
        return None

    def pattern(self, pattern: str) -> str:
        """Anchor a glob at the config's folder, escaping any wildcards in the folder's name."""
        return str(Path(glob.escape(str(self.folder)), _expand_user(pattern)))

    @contextmanager
    def trying(self, place: str) -> Iterator[None]:
        """Record a LivefitError or OSError from the block as a mistake at `place`."""
        try:
            yield
        except (LivefitError, OSError) as error:
            for line in str(error).splitlines():
                self.add(place, line)

    def add(self, place: str, mistake: str) -> None:
        self._mistakes.append(f"{place}: {mistake}")

    def raise_mistakes(self, source: str) -> None:
        lines = [*(self._about_unknown(*each) for each in self._unknown), *self._mistakes]
        if lines:
            count = f"{len(lines)} mistake{'s' * (len(lines) > 1)}"
            raise OptionError("\n  ".join([f"{count} in {source}:", *lines]))

    def _about_unknown(self, section: str, key: str, known: Collection[str]) -> str:
        word = key.strip().lower().replace("-", "_")
        if word in ("type", "name", "class") and section in ("model", "loss", "optimizer"):
            return f"{section}.{key}: there is no such setting. Did you mean {section}.kind?"
        word = _OTHER_WORDS.get(word, word)
        places = self._places | {name: _dotted(section, name) for name in known}
        # A near-exact name anywhere, then a similar one in this section, then one elsewhere.
        close = (
            get_close_matches(word, places, n=1, cutoff=0.9)
            or get_close_matches(word, known, n=1, cutoff=0.65)
            or get_close_matches(word, places, n=1, cutoff=0.75)
        )
        advice = f"Did you mean {places[close[0]]}?" if close else f"There are {', '.join(known)}."
        return f"{_dotted(section, key)}: there is no such setting. {advice}"


def _validate_value(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Read "none" as None, since TOML has no null, and refuse a boolean as a number."""
    if isinstance(value, str) and value.lower() == "none":
        with suppress(ValidationError):
            return validate(None)
    result = validate(value)
    if isinstance(value, bool) and not isinstance(result, bool):
        raise ValueError("must not be true or false")
    return result


def _explained(error: ValidationError, given: Any) -> str:
    details = [each for each in error.errors() if each["type"] != "is_instance_of"]
    requirements = [_requirement(each) for each in details or error.errors()]
    requirement = " or ".join(dict.fromkeys(requirements)).removeprefix("Value error, ")
    requirement = requirement.replace(" or each item must be", " and")
    requirement = requirement.replace(" or Input should be", " or").replace("Input should", "must")
    words = [
        w for each in details for w in each.get("ctx", {}).get("expected", "").split("'")[1::2]
    ]
    close = get_close_matches(str(given), words, n=1)
    return f"{requirement}, but is {given!r:.60}." + (f" Did you mean {close[0]}?" if close else "")


def _requirement(detail: Any) -> str:
    if detail["type"] == "sequence_str":
        return "Input should be a list"
    requirement = detail["msg"].split(", unable to")[0].replace("a valid dictionary", "a table")
    is_item = any(isinstance(part, int) for part in detail["loc"])
    return requirement.replace("Input should", "each item must") if is_item else requirement


def _dotted(section: str, key: str) -> str:
    return f"{section}.{key}" if section else key
