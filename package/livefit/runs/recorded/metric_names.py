"""What a metric's name says about it."""

import re
from collections.abc import Iterable
from typing import Literal

_VALIDATION = r"val|valid|validation|dev"
_PHASE = re.compile(
    rf"^(train|training|{_VALIDATION})[_/.]|^eval/|[_/.](train|{_VALIDATION})$", re.I
)
_LOADER = re.compile(r"/dataloader_idx_\d+$")
_RISING = {"acc", "accuracy", "f1", "iou", "miou", "dice", "r2", "auc", "auroc", "psnr", "ssim"}
_RISING |= {"precision", "recall"}
_FALLING = {"mae", "mse", "rmse"}
# Beside one of these, a known word no longer says which way is better.
_TWISTS = {"err", "error", "gap", "drop", "diff", "delta", "std", "var", "neg", "negative", "minus"}
_TWISTS |= {"inv", "inverse", "scale", "weight", "threshold", "distance", "count"}
_BOOKKEEPING = re.compile(
    r"(lr(_\d+)?|epoch|samples_per_second|time_\w+|gpu\d+_\w+|eval/(runtime|\w+_per_second))$"
)
_TITLES = {
    "r2": "R²",
    "miou": "mean IoU",
    "mae": "MAE",
    "lr": "learning rate",
    "samples_per_second": "samples/s",
}


def family(name: str) -> str:
    """Return the name without its phase, so that `train_loss` and `val_loss` both give `loss`."""
    plain = _PHASE.sub("", re.sub(r"_(step|epoch)$", "", without_loader(name)), count=1)
    return "loss" if plain == "Loss" else plain  # as PyTorch's own examples spell it


def without_loader(name: str) -> str:
    """Lightning adds the loader's number to a name, where there are several."""
    return _LOADER.sub("", name)


def is_bookkeeping(name: str) -> bool:
    """Whether livefit or Hugging Face records it for every run, such as a timing."""
    return bool(_BOOKKEEPING.match(name))


def is_validation(name: str) -> bool:
    pattern = rf"^({_VALIDATION})[_/.]|^eval/|[_/.]({_VALIDATION})(_epoch|_step)?$"
    return bool(re.search(pattern, without_loader(name).lower()))


def losses(names: Iterable[str]) -> list[str]:
    def is_loss(words: set[str]) -> bool:
        return not words & _TWISTS and any(re.search(r"(?<!^g)loss(es)?$", w) for w in words)

    return [name for name in names if is_loss(_words(name))]


def is_plain_loss(name: str) -> bool:
    """Whether it is the whole loss, and not one of its terms."""
    filler = rf"total|avg|mean|epoch|{_VALIDATION}|[\W_]"
    return bool(re.fullmatch(rf"({filler})*loss({filler})*", without_loader(name).lower()))


def plain_mode(name: str) -> Literal["min", "max"] | None:
    """Return whether lower or higher is better, if a whole word of the name plainly says so."""
    words = _words(name)
    if losses([name]):
        return "min"
    rises, falls = bool(words & _RISING), bool(words & _FALLING)
    return None if words & _TWISTS or rises == falls else "max" if rises else "min"


def scores(names: Iterable[str]) -> list[str]:
    """The validation metrics in the order to show them: losses, then those that should rise."""
    names = (name for name in names if not is_bookkeeping(name))
    held_out = [n for n in names if is_validation(n) and not without_loader(n).endswith("_step")]
    return sorted(
        held_out, key=lambda n: (not is_plain_loss(n), not losses([n]), plain_mode(n) != "max")
    )


def _words(name: str) -> set[str]:
    """Split a name such as `val_mIoU`, `valAcc` or `BinaryF1Score` into lower-case words."""
    parts = re.findall(r"[A-Za-z0-9]+", name)
    pieces = re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z][a-z\d]*", name)
    return {word.lower() for word in [*parts, *pieces]}


def title(name: str) -> str:
    return _TITLES.get(family(name), re.sub("^iou/", "IoU of ", family(name)))
