"""The terminal: results on stdout, and progress, questions, the log and errors on stderr."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

import click

from infer_cli.errors import NoConsent
from infer_cli.interrupts import EXIT_INTERRUPTED
from infer_cli.reporting import Advance, LineReporter


class Interrupted(NoConsent):
    """Ctrl-C at a question."""

    exit_code = EXIT_INTERRUPTED


class Console(LineReporter):
    def __init__(self, commands: Collection[str] = ()) -> None:
        """`commands` are those that messages may suggest."""
        self._commands = commands
        self.last_words: list[Callable[[], list[str]]] = []
        """They give the lines with which the command ends, however it ends."""

    def _as_typed(self, text: str) -> str:
        """Begin each suggested command as the user began this one, such as `./infer`."""
        if not (typed := os.environ.get("INFER_CLI_COMMAND")):
            return text
        suggested = rf"\binfer-cli(?= ({'|'.join(self._commands)})\b)"
        return re.sub(suggested, lambda _: shlex.quote(typed), text)

    def note(self, text: str) -> None:
        # A closed terminal must not stop a teardown.
        with suppress(OSError):
            print(self._as_typed(text), file=sys.stderr, flush=True)

    def result(self, text: str, data: object, as_json: bool) -> None:
        if as_json or text:
            click.echo(json.dumps(data, indent=2) if as_json else self._as_typed(text))

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty()

    def ask(self, question: str) -> bool:
        try:
            return click.confirm(question, err=True)
        except click.Abort:
            raise Interrupted("Interrupted. Nothing was changed.") from None

    def finish(self) -> None:
        for line in dict.fromkeys(line for lines in self.last_words for line in lines()):
            self.note(line)

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        with (self._bar if sys.stderr.isatty() else super().progress)(label) as advance:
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
