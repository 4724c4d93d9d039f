"""Results on stdout; progress, questions and errors on stderr."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from infer_cli.errors import BadInput, InferError
from infer_cli.reporting import Advance, Reporter

if TYPE_CHECKING:
    from infer_cli.deployment.base import Deployment

LOG_EVERY_SECONDS = 10


class NoConsent(InferError):
    """The user did not agree, so nothing was done."""


class CannotAsk(NoConsent, BadInput):
    """There is no terminal, and no --yes."""


class Console(Reporter):
    def __init__(self, commands: Collection[str] = ()) -> None:
        """`commands` are those that messages may suggest."""
        self._commands = commands
        self.watched: list[Deployment] = []
        """However the command ends, its last words say which of these still run."""
        self.skipped_checks: tuple[str, ...] = ()
        self.listener: Callable[[str], None] = lambda _: None
        """Hears every note."""

    def _as_typed(self, text: str) -> str:
        """Suggested commands must work for someone who started us as `./infer`."""
        if not (typed := os.environ.get("INFER_CLI_COMMAND")):
            return text
        suggested = rf"\binfer-cli(?= ({'|'.join(self._commands)})\b)"
        return re.sub(suggested, lambda _: shlex.quote(typed), text)

    def note(self, text: str) -> None:
        self.listener(text)
        # A closed terminal must not stop a teardown.
        with suppress(OSError):
            print(self._as_typed(text), file=sys.stderr, flush=True)

    def result(self, text: str, data: object, as_json: bool) -> None:
        if as_json or text:
            click.echo(json.dumps(data, indent=2) if as_json else self._as_typed(text))

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty()

    def agrees(self, question: str) -> bool:
        return self.can_ask and click.confirm(question, err=True)

    def consent(self, question: str, yes: bool) -> None:
        """For what starts billing."""
        if not yes and not self.can_ask:
            raise CannotAsk(
                "This starts billing, and there is no terminal to ask at.", "Add --yes."
            )
        if not yes and not self.agrees(question):
            raise NoConsent("Nothing was started.")

    def confirm(self, question: str, yes: bool) -> None:
        """For what a script may do unasked."""
        if not yes and self.can_ask and not self.agrees(question):
            raise NoConsent("Nothing was changed.")

    def remind(self) -> None:
        for deployment in dict.fromkeys(self.watched):
            if not deployment.removed:
                self.note(deployment.reminder())

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        with (self._bar if sys.stderr.isatty() else self._lines)(label) as advance:
            yield advance

    @contextmanager
    def _bar(self, label: str) -> Iterator[Advance]:
        from rich import console, progress

        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            progress.TimeElapsedColumn(),
            console=console.Console(file=sys.stderr),
            refresh_per_second=2,
        ) as bar:
            task = bar.add_task(label, total=None, detail="")
            yield lambda done, total, text: bar.update(
                task, completed=done, total=total, detail=text
            )

    @contextmanager
    def _lines(self, label: str) -> Iterator[Advance]:
        self.note(f"{label}...")
        due, unsaid = time.monotonic() + LOG_EVERY_SECONDS, ""

        def advance(done: float, total: float, detail: str) -> None:
            nonlocal due, unsaid
            unsaid = f"{label}: {done / (total or 1):.0%} {detail}".rstrip()
            if time.monotonic() >= due:
                self.note(unsaid)
                due, unsaid = time.monotonic() + LOG_EVERY_SECONDS, ""

        yield advance
        if unsaid:
            self.note(unsaid)
