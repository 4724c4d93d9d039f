"""Find deployments by name, on this machine and on AWS."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from infer_cli import paths
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.config.values import check_name
from infer_cli.errors import BadInput, InferError, NoAccount
from infer_cli.reporting import Reporter

if TYPE_CHECKING:
    from infer_cli.aws.account import Account
    from infer_cli.deployment.base import Deployment, LeftoverResource, Status


@dataclass
class Registry:
    """What it needs loads only once it is asked, so that `plan` starts quickly."""

    reporter: Reporter
    region: str | None = None
    profile: str | None = None
    local_only: bool = False

    @cached_property
    def account(self) -> Account:
        from infer_cli.aws.account import Account

        return Account(self.region, self.profile)

    @property
    def _aws_is_meant(self) -> bool:
        return bool(self.region or self.profile)

    def on_aws(self, name: str) -> Deployment | None:
        from infer_cli.aws import discovery

        return discovery.find(self.account, name)

    def all_on_aws(self) -> list[Deployment]:
        from infer_cli.aws import discovery

        return list(discovery.find_all(self.account))

    def in_every_region(self) -> tuple[list[Status], InferError | None]:
        """Expired deployments too. The error names the regions that could not be read."""
        from infer_cli.aws import discovery
        from infer_cli.aws.account import Account, configured_region

        region = configured_region(self.region, self.profile) or DEFAULT_REGION
        statuses, unread = discovery.everywhere(Account(region, self.profile))
        if first := next(iter(unread.values()), None):
            failed = f"These regions could not be read: {', '.join(unread)}. {first.message}"
            return statuses, InferError(failed, first.fix)
        return statuses, None

    def sweep(self, name: str) -> tuple[bool, float | None]:
        """Remove what a deleted stack left. Gives whether there was any, and its cost."""
        # Someone may have taken the name since it was seen to be free.
        if self.local_only or self.on_aws(name):
            return False, None
        from infer_cli.aws import discovery, state, teardown

        usd = state.last_words(discovery.leftover_logs(self.account, name))[1]
        return bool(teardown.sweep(self.account, name)), usd

    def release_staging(self) -> list[LeftoverResource]:
        """Remove the staging stack if nothing uses it. Otherwise give it, with the reason."""
        if self.local_only:
            return []
        from infer_cli.aws import teardown

        return teardown.release_staging(self.account)

    def expired(self, living: list[Deployment]) -> list[str]:
        if self.local_only:
            return []
        from infer_cli.aws import discovery

        names = [found.name for found in living if self.flags(found) != "--local"]
        return [status.name for status in discovery.expired(self.account, names)]

    def flags(self, deployment: Deployment) -> str:
        """What a later command needs in order to find it."""
        from infer_cli.local import deployment as local

        return "--local" if isinstance(deployment, local.LocalDeployment) else self.account.flags

    def everything(self, forgiving: bool = False) -> list[Deployment]:
        """If `forgiving`, trouble with AWS does not keep anyone from what runs here."""
        from infer_cli.local import deployment as local

        found = local.find_all()
        if self.local_only:
            return found
        try:
            return [*found, *self.all_on_aws()]
        except InferError as error:
            if self._aws_is_meant or not (isinstance(error, NoAccount) or (forgiving and found)):
                raise
            self.reporter.note(f"{error.message} Only this machine was looked at.")
            self.local_only = True
            return found

    def find(self, name: str) -> Deployment | None:
        """This machine comes first, unless --region or --profile points at AWS."""
        from infer_cli.local import deployment as local

        here = local.find(check_name(name))
        if self.local_only or (here and not self._aws_is_meant):
            return here
        try:
            return self.on_aws(name) or here
        except NoAccount:
            if self._aws_is_meant:
                raise
            self.local_only = True
            return None

    def logs(self, name: str | None) -> tuple[str, list[str]]:
        """A name finds the log of a deployment that is gone, too."""
        if name and not self.find(name):
            if not self.local_only:
                from infer_cli.aws import discovery

                if lines := discovery.leftover_logs(self.account, name):
                    return name, lines
            if (saved := paths.failed_log(name)).exists():
                return name, saved.read_text(encoding="utf-8").splitlines()
        deployment = self.pick(name)
        return deployment.name, deployment.logs()

    def where(self) -> str:
        return "on this machine" + ("" if self.local_only else f" or in {self.account.region}")

    def pick(self, name: str | None) -> Deployment:
        if name is not None:
            if found := self.find(name):
                return found
            raise BadInput(
                f"There is no deployment named {name} {self.where()}.",
                "`infer-cli ls` lists them, and --region looks elsewhere.",
            )
        candidates = self.everything(forgiving=True)
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise BadInput("There is no deployment.", "Start one with `infer-cli up`.")
        names = ", ".join(found.name for found in candidates)
        raise BadInput(f"There are several deployments: {names}.", "Name one.")
