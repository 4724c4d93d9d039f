"""`down`: remove deployments, and whatever earlier ones have left behind."""

from infer_cli.api.call import Context
from infer_cli.api.results import DownResult, attaching
from infer_cli.catalog.prices import HOURS_A_MONTH
from infer_cli.deployment.base import Deployment, LeftoverResource, SomethingLeft
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.naming import STAGING_STACK
from infer_cli.reporting import dollars


class Removal:
    """Removes several things. One failure does not stop the rest: `result` raises them all."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._removed: list[str] = []
        self._costs: list[float | None] = []
        self._left: list[LeftoverResource] = []
        self._kept: list[LeftoverResource] = []
        self._errors: list[str] = []

    def _failed(self, name: str, error: InferError) -> None:
        self._left += error.left if isinstance(error, SomethingLeft) else []
        self._errors.append(str(error) if isinstance(error, SomethingLeft) else f"{name}: {error}")

    def remove(self, deployments: list[Deployment], with_chats: bool = True) -> None:
        self._context.watched.extend(deployments)
        for deployment in deployments:
            try:
                deployment.down(self._context.reporter, with_chats)
            except InferError as error:
                self._failed(deployment.name, error)
            else:
                self._removed.append(deployment.name)
                self._costs.append(deployment.usd_in_all)
                self._kept += deployment.kept

    def spare(self, deployment: Deployment, is_error: bool) -> None:
        """Leave one that is not known to be the user's."""
        name, clause = deployment.name, deployment.owner.clause
        command = f"infer-cli down {name} {self._context.registry.flags(deployment)}"
        monthly = round(deployment.status().usd_per_hour * HOURS_A_MONTH, 2)
        spared = LeftoverResource("deployment", name, monthly, command, f"It is one {clause}.")
        said = f"{name}, {clause}, was not removed. If you mean it, name it: {command}"
        if is_error:
            self._left.append(spared)
            self._errors.append(said)
        else:
            self._kept.append(spared)
            self._context.reporter.note(said)

    def sweep(self, name: str) -> bool:
        """Remove what a deployment with this name left behind, and tell whether there was any."""
        try:
            found, usd = self._context.registry.sweep(name)
        except SomethingLeft as error:
            self._failed(name, error)
            return True
        if found:
            cost = "" if usd is None else f" It cost about {dollars(usd)} in all."
            self._context.reporter.note(f"Removed what {name}'s stack left behind.{cost}")
            self._costs.append(usd)
        return found

    def tell_what_is_stored(self) -> None:
        registry = self._context.registry
        if registry.local_only:
            return
        from infer_cli.api.batch.jobs import still_stored

        self._keep(
            [*(saved.as_kept() for saved in registry.saved_chats()), *still_stored(registry)]
        )

    def _keep(self, things: list[LeftoverResource]) -> None:
        if new := [thing for thing in things if thing.id not in {kept.id for kept in self._kept}]:
            self._kept += new
            self._context.reporter.note("\n".join(["Still in S3:", *(t.describe() for t in new)]))

    def delete_chats(self, name: str) -> bool:
        """Offer to delete the chats of a deployment that has gone, and tell whether it had any."""
        for saved in (found := self._context.registry.saved_chats(name)):
            if self._context.consent.is_given(f"Delete the saved chats of {name}?"):
                saved.delete()
                self._context.reporter.note(f"Deleted the saved chats of {name}.")
            else:
                self._keep([saved.as_kept()])
        return bool(found)

    def release_staging(self) -> None:
        """Remove an unused staging stack, such as a declined `cdk deploy` leaves."""
        try:
            self._kept += self._context.registry.release_staging()
        except SomethingLeft as error:
            if not set(error.left) <= set(self._left):
                self._failed(STAGING_STACK, error)

    def result(self) -> DownResult:
        known = [cost for cost in self._costs if cost is not None]
        fields = {
            "removed": self._removed,
            "usd_total": round(sum(known), 2) if known else None,
            "left": [resource._asdict() for resource in self._left],
            "kept": [resource._asdict() for resource in dict.fromkeys(self._kept)],
        }
        with attaching(result := DownResult(fields)):
            if self._errors:
                raise InferError("\n".join(self._errors))
        return result


def _meant(context: Context, name: str | None, removal: Removal) -> list[Deployment]:
    registry = context.registry
    if name and (found := registry.find(name)):
        return [found]
    everything = registry.everything(forgiving=name is None)
    if name and any([removal.delete_chats(name), removal.sweep(name)]):
        return []
    if not everything:
        context.reporter.note(f"There is no deployment {registry.where()}.")
    elif name or len(everything) > 1:
        # Success here would tell someone who misspelt a name that their host is gone.
        lead = f"There is no deployment named {name}. " if name else ""
        names = ", ".join(found.name for found in everything)
        raise BadInput(
            f"{lead}These exist: {names}.",
            f"Name one, or use {flag('all')} for those that you started.",
        )
    return everything


def _agreed(context: Context, found: list[Deployment], always_ask: bool) -> list[Deployment]:
    """Choose the unnamed deployments that the user started, or agrees to remove."""
    own = [deployment for deployment in found if deployment.owner.kind == "you"]
    _ask(context, own, always_ask)
    for other in (deployment for deployment in found if deployment not in own):
        question = f"{other.loses_on_removal or ''} Remove {other.name}, {other.owner.clause}?"
        if context.consent.is_given_for_others(question.strip()):
            own.append(other)
    return own


def _ask(context: Context, chosen: list[Deployment], always: bool = False) -> None:
    losses = [found.loses_on_removal for found in chosen if found.loses_on_removal]
    if context.consent.yes or not context.consent.confirm:
        for loss in losses:
            context.reporter.note(loss)
    if losses or (always and chosen):
        names = ", ".join(found.name for found in chosen)
        context.consent.to_change(" ".join([*losses, f"Remove {names}?"]))


def down(context: Context, name: str | None, everything: bool) -> DownResult:
    if everything and name:
        raise BadInput(f"Give a name or {flag('all')}, not both.")
    registry, removal = context.registry, Removal(context)
    found = registry.everything() if everything else _meant(context, name, removal)
    if everything and not found:
        context.reporter.note(f"There is no deployment {registry.where()}.")
    if name:
        _ask(context, found)
    removal.remove(chosen := found if name else _agreed(context, found, everything))
    for spared in (deployment for deployment in found if deployment not in chosen):
        # A script must not hear of success while a host that may be its own goes on billing.
        removal.spare(spared, is_error=not everything or spared.owner.kind == "unknown")
    if everything or not (name or found):
        for gone in registry.expired(found):
            removal.sweep(gone)
        removal.release_staging()
    if not name:
        removal.tell_what_is_stored()
    return removal.result()
