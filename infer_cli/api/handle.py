"""A running deployment, as Python holds it."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from infer_cli.api import results as r
from infer_cli.api.call import Caller, Context
from infer_cli.api.cleanup import always
from infer_cli.api.deploy import connect
from infer_cli.api.deploy.removal import Removal
from infer_cli.config import settings as s
from infer_cli.config.option import Settings
from infer_cli.deployment.base import Deployment, Status

if TYPE_CHECKING:
    from openai import OpenAI
    from paramiko import Transport

    from infer_cli.config import keywords as k

_S = TypeVar("_S", bound=Settings)


class DeploymentHandle(r.StatusFields):
    """A deployment, whose attributes are the fields of `status --json` as they were last seen.

    As a context manager, it removes the deployment on leaving if `Session.up` started it.
    One that someone else started is stopped, cut back or removed only if it was asked for by name,
    or if `confirm` agrees.
    """

    def __init__(
        self,
        caller: Caller,
        context: Context,
        found: Deployment | None,
        seen: Status | None = None,
        started: bool = False,
        named: bool = False,
    ) -> None:
        """Without `found`, the deployment is looked up by the name and place in `seen`."""
        self._named = named or started
        self._caller, self._found, self._started = caller, found, started
        self._seen = r.status_result(seen, time.time()) if seen else None
        self.name = found.name if found else self.last_status().name
        where = seen.where if seen else found and found.region
        local = where in (None, "local")
        region = None if local else where
        self._place = {"local": local, "region": region, "profile": context.registry.profile}
        self._place["fallback_region"] = None

    if not TYPE_CHECKING:  # so that a type checker refuses a misspelt field

        def __getattr__(self, name):
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(self.last_status(), name)

    def __repr__(self) -> str:
        return f"<DeploymentHandle {self.name} in {self._place['region'] or 'local'}>"

    def __enter__(self) -> DeploymentHandle:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._started or (self._found and self._found.removed):
            return
        # Leaving a block is no request to delete chats, which may be an earlier deployment's.
        with always(lambda: self._down(with_chats=False), self._caller.reporter):
            if error is not None:
                raise error

    def _call(
        self, kind: type[_S], options: Mapping[str, Any]
    ) -> AbstractContextManager[tuple[Context, _S]]:
        return self._caller.call(kind, options, self._place)

    def _deployment(self, context: Context) -> Deployment:
        self._found = self._found or context.registry.pick(self.name)
        return self._found

    def _owner_check(self, context: Context) -> Callable[[str], None]:
        """Return the check to call, with a verb, before taking something from its users."""
        found = self._deployment(context)
        return lambda verb: None if self._named else context.check_owner(found, verb)

    @property
    def flags(self) -> str:
        """The flags with which a command finds it."""
        profile = ["--profile", str(self._place["profile"])] if self._place["profile"] else []
        region = self._place["region"]
        return shlex.join(["--region", str(region), *profile]) if region else "--local"

    def last_status(self) -> r.DeploymentStatus:
        """Return its status as it was last seen."""
        return self._seen or self.status()

    def status(self) -> r.DeploymentStatus:
        """Look at it now."""
        with self._call(s.StatusSettings, {}) as (context, _):
            found = self._deployment(context)
            self._seen = r.status_result(found.status(), time.time(), found.activity())
            return self._seen

    def env(self, **options: Unpack[k.EnvKeywords]) -> dict[str, str]:
        """Return the environment variables with which other programs reach it, with the key."""
        with self._call(s.EnvSettings, options) as (context, settings):
            return self._deployment(context).exports(settings.tunnel)

    def openai(self) -> OpenAI:
        """Make a client that has the address and the key, and trusts its certificate."""
        from infer_cli.api.deploy import chat

        with self._call(s.EnvSettings, {}) as (context, _):
            return chat.openai_client(self._deployment(context).endpoint())

    def chat(
        self,
        message: str | Sequence[Mapping[str, Any]],
        on_chunk: Callable[[r.Json], None] = lambda chunk: None,
        **options: Unpack[k.ChatKeywords],
    ) -> r.ChatReply:
        """Send one question, or a list of messages."""
        from infer_cli.api.deploy import chat

        with self._call(s.ChatSettings, options) as (context, settings):
            if connect.start_if_paused(context, found := self._deployment(context)):
                found.wait(context.reporter)
            return chat.ask(found, message, settings, on_chunk)

    def logs(self, **options: Unpack[k.LogsKeywords]) -> list[str]:
        """Return the last lines of its log."""
        with self._call(s.LogsSettings, options) as (context, settings):
            found = self._found.logs() if self._found else context.registry.logs(self.name)[1]
            return found[-settings.lines :]

    def follow_logs(self, **options: Unpack[k.LogsKeywords]) -> Iterator[str]:
        """Yield the end of the log and then each new line, until the deployment ends."""
        from infer_cli.api.deploy import ssh

        with self._call(s.LogsSettings, options) as (context, settings):
            yield from ssh.follow_logs(self._deployment(context), settings.lines, context.reporter)

    @contextmanager
    def ssh(self, **options: Unpack[k.SshKeywords]) -> Iterator[Transport]:
        """Open a paramiko connection to the host, signed in."""
        from infer_cli.api.deploy import ssh

        with (
            self._call(s.SshSettings, options) as (context, settings),
            ssh.connection(self._deployment(context), settings.instance) as transport,
        ):
            yield transport

    @contextmanager
    def tunnel(self, **options: Unpack[k.TunnelKeywords]) -> Iterator[r.TunnelUrls]:
        """Serve it on this machine's loopback address until the block ends."""
        from infer_cli.api.deploy import ssh

        with self._call(s.TunnelSettings, options) as (context, settings):
            ports = settings.port, settings.webui_port
            with ssh.tunnel(context, self._deployment(context), *ports) as urls:
                yield urls

    def extend(self, **options: Unpack[k.ExtendKeywords]) -> r.DeploymentStatus:
        """Change its lifetime, idle limit or budget."""
        from infer_cli.api.deploy import changes

        with self._call(s.ExtendSettings, options) as (context, settings):
            changes.extend(context, self._deployment(context), settings, self._owner_check(context))
        return self.status()

    def scale(
        self, hosts: int | None = None, **options: Unpack[k.ScaleKeywords]
    ) -> r.DeploymentStatus:
        """Change how many hosts a fleet has."""
        from infer_cli.api.deploy import changes

        with self._call(s.ScaleSettings, {"hosts": hosts, **options}) as (context, settings):
            sizes = settings.hosts, settings.on_demand
            changes.scale(context, self._deployment(context), *sizes, self._owner_check(context))
        return self.status()

    def stop(self, **options: Unpack[k.StopKeywords]) -> r.DeploymentStatus:
        """Stop its hosts once their requests have finished, and keep its address and key."""
        from infer_cli.api.deploy import lifecycle

        with self._call(s.StopSettings, options) as (context, _):
            lifecycle.stop(context, self._deployment(context), self._owner_check(context))
            return self.status()

    def start(self, **options: Unpack[k.StartKeywords]) -> r.DeploymentStatus:
        """Give a stopped deployment its hosts again, and wait until it answers."""
        from infer_cli.api.deploy import lifecycle

        with self._call(s.StartSettings, options) as (context, settings):
            lifecycle.start(context, found := self._deployment(context))
            if not settings.no_wait:
                found.wait(context.reporter)
            return self.status()

    def rotate_key(self, **options: Unpack[k.RotateKeyKeywords]) -> r.KeyRotation:
        """Replace its key, and return once the hosts refuse the old one."""
        from infer_cli.api.deploy import lifecycle

        with self._call(s.RotateKeySettings, options) as (context, _):
            lifecycle.rotate_key(context, self._deployment(context), self._owner_check(context))
        return r.KeyRotation({"name": self.name, "rotated": True})

    def allow(self, *addresses: str, **options: Unpack[k.AllowKeywords]) -> r.Admitted:
        """Admit these addresses or networks, or else this machine."""
        with self._call(s.AllowSettings, options) as (context, settings):
            everyone = [*addresses, *settings.allow]
            if everyone and settings.remove:
                self._owner_check(context)("shut addresses out of")
            return connect.allow(self._deployment(context), everyone, settings.remove)

    def down(self) -> r.DownResult:
        """Remove it, and raise if anything is left. Calling it again does no harm."""
        return self._down(with_chats=True)

    def _down(self, with_chats: bool) -> r.DownResult:
        with self._call(s.DownSettings, {}) as (context, _):
            removal, self._seen = Removal(context), None
            if (found := self._found or context.registry.find(self.name)) is None:
                removal.sweep(self.name)
            elif not found.removed:
                self._owner_check(context)("remove")
                removal.remove([found], with_chats)
            return removal.result()
