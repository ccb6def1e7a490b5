"""The result of `check_gpus`, as text and as HTML."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import Any

from livefit.gpus.diagnosis import diagnose
from livefit.gpus.facts import Facts, Finding, gigabytes
from livefit.gpus.masks import read_mask

_GOOD, _BAD, _NEUTRAL = "#16a34a", "#dc2626", "#3b82f6"
_MAX_CELL_LENGTH = 44


def _convolution(facts: Facts) -> str:
    if facts.device is None or facts.hung or (facts.error and facts.device == "cuda"):
        return "✗ failed"
    if facts.device == "cpu" and read_mask(facts.mask, facts.cards)[0]:
        return "✗ only on the CPU"
    if facts.failures:
        return f"✓ on the GPU, but for {', '.join(gpu['name'] for gpu in facts.failures)}"
    return f"✓ on the {'GPU' if facts.device == 'cuda' else 'CPU'}"


def _free_memory(facts: Facts) -> str:
    working = {gpu["uuid"] for gpu in facts.gpus}
    cards = [card for card in facts.cards if card["uuid"] in working]
    amounts = (card.get("memory_free") for card in cards or read_mask(facts.mask, facts.cards)[0])
    return "\n".join(gigabytes(amount) for amount in amounts if amount is not None)


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[:12]}…{text[13 - _MAX_CELL_LENGTH :]}"


_ROWS: dict[str, Callable[[Facts], str]] = {
    "Convolution, forward and backward": _convolution,
    "GPU": lambda facts: "\n".join(f"{g['name']} ({g['uuid'][:12]})" for g in facts.gpus) or "none",
    "Free GPU memory": _free_memory,
    "NVIDIA driver": lambda facts: facts.driver or "none",
    "torch": lambda facts: facts.torch or "not importable",
    "Built for CUDA": lambda facts: facts.torch_cuda or "no",
    "Architectures": lambda facts: " ".join(facts.architectures).replace(" sm_", " "),
    "CUDA_VISIBLE_DEVICES": lambda f: "not set" if f.mask is None else _shortened(repr(f.mask)),
    "Python": lambda facts: facts.versions.get("Python", ""),
    "Environment": lambda facts: _shortened(facts.prefix.replace(str(Path.home()), "~", 1)),
    "Process": lambda facts: f"{facts.pid} on {facts.host}" if facts.pid else "",
}


class GpuReport:
    """The result of `check_gpus`, which displays as a table with its findings.

    Args:
        places: The facts that each probed process gathered, by the name of the process.

    Attributes:
        places: The same mapping, with keys such as "This kernel" and "Worker 0".
        findings: What the check found. Each has `kind`, `cause`, `fix`, `command` and `is_fault`.

    Example:
        >>> report = lf.check_gpus()
        >>> report.ok, [finding.kind for finding in report.findings]
    """

    def __init__(self, places: Mapping[str, Facts]) -> None:
        self.places = dict(places)
        self.findings = diagnose(places)

    @property
    def ok(self) -> bool:
        """Whether no finding is a fault. Having no GPU at all is not a fault."""
        return not any(finding.is_fault for finding in self.findings)

    def add_fault(self, kind: str, cause: str, fix: str) -> None:
        """Add a finding that makes `ok` false.

        Args:
            kind: A stable identifier, for programs to match on.
            cause: What went wrong.
            fix: What to do about it.
        """
        self.findings.append(Finding(kind, cause, fix))

    def __repr__(self) -> str:
        table = [[text.replace("\n", ", ") for text in row] for row in self._table()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([self._verdict()[0], "", *lines, "", *map(str, self.findings)]).rstrip()

    def as_json(self) -> dict[str, Any]:
        """Return "ok", "findings" and "places" as plain values, as `livefit doctor --json` does."""
        places = {place: asdict(facts) for place, facts in self.places.items()}
        return {"ok": self.ok, "findings": list(map(asdict, self.findings)), "places": places}

    def _repr_html_(self) -> str:
        verdict, colour = self._verdict()
        header, *rows = self._table()
        head = "".join(_cell("th", text) for text in header)
        body = "".join(f"<tr>{''.join(_cell('td', text) for text in row)}</tr>" for row in rows)
        findings = "".join(map(_finding, self.findings))
        return (
            f"<div style='border-left:4px solid {colour};padding:2px 12px'>"
            f"<b>{verdict}</b>{findings}<table style='margin:8px 0 0'>"
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
        )

    def _table(self) -> list[list[str]]:
        rows = [[label, *map(text, self.places.values())] for label, text in _ROWS.items()]
        return [["", *self.places], *(row for row in rows if any(row[1:]))]

    def _verdict(self) -> tuple[str, str]:
        if not self.ok:
            return "The GPU check found a problem.", _BAD
        working = [facts.works for facts in self.places.values()]
        if not any(working):
            return "No GPU here, and the CPU works.", _NEUTRAL
        if any(facts.failures for facts in self.places.values()):
            return "A GPU works, and another is left out.", _GOOD
        if not all(working):
            return "The GPU works wherever there is one.", _GOOD
        return "The GPU works everywhere that was checked.", _GOOD


def _finding(finding: Finding) -> str:
    mark = f"<b style='color:{_BAD}'>✗</b> " if finding.is_fault else ""
    where = f"<b>{escape(', '.join(finding.places))}:</b> " if finding.places else ""
    command = (
        "<pre style='margin:4px 0;padding:4px 8px;white-space:pre-wrap;user-select:all;"
        f"background:rgba(128,128,128,.14);border-radius:4px'>{escape(finding.command)}</pre>"
    )
    return (
        f"<div style='margin-top:6px'>{mark}{where}{escape(finding.cause)} <span "
        f"style='opacity:.75'>{escape(finding.fix)}</span>{command * bool(finding.command)}</div>"
    )


def _cell(tag: str, text: str) -> str:
    colour = {"✓": _GOOD, "✗": _BAD}.get(text[:1])
    style = f";color:{colour};font-weight:600" if colour else ""
    lines = escape(text).replace("\n", "<br>")
    return f"<{tag} style='text-align:left;padding:3px 12px{style}'>{lines}</{tag}>"
