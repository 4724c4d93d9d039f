"""Find deployments by name, on this machine and on AWS."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from infer_cli import paths
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.config.values import check_name
from infer_cli.errors import BadInput, InferError, NoAccount, flag
from infer_cli.hashing import fingerprint
from infer_cli.naming import CHATS_PREFIX
from infer_cli.reporting import Reporter
from infer_cli.runtime.parameters import stored_object

FORMAT = 1
Kind = Literal["deployment", "job"]


class Move(NamedTuple):
    name: str
    region: str
    stack_id: str | None = None
    """Tells the deployment from a later one that has taken its name."""


class Moves(NamedTuple):
    """This machine's notes of what went from `home` to a fallback region: a stored format.

    Later commands here find those deployments and jobs with no flag.
    """

    kind: Kind
    home: str
    profile: str | None

    @property
    def _folder(self) -> Path:
        return paths.home() / "moved" / f"{self.home}-{fingerprint(self.profile)}" / self.kind

    def all(self) -> list[Move]:
        notes = (
            stored_object(f.read_text("utf-8", "replace")) for f in self._folder.glob("*.json")
        )
        whole = (n for n in notes if n.get("version") == FORMAT and n.keys() >= {*Move._fields})
        return sorted(Move(*(note[field] for field in Move._fields)) for note in whole)

    def note(self, move: Move) -> None:
        if move.region == self.home:
            self.forget(move.name)
        else:
            text = json.dumps({"version": FORMAT, **move._asdict()})
            paths.write_private(self._folder / f"{move.name}.json", text)

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)


if TYPE_CHECKING:
    from infer_cli.aws.account import Account
    from infer_cli.aws.chats import SavedChats
    from infer_cli.deployment.base import Deployment, LeftoverResource, Status


@dataclass
class Registry:
    """Finds deployments. It imports what it needs only when asked, so `plan` starts quickly."""

    reporter: Reporter
    region: str | None = None
    profile: str | None = None
    local_only: bool = False
    fallbacks: tuple[str, ...] = ()

    @cached_property
    def account(self) -> Account:
        from infer_cli.aws.account import Account

        return Account(self.region, self.profile)

    @property
    def _aws_is_meant(self) -> bool:
        return bool(self.region or self.profile)

    def in_region(self, region: str) -> Registry:
        return Registry(self.reporter, region, self.profile)

    @cached_property
    def named_regions(self) -> list[Registry]:
        """This one, and then each that the user has named as a fallback."""
        others = (r for r in dict.fromkeys(self.fallbacks) if r and r != self.account.region)
        return [self, *map(self.in_region, others)]

    def moves(self, kind: Kind) -> Moves:
        return Moves(kind, self.account.region, self.profile)

    def places(self, kind: Kind, name: str) -> list[Registry]:
        """List every region where the deployment or job with this name may be."""
        known = {place.account.region: place for place in self.named_regions}
        noted = {move.region for move in self.moves(kind).all() if move.name == name}
        return [*known.values(), *map(self.in_region, noted - known.keys())]

    def _moved(self, name: str | None = None) -> Iterator[Deployment]:
        """Yield the deployments that went from here to a region which is not named now."""
        from infer_cli.aws.deployment import remote_of

        named = [place.account.region for place in self.named_regions]
        for move in self.moves("deployment").all():
            if name in (None, move.name) and move.region not in named:
                found = self.in_region(move.region).on_aws(move.name)
                if found and remote_of(found).stack_id == move.stack_id:
                    yield found

    def in_named_regions(self, name: str) -> Deployment | None:
        return next(filter(None, (place.on_aws(name) for place in self.named_regions)), None)

    def on_aws(self, name: str) -> Deployment | None:
        from infer_cli.aws import discovery

        return discovery.find(self.account, name)

    def all_on_aws(self) -> list[Deployment]:
        from infer_cli.aws import discovery

        return [
            found for place in self.named_regions for found in discovery.find_all(place.account)
        ]

    def in_every_region(self) -> tuple[list[Status], InferError | None]:
        """List every region's deployments, expired ones too, and an error for regions not read."""
        from infer_cli.aws import discovery
        from infer_cli.aws.account import Account, configured_region

        region = configured_region(self.region, self.profile) or DEFAULT_REGION
        statuses, unread = discovery.everywhere(Account(region, self.profile))
        if first := next(iter(unread.values()), None):
            failed = f"These regions could not be read: {', '.join(unread)}. {first.message}"
            return statuses, InferError(failed, first.fix)
        return statuses, None

    def sweep(self, name: str) -> tuple[bool, float | None]:
        """Remove what a deleted stack left. Return whether there was any, and its cost."""
        if self.local_only:
            return False, None
        swept = [place._sweep_here(name) for place in self.places("deployment", name)]
        if not any(self._moved(name)):
            self.moves("deployment").forget(name)
        return max(swept, key=lambda outcome: outcome[0])

    def _sweep_here(self, name: str) -> tuple[bool, float | None]:
        # Someone may have taken the name since it was seen to be free.
        if self.on_aws(name):
            return False, None
        from infer_cli.aws import discovery, state, teardown

        usd = state.last_words(discovery.leftover_logs(self.account, name))[1]
        return bool(teardown.sweep(self.account, name)), usd

    def release_staging(self) -> list[LeftoverResource]:
        """Remove the staging stack if nothing uses it. Otherwise return it, with the reason."""
        if self.local_only:
            return []
        from infer_cli.aws import teardown

        return [kept for p in self.named_regions for kept in teardown.release_staging(p.account)]

    def expired(self, living: list[Deployment]) -> list[str]:
        if self.local_only:
            return []
        from infer_cli.aws import discovery

        names = [found.name for found in living if found.region]
        gone = [s.name for p in self.named_regions for s in discovery.expired(p.account, names)]
        return list(dict.fromkeys([*gone, *(move.name for move in self.moves("deployment").all())]))

    def saved_chats(self, name: str | None = None) -> list[SavedChats]:
        """List the saved chats whose deployment has gone."""
        if self.local_only:
            return []
        from infer_cli.aws.bucket import Bucket
        from infer_cli.aws.chats import SavedChats

        return [
            saved
            for place in (self.places("deployment", name) if name else self.named_regions)
            for each in Bucket(place.account).visible_folders(CHATS_PREFIX)
            if name in (None, each) and not place.on_aws(each)
            if (saved := SavedChats.find(Bucket(place.account), each))
        ]

    def flags(self, deployment: Deployment) -> str:
        """Return the flags with which a later command finds the deployment."""
        return self.in_region(deployment.region).account.flags if deployment.region else "--local"

    def everything(self, forgiving: bool = False) -> list[Deployment]:
        """List all deployments. If `forgiving`, an error from AWS still leaves the local ones."""
        from infer_cli.local import deployment as local

        found = local.find_all(self.reporter)
        if self.local_only:
            return found
        try:
            return [*found, *self.all_on_aws(), *self._moved()]
        except InferError as error:
            if self._aws_is_meant or not (isinstance(error, NoAccount) or (forgiving and found)):
                raise
            self.reporter.note(f"{error.message} Only this machine was looked at.")
            self.local_only = True
            return found

    def find(self, name: str) -> Deployment | None:
        """Find a deployment: on this machine first, unless a region or a profile was given."""
        from infer_cli.local import deployment as local

        here = local.find(check_name(name))
        if self.local_only or (here and not self._aws_is_meant):
            return here
        try:
            return self.in_named_regions(name) or next(self._moved(name), here)
        except NoAccount:
            if self._aws_is_meant:
                raise
            self.local_only = True
            return None

    def logs(self, name: str | None) -> tuple[str, list[str]]:
        """Return a deployment's name and log. A name also finds that of one that has gone."""
        if name and not self.find(name):
            if not self.local_only:
                from infer_cli.aws import discovery

                for place in self.places("deployment", name):
                    if lines := discovery.leftover_logs(place.account, name):
                        return name, lines
            if (saved := paths.failed_log(name)).exists():
                return name, saved.read_text(encoding="utf-8").splitlines()
        deployment = self.pick(name)
        return deployment.name, deployment.logs()

    def where(self) -> str:
        regions = [] if self.local_only else [p.account.region for p in self.named_regions]
        return " or in ".join(["on this machine", *regions])

    def pick(self, name: str | None) -> Deployment:
        if name is not None:
            if found := self.find(name):
                return found
            raise BadInput(
                f"There is no deployment named {name} {self.where()}.",
                f"`infer-cli ls` lists them, and {flag('region')} looks elsewhere.",
            )
        candidates = self.everything(forgiving=True)
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise BadInput("There is no deployment.", "Start one with `infer-cli up`.")
        names = ", ".join(found.name for found in candidates)
        raise BadInput(f"There are several deployments: {names}.", "Name one.")
