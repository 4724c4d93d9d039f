"""What differs between a call from Python and one from the command line."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

from infer_cli import interrupts
from infer_cli.api import notebook
from infer_cli.api.context import CannotAsk, Confirm, Consent, Context
from infer_cli.api.registry import Registry
from infer_cli.config import spelling
from infer_cli.config.commands import COMMAND_OPTIONS
from infer_cli.config.option import Option, combined, in_use
from infer_cli.errors import BadInput, InferError
from infer_cli.reporting import Advance, LineReporter, Reporter, suggestion

log = logging.getLogger("infer_cli")
log.addHandler(logging.NullHandler())
# The program's own code runs while these are open, so its signals are left alone.
_OPEN_ENDED = ("logs", "ssh", "tunnel")
OnProgress = Callable[[str, float, float, str], object]
"""It takes a label, the amount done, the total and a few words of detail."""


class LogReporter(LineReporter):
    def __init__(self, on_progress: OnProgress | None) -> None:
        self._on_progress = on_progress

    def note(self, text: str) -> None:
        if log.isEnabledFor(logging.INFO):
            log.info("%s", spelling.for_python(text))

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        show = self._on_progress or notebook.progress_bar()
        with super().progress(label) as logged:

            def advance(done: float, total: float, detail: str) -> None:
                logged(done, total, detail)
                show(label, done, total, detail)

            yield advance


def checked(options: Mapping[str, Option], keywords: Mapping[str, Any], of: str) -> dict[str, Any]:
    """A keyword that is None counts as not given."""
    values = {}
    for name, value in keywords.items():
        opposite = next((o for o in options.values() if o.opposite == name), None)
        if (option := options.get(name, opposite)) is None:
            raise BadInput(f"{of} has no option {name}.{suggestion(name, options)}")
        if value is not None:
            value = option.checked(value, name)
            values[option.name] = not value if opposite else value
    return values


class Caller:
    """A Python program. `stored` gives the options that it set beforehand, for each command."""

    is_command: ClassVar[bool] = False
    """A command can be rerun to pick up a deployment, and its questions go to a person."""
    found_budget = False
    """Whether the budget comes from a project file that nobody named."""

    def __init__(
        self,
        reporter: Reporter,
        confirm: Confirm | None,
        stored: Callable[[str], Mapping[str, Any]] = lambda command: {},
    ) -> None:
        self.reporter, self._confirm, self._stored = reporter, confirm, stored

    def stored_input(self) -> str | None:
        return self._stored("batch").get("input")

    @contextmanager
    def call(
        self, command: str, keywords: Mapping[str, Any], place: Mapping[str, Any] | None = None
    ) -> Iterator[tuple[Context, dict[str, Any]]]:
        """Check the keywords, and give the options in use. `place` overrides the account."""
        keywords = dict(keywords)
        if hasattr(keywords.get("schema"), "model_json_schema"):  # a Pydantic class
            keywords["schema"] = keywords["schema"].model_json_schema()
        confirm = keywords.pop("confirm", None) or self._confirm
        options = {o.name: o for o in COMMAND_OPTIONS[command] if not o.screen_only}
        if confirm is not None and not callable(confirm):
            raise BadInput("confirm must be a function.", "To agree without one, pass yes=True.")
        typed = checked(options, keywords, command.replace("-", "_"))
        values = combined(options.values(), self._stored(command), typed) | dict(place or {})
        given = in_use(options.values(), values)
        log.debug("Running %s with the options %s.", command, ", ".join(given) or "(none)")
        account = given.get("region"), given.get("profile"), "local" in given
        registry = Registry(self.reporter, *account, given.get("fallback_region", ()))
        consent = Consent("yes" in given, confirm)
        skipped = given.get("skip_check", ())
        unseen = self.found_budget and consent.yes and "local" not in given
        context = Context(registry, self.reporter, consent, skipped, self.is_command, unseen)
        watched = nullcontext() if command in _OPEN_ENDED else interrupts.watched()
        with self._ending(context), watched:
            yield context, given

    @contextmanager
    def _ending(self, context: Context) -> Iterator[None]:
        """Errors name keywords instead of flags, and say what still runs."""
        try:
            try:
                yield
            except OSError as error:
                where = os.fspath(error.filename or "Input or output")
                raise InferError(f"{where}: {error.strerror or error}.") from error
        except BaseException as error:
            if isinstance(error, InferError):
                fix = (
                    "Pass yes=True, or a confirm function."
                    if isinstance(error, CannotAsk)
                    else error.fix
                )
                error.reword(spelling.for_python(error.message), spelling.for_python(fix))
            for reminder in context.reminders():
                error.add_note(reminder)
            raise
        finally:
            for reminder in context.reminders():
                log.warning("%s", reminder)
