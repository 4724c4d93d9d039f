"""How long-running work reports its progress and asks questions, and how numbers are written."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

# Takes the amount done, the total and a few words of detail.
Advance = Callable[[float, float, str], None]


class Question(NamedTuple):
    """What a `confirm` function is asked. `str()` gives all of it, for showing to a person."""

    text: str
    details: str = ""
    """The plan, with its price and limits."""
    usd_per_hour: float = 0
    """The most that will be billed if the answer is yes. It is 0 if nothing bills by the hour."""
    budget_usd: float | None = None
    """The most that will be spent in all, if there is a cap."""

    def __str__(self) -> str:
        return f"{self.details}\n{self.text}".strip()


class Reporter:
    """The base class reports nothing."""

    def note(self, text: str) -> None:
        """Report one finished thought."""

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        yield lambda done, total, detail: None


class LineReporter(Reporter):
    """Reports progress as a note every few seconds, as suits a log."""

    EVERY_SECONDS = 10

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        self.note(f"{label}...")
        due, unsaid = time.monotonic() + self.EVERY_SECONDS, ""

        def advance(done: float, total: float, detail: str) -> None:
            nonlocal due, unsaid
            unsaid = f"{label}: {done / (total or 1):.0%} {detail}".rstrip()
            if time.monotonic() >= due:
                self.note(unsaid)
                due, unsaid = time.monotonic() + self.EVERY_SECONDS, ""

        yield advance
        if unsaid:
            self.note(unsaid)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m {rest}s" if rest else f"{minutes}m"
    return f"{rest}s"


def moment(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def figure(value: float) -> str:
    """Write a number to three significant digits, or whole."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else "0"


def dollars(amount: float) -> str:
    """Write an amount in cents, or to four places if it is under ten cents."""
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    import difflib

    close = difflib.get_close_matches(word[:200], list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]}?" if close else ""


def indent(lines: list[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_page(package: str, **values: object) -> str:
    """Fill in a package's report.html.j2."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package, ""),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
    )
    templates.filters["figure"] = figure
    return templates.get_template("report.html.j2").render(values)
