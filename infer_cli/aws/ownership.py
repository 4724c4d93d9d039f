"""Who started a deployment, and whether that is the caller.

A login alone cannot tell: teams share keys and roles, and a role's session name can change with
every command. So a stack's tags name both the login and the machine. They are a stored format.
"""

import contextlib
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from infer_cli import paths
from infer_cli.aws.account import Account
from infer_cli.deployment.base import YOURS, Owner
from infer_cli.naming import LOGIN_TAG, MACHINE_TAG

_SSO_ROLE = "assumed-role/AWSReservedSSO_"  # Identity Center names each session after its user


class Starter(NamedTuple):
    login: str
    """The end of an ARN, such as user/ana or assumed-role/Developer/ana."""
    machine: str

    @property
    def tags(self) -> dict[str, str]:
        return {LOGIN_TAG: self.login, MACHINE_TAG: self.machine}

    @classmethod
    def in_tags(cls, tags: Mapping[str, str]) -> "Starter | None":
        return cls(tags[LOGIN_TAG], tags.get(MACHINE_TAG, "")) if LOGIN_TAG in tags else None


def machine_id() -> str:
    """Return a random id for this user on this machine. Host names repeat and change.

    It is the name of a file, so that two first commands at once cannot overwrite each other's.
    """
    folder, new = paths.home() / "machine", secrets.token_hex(8)
    with contextlib.suppress(OSError):
        paths.home().mkdir(parents=True, exist_ok=True, mode=0o700)
        if not folder.is_dir():
            (draft := folder.with_name(f"machine.{new}")).mkdir()
            (draft / new).touch()
            try:
                draft.rename(folder)  # refused if another command was first
            except OSError:
                (draft / new).unlink()
                draft.rmdir()
        return min((file.name for file in folder.glob("[0-9a-f]*")), default=new)
    return new


def caller(account: Account) -> Starter:
    login = account.call("sts:GetCallerIdentity")["Arn"].split(":", 5)[5]
    return Starter(re.sub(r"[^\w+=.:/@-]", "_", login)[-256:], machine_id())  # as a tag allows


def _role_and_session(login: str) -> tuple[str, str]:
    if not login.startswith("assumed-role/"):
        return login, ""
    role, _, session = login.rpartition("/")
    return role, session


def owner(starter: Starter | None, me: Starter) -> Owner:
    if starter is None:
        return Owner("unknown", "which does not record who started it")
    (role, session), (my_role, my_session) = map(_role_and_session, (starter.login, me.login))
    theirs = Owner("other", f"which {starter.login} started")
    if role != my_role:
        return theirs
    if role.startswith(_SSO_ROLE):
        return YOURS if session == my_session else theirs
    if starter.machine != me.machine:
        return Owner("unknown", f"which {starter.login} started from another machine")
    # The SDKs and CI systems put the time or a run's number in the session's name.
    return YOURS if re.sub(r"\d", "", session) == re.sub(r"\d", "", my_session) else theirs
