"""What one call of a `Session` carries with it: where to look, whom to tell, and whom to ask."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from infer_cli.api.registry import Registry
from infer_cli.errors import BadInput, NoConsent
from infer_cli.reporting import Reporter

if TYPE_CHECKING:
    from infer_cli.deployment.base import Deployment


class Question(NamedTuple):
    """What a `confirm` callback is asked. `str()` gives all of it, for showing to a person."""

    text: str
    details: str = ""
    """The plan, with its price and limits."""
    usd_per_hour: float = 0
    """The most that will be billed if the answer is yes. It is 0 if nothing starts to bill."""
    budget_usd: float | None = None
    """The most that will be spent in all, if there is a cap."""

    def __str__(self) -> str:
        return f"{self.details}\n{self.text}".strip()


Confirm = Callable[[Question], object]


class CannotAsk(NoConsent, BadInput):
    """There is nobody to ask, and no `yes`."""

    def __init__(self, question: Question) -> None:
        price = f"${question.usd_per_hour:,.2f} an hour"
        price += f", up to ${question.budget_usd:,.2f} in all" if question.budget_usd else ""
        super().__init__(f"This starts billing {price}, and nobody has agreed.", "Add --yes.")


class Consent(NamedTuple):
    yes: bool
    confirm: Confirm | None

    def is_given(self, text: str) -> bool:
        return self.yes or bool(self.confirm and self.confirm(Question(text)))

    def to_spend(self, question: Question) -> None:
        """Raise unless someone agrees."""
        if self.yes:
            return
        if self.confirm is None:
            raise CannotAsk(question)
        if not self.confirm(question):
            raise NoConsent("Nothing was started.")

    def is_given_for_others(self, text: str) -> bool:
        """`yes` cannot agree to this: it was given without seeing whose things would go."""
        return bool(not self.yes and self.confirm and self.confirm(Question(text)))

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
    """The budget is from a project file that was only found, and --yes skips the question that
    would show it."""
    watched: "list[Deployment]" = field(default_factory=list)
    """However the call ends, the user is reminded of those that still run."""

    def check_owner(self, deployment: "Deployment", verb: str) -> None:
        """For one that the user has not named. Raises unless it is theirs, or they agree."""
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
