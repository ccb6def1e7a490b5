"""Checking one section of a config against its schema, and collecting every mistake."""

import ast
import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo

import livefit
from livefit.arrays.numbers import unmarked
from livefit.cli.config.reading import Values
from livefit.errors import LivefitError, OptionError
from livefit.models.networks import config as unet_defaults
from livefit.runs.settings import OTHER_WORDS
from livefit.tasks import class_options

_IN_SIGNATURES = vars(unet_defaults) | vars(class_options) | {"Sequence": Sequence}
_LEFT_OUT = object()
_OTHER_WORDS = OTHER_WORDS | dict.fromkeys(("label", "labels", "output"), "target")
_OTHER_WORDS["lr"] = "learning_rate"


def _resolved(path: str, info: ValidationInfo) -> str:
    if not path.strip() or "\0" in path:
        raise ValueError("must be a path")
    folder: Path = (info.context or {})["checker"].folder
    return str((folder / _expand_user(path)).resolve())


def _expand_user(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111  pathlib's raises for an unknown ~user


FilePath = Annotated[str, AfterValidator(_resolved)]


class Schema(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _or_default(cls, value: Any, validate: Callable[[Any], Any], info: Any) -> Any:
        """Note a mistake and go on, so that what depends on the other values is checked too."""
        if isinstance(value, str) and value.lower() == "none":  # TOML has no null
            with suppress(ValidationError):
                return validate(None)
        try:
            result = value if value is _LEFT_OUT else validate(value)
            if isinstance(result, bool) or not isinstance(value, bool):
                return result
            mistake = f"must not be true or false, but is {value}."
        except ValidationError as error:
            mistake = _explained(error, value)
        info.context["checker"].add(_dotted(info.context["section"], info.field_name), mistake)
        field = cls.model_fields[info.field_name]
        return _LEFT_OUT if field.is_required() else field.get_default(call_default_factory=True)


def schema_of(**fields: Any) -> type[Schema]:
    """Each field is a pair of a type and a default."""
    return pydantic.create_model("Section", __base__=Schema, **fields)


def arguments_of(file: str, name: str, without: str = "", **types: Any) -> Values:
    """Return the optional arguments of one of livefit's classes, as fields for `schema_of`.

    The signature is read from the source, since importing the class would import torch. `without`
    names arguments to leave out, and `types` has those that a config takes in another form.
    """
    tree = ast.parse(Path(livefit.__file__).parent.joinpath(file).read_bytes())
    owner = next(each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == name)
    methods = {each.name: each.args for each in owner.body if isinstance(each, ast.FunctionDef)}
    signature = methods["__init__"]
    defaults = [*signature.defaults, *signature.kw_defaults]
    optional = [*signature.args, *signature.kwonlyargs][-len(defaults) :]

    def value_of(node: Any) -> Any:
        return unmarked(eval(ast.unparse(node), dict(_IN_SIGNATURES)))

    return {
        each.arg: (types.get(each.arg) or value_of(each.annotation), value_of(default))
        for each, default in zip(optional, defaults, strict=True)
        if each.arg not in without.split()
    }


class Checker:
    """Collects all mistakes in a config, by using the default in place of each wrong value."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._mistakes: list[str] = []
        self._unknown: list[tuple[str, str, Collection[str]]] = []
        self._places: dict[str, str] = {}

    def section(self, name: str, schema: type[Schema], given: Values) -> Values:
        """Return the valid values and the defaults. An invalid required value is left out."""
        fields = schema.model_fields
        self._places = {key: _dotted(name, key) for key in fields} | self._places
        unknown = [key for key in given if key not in fields and not key.startswith(("$", "_"))]
        self._unknown += [(name, key, fields) for key in unknown]
        missing = [key for key in fields if fields[key].is_required() and key not in given]
        for key in missing:
            if not get_close_matches(key, map(str.lower, unknown)):
                self.add(_dotted(name, key), f"is missing. {fields[key].description or ''}".strip())
        context = {"checker": self, "section": name}
        checked = schema.model_validate(dict.fromkeys(missing, _LEFT_OUT) | given, context=context)
        return {key: value for key, value in checked if value is not _LEFT_OUT}

    def choice(self, place: str, given: Any, known: Collection[str]) -> str | None:
        word = str(given).strip().lower()
        if word in known:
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


def _explained(error: ValidationError, given: Any) -> str:
    details = [each for each in error.errors() if each["type"] != "is_instance_of"]
    requirements = [_requirement(each) for each in details or error.errors()]
    requirement = " or ".join(dict.fromkeys(requirements)).removeprefix("Value error, ")
    requirement = requirement.replace(" or each item must be", " and")
    requirement = requirement.replace(" or Input should be", " or").replace("Input should", "must")
    expected = " ".join(each.get("ctx", {}).get("expected", "") for each in details)
    close = get_close_matches(str(given), expected.split("'")[1::2], n=1)
    return f"{requirement}, but is {given!r:.60}." + (f" Did you mean {close[0]}?" if close else "")


def _requirement(detail: Any) -> str:
    if detail["type"] == "sequence_str":
        return "Input should be a list"
    requirement = detail["msg"].split(", unable to")[0].replace("a valid dictionary", "a table")
    is_item = any(isinstance(part, int) for part in detail["loc"])
    return requirement.replace("Input should", "each item must") if is_item else requirement


def _dotted(section: str, key: str) -> str:
    return f"{section}.{key}" if section else key
