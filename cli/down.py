"""`down`."""

from dataclasses import dataclass, field

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command
from infer_cli.deployment.base import Deployment, LeftoverResource, SomethingLeft
from infer_cli.errors import BadInput, InferError
from infer_cli.reporting import dollars


@dataclass
class _Outcome:
    removed: list[str] = field(default_factory=list)
    costs: list[float | None] = field(default_factory=list)
    left: list[LeftoverResource] = field(default_factory=list)
    kept: list[LeftoverResource] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def failed(self, name: str, error: InferError) -> None:
        self.left += error.left if isinstance(error, SomethingLeft) else []
        self.errors.append(str(error) if isinstance(error, SomethingLeft) else f"{name}: {error}")

    def to_json(self) -> dict[str, object]:
        known = [cost for cost in self.costs if cost is not None]
        return {
            "removed": self.removed,
            "usd_total": round(sum(known), 2) if known else None,
            "left": [thing._asdict() for thing in self.left],
            "kept": [thing._asdict() for thing in dict.fromkeys(self.kept)],
        }


def _sweep(console: Console, registry: Registry, name: str, outcome: _Outcome) -> bool:
    """Says whether a deployment with this name had left anything."""
    try:
        found, usd = registry.sweep(name)
    except SomethingLeft as error:
        outcome.failed(name, error)
        return True
    if found:
        cost = "" if usd is None else f" It cost about {dollars(usd)} in all."
        console.note(f"Removed what {name}'s stack left behind.{cost}")
        outcome.costs.append(usd)
    return found


def _doomed(
    console: Console, registry: Registry, name: str | None, outcome: _Outcome
) -> list[Deployment]:
    if name and (found := registry.find(name)):
        return [found]
    everything = registry.everything(forgiving=name is None)
    if name and _sweep(console, registry, name, outcome):
        return []
    if not everything:
        console.note(f"There is no deployment {registry.where()}.")
    elif name or len(everything) > 1:
        # Success here would tell someone who misspelt a name that their host is gone.
        lead = f"There is no deployment named {name}. " if name else ""
        names = ", ".join(found.name for found in everything)
        raise BadInput(f"{lead}These exist: {names}.", "Name one, or use --all.")
    return everything


@click.command(cls=Command)
@flags.name
@click.option("--all", "everything", is_flag=True, help="All on this machine and in the region.")
@flags.yes
@flags.as_json
@flags.where
def down(
    console: Console,
    registry: Registry,
    name: str | None,
    everything: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove a deployment, check that nothing of it is left, and say what it cost."""
    if everything and name:
        raise click.UsageError("Give a name or --all, not both.")
    outcome = _Outcome()
    doomed = registry.everything() if everything else _doomed(console, registry, name, outcome)
    if everything and not doomed:
        console.note(f"There is no deployment {registry.where()}.")
    losses = [found.loses_on_removal for found in doomed if found.loses_on_removal]
    question = " ".join([*losses, f"Remove {', '.join(found.name for found in doomed)}?"])
    if losses or (everything and doomed):
        console.confirm(question, yes)
    console.watched += doomed
    for deployment in doomed:
        try:
            deployment.down(console)
        except InferError as error:
            outcome.failed(deployment.name, error)
        else:
            outcome.removed.append(deployment.name)
            outcome.costs.append(deployment.usd_in_all)
            outcome.kept += deployment.kept
    if everything or not (name or doomed):
        for gone in registry.expired(doomed):
            _sweep(console, registry, gone, outcome)
    console.result("", outcome.to_json(), as_json)
    if outcome.errors:
        raise InferError("\n".join(outcome.errors))
