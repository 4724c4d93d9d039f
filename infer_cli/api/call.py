"""One call of a `Session`: its settings, whom it tells and asks, and how its errors end."""

import html
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from infer_cli import interrupts
from infer_cli.api.deploy.lookup import Registry
from infer_cli.config import spelling
from infer_cli.config.commands import COMMAND_OPTIONS
from infer_cli.config.option import Option, Settings, combined
from infer_cli.errors import BadInput, InferError, NoConsent
from infer_cli.reporting import Advance, LineReporter, Question, Reporter, suggestion

if TYPE_CHECKING:
    from infer_cli.deployment.base import Deployment

log = logging.getLogger("infer_cli")
log.addHandler(logging.NullHandler())
# The program's own code runs while these are open, so its signals are left alone.
_OPEN_ENDED = ("logs", "ssh", "tunnel")
_S = TypeVar("_S", bound=Settings)
Confirm = Callable[[Question], object]
OnProgress = Callable[[str, float, float, str], object]
"""It takes a label, the amount done, the total and a few words of detail."""


class CannotAsk(NoConsent, BadInput):
    """There is nobody to ask, and no `yes`."""


class Consent(NamedTuple):
    yes: bool
    confirm: Confirm | None
    how_to_agree: str = ""

    def is_given(self, text: str) -> bool:
        return self.yes or bool(self.confirm and self.confirm(Question(text)))

    def is_given_for_others(self, text: str) -> bool:
        """Ask about someone else's things. `yes` is no answer: it was given without seeing them."""
        return bool(not self.yes and self.confirm and self.confirm(Question(text)))

    def to_spend(self, question: Question) -> None:
        """Raise unless someone agrees."""
        if self.yes:
            return
        if self.confirm is None:
            hourly = question.usd_per_hour
            price = f"${hourly:,.2f} an hour" if hourly else "by the token"
            price += f", up to ${question.budget_usd:,.2f} in all" if question.budget_usd else ""
            raise CannotAsk(
                f"This starts billing {price}, and nobody has agreed.", self.how_to_agree
            )
        if not self.confirm(question):
            raise NoConsent("Nothing was started.")

    def to_change(self, text: str) -> None:
        """Raise if someone refuses. A script may do this without being asked."""
        if self.confirm and not self.is_given(text):
            raise NoConsent("Nothing was changed.")


@dataclass(frozen=True)
class Context:
    registry: Registry
    reporter: Reporter
    consent: Consent
    skipped_checks: tuple[str, ...] = ()
    is_command: bool = False
    budget_only_lowers: bool = False
    """The budget is from a project file that nobody named, and no question will show it."""
    watched: "list[Deployment]" = field(default_factory=list)
    """However the call ends, the user is reminded of those that still run."""

    @cached_property
    def aws(self) -> Registry:
        """The registry, once its region and login have been checked."""
        from infer_cli.api.deploy import preflight

        preflight.raise_on_errors(preflight.check_login(self.registry), self.reporter)
        return self.registry

    def check_owner(self, deployment: "Deployment", verb: str) -> None:
        """Raise unless a deployment that was not named is the user's, or they agree."""
        if (owner := deployment.owner).kind == "you":
            return
        described = f"{deployment.name}, {owner.clause}"
        if not self.consent.is_given_for_others(f"{verb.capitalize()} {described}?"):
            raise BadInput(
                f"Nothing was changed. This would {verb} {described}.",
                f"If you mean it, name it: {deployment.name}.",
            )

    def reminders(self) -> list[str]:
        return [found.reminder() for found in dict.fromkeys(self.watched) if not found.removed]


def _notebook_bar() -> OnProgress:
    """Return a function that draws progress in a Jupyter notebook, and nothing anywhere else."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return lambda *_: None
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(label: str, done: float, total: float, detail: str) -> None:
        text = f"{label}: {detail}"
        bar = f'<progress value="{done}" max="{total or 1}"></progress> {html.escape(text)}'
        handle.update({"text/plain": text, "text/html": bar}, raw=True)

    return show


class LogReporter(LineReporter):
    def __init__(self, on_progress: OnProgress | None) -> None:
        self._on_progress = on_progress

    def note(self, text: str) -> None:
        log.info("%s", text)

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        show = self._on_progress or _notebook_bar()
        with super().progress(label) as logged:

            def advance(done: float, total: float, detail: str) -> None:
                logged(done, total, detail)
                show(label, done, total, detail)

            yield advance


def checked(options: Mapping[str, Option], keywords: Mapping[str, Any], of: str) -> dict[str, Any]:
    """Check each keyword's name and value, and leave out those that are None."""
    values = {}
    for name, value in keywords.items():
        opposite = next((o for o in options.values() if o.opposite == name), None)
        if (option := options.get(name, opposite)) is None:
            raise BadInput(f"{of} has no option {name}.{suggestion(name, options)}")
        if name == "schema" and hasattr(value, "model_json_schema"):
            value = value.model_json_schema()
        if value is not None:
            value = option.checked(value, name)
            values[option.name] = not value if opposite else value
    return values


class Caller:
    """A Python program. `stored` gives the options that it set beforehand, for each command."""

    is_command: ClassVar[bool] = False
    """A command can be rerun to pick up a deployment, and its questions go to a person."""
    how_to_agree: ClassVar[str] = "Pass yes=True, or a confirm function."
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

    def _parse(self, kind: type[_S], keywords: Mapping[str, Any], place: Mapping[str, Any]) -> _S:
        options = {o.name: o for o in COMMAND_OPTIONS[kind.command] if not o.screen_only}
        given = checked(options, keywords, kind.command.replace("-", "_"))
        values = combined(options.values(), self._stored(kind.command), given) | dict(place)
        settings = kind(**{name: values[name] for name in options if values.get(name) is not None})
        named = ", ".join(settings.given(options)) or "(none)"
        log.debug("Running %s with the options %s.", kind.command, named)
        return settings

    @contextmanager
    def call(
        self, kind: type[_S], keywords: Mapping[str, Any], place: Mapping[str, Any] | None = None
    ) -> Iterator[tuple[Context, _S]]:
        """Parse the keywords into settings, for one command's work. `place` sets the account."""
        keywords = dict(keywords)
        confirm = keywords.pop("confirm", None) or self._confirm
        if confirm is not None and not callable(confirm):
            raise BadInput("confirm must be a function.", "To agree without one, pass yes=True.")
        settings = self._parse(kind, keywords, place or {})
        account = settings.region, settings.profile, settings.local, settings.fallback_region
        context = Context(
            registry=Registry(self.reporter, *account),
            reporter=self.reporter,
            consent=Consent(settings.yes, confirm, self.how_to_agree),
            skipped_checks=settings.skip_check,
            is_command=self.is_command,
            budget_only_lowers=self.found_budget and settings.yes and not settings.local,
        )
        watched = nullcontext() if kind.command in _OPEN_ENDED else interrupts.watched()
        with self._reporting(context), watched:
            yield context, settings

    @contextmanager
    def _reporting(self, context: Context) -> Iterator[None]:
        """Name options as keywords in messages, and end by saying what still runs."""
        try:
            try:
                with spelling.spelled(spelling.as_keyword):
                    yield
            except OSError as error:
                where = os.fspath(error.filename or "Input or output")
                raise InferError(f"{where}: {error.strerror or error}.") from error
        except BaseException as error:
            for reminder in context.reminders():
                error.add_note(reminder)
            raise
        finally:
            for reminder in context.reminders():
                log.warning("%s", reminder)
