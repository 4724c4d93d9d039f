"""A running deployment, as Python holds it."""

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from infer_cli.api import ingress
from infer_cli.api.caller import Caller
from infer_cli.api.cleanup import always
from infer_cli.api.context import Context
from infer_cli.api.removal import Removal
from infer_cli.api.results import CommandResult, Json, status_result
from infer_cli.api.waking import start_if_paused
from infer_cli.deployment.base import Deployment, Status

if TYPE_CHECKING:
    from openai import OpenAI
    from paramiko import Transport


class DeploymentHandle:
    """The fields of `status --json` are its attributes, as they were when last looked at.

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
        self._seen = status_result(seen, time.time()) if seen else None
        self.name: str = found.name if found else self.__getattr__("name")
        where = seen.where if seen else found and found.region
        local = where in (None, "local")
        region = None if local else where
        self._place = {"local": local, "region": region, "profile": context.registry.profile}
        self._place["fallback_region"] = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.last_status(), name)

    def __repr__(self) -> str:
        return f"<DeploymentHandle {self.name} in {self._place['region'] or 'local'}>"

    def __enter__(self) -> "DeploymentHandle":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._started or (self._found and self._found.removed):
            return
        # Leaving a block is no request to delete chats, which may be an earlier deployment's.
        with always(lambda: self._down(with_chats=False), self._caller.reporter):
            if error is not None:
                raise error

    def _call(
        self, command: str, options: Mapping[str, Any]
    ) -> AbstractContextManager[tuple[Context, dict[str, Any]]]:
        return self._caller.call(command, options, self._place)

    def _deployment(self, context: Context) -> Deployment:
        self._found = self._found or context.registry.pick(self.name)
        return self._found

    def _owner_check(self, context: Context) -> Callable[[str], None]:
        """To be called with a verb, before a change that takes something from its users."""
        found = self._deployment(context)
        return lambda verb: None if self._named else context.check_owner(found, verb)

    @property
    def flags(self) -> str:
        """What a command needs in order to find it."""
        profile = ["--profile", str(self._place["profile"])] if self._place["profile"] else []
        region = self._place["region"]
        return shlex.join(["--region", str(region), *profile]) if region else "--local"

    def last_status(self) -> CommandResult:
        """As `status`, without looking again."""
        return self._seen or self.status()

    def status(self) -> CommandResult:
        with self._call("status", {}) as (context, _):
            found = self._deployment(context)
            self._seen = status_result(found.status(), time.time(), found.activity())
            return self._seen

    def env(self, **options: Any) -> dict[str, str]:
        """The environment variables with which other programs reach it. They include the key."""
        with self._call("env", options) as (context, given):
            return self._deployment(context).exports("tunnel" in given)

    def openai(self) -> "OpenAI":
        """A client that has the address and the key, and trusts the deployment's certificate."""
        from infer_cli.api import chat

        with self._call("env", {}) as (context, _):
            return chat.openai_client(self._deployment(context).endpoint())

    def chat(
        self,
        message: str | Sequence[Mapping[str, Any]],
        on_chunk: Callable[[Json], None] = lambda chunk: None,
        **options: Any,
    ) -> CommandResult:
        """Send one question, or a list of messages. The result is OpenAI's chat completion."""
        from infer_cli.api import chat

        with self._call("chat", options) as (context, given):
            if start_if_paused(context, found := self._deployment(context)):
                found.wait(context.reporter)
            return chat.ask(found, message, given, on_chunk)

    def logs(self, **options: Any) -> list[str]:
        with self._call("logs", options) as (context, given):
            found = self._found.logs() if self._found else context.registry.logs(self.name)[1]
            return found[-given["lines"] :]

    def follow_logs(self, **options: Any) -> Iterator[str]:
        """The end of the log and then each new line, until the deployment stops."""
        from infer_cli.api import hosts

        with self._call("logs", options) as (context, given):
            yield from hosts.follow_logs(
                self._deployment(context), given["lines"], context.reporter
            )

    @contextmanager
    def ssh(self, **options: Any) -> Iterator["Transport"]:
        """A paramiko connection to the host, signed in."""
        from infer_cli.api import hosts

        with (
            self._call("ssh", options) as (context, given),
            hosts.connection(self._deployment(context), given.get("instance")) as transport,
        ):
            yield transport

    @contextmanager
    def tunnel(self, **options: Any) -> Iterator[CommandResult]:
        """Serve it on this machine's loopback address until the block ends."""
        from infer_cli.api import hosts

        with self._call("tunnel", options) as (context, given):
            ports = given["port"], given["webui_port"]
            with hosts.tunnel(context, self._deployment(context), *ports) as urls:
                yield urls

    def extend(self, **options: Any) -> CommandResult:
        from infer_cli.api import changes

        with self._call("extend", options) as (context, given):
            changes.extend(context, self._deployment(context), given, self._owner_check(context))
        return self.status()

    def scale(self, hosts: int | None = None, **options: Any) -> CommandResult:
        from infer_cli.api import changes

        with self._call("scale", {"hosts": hosts, **options}) as (context, given):
            sizes = given.get("hosts"), given.get("on_demand")
            changes.scale(context, self._deployment(context), *sizes, self._owner_check(context))
        return self.status()

    def stop(self, **options: Any) -> CommandResult:
        """Remove its hosts once their requests have finished. All else of it stays."""
        from infer_cli.api import service

        with self._call("stop", options) as (context, _):
            service.stop(context, self._deployment(context), self._owner_check(context))
            return self.status()

    def start(self, **options: Any) -> CommandResult:
        """Give a stopped deployment its hosts again, and wait until it answers."""
        from infer_cli.api import service

        with self._call("start", options) as (context, given):
            service.start(context, found := self._deployment(context))
            if "no_wait" not in given:
                found.wait(context.reporter)
            return self.status()

    def rotate_key(self, **options: Any) -> CommandResult:
        """Replace its key, and return once the hosts refuse the old one."""
        from infer_cli.api import service

        with self._call("rotate-key", options) as (context, _):
            service.rotate_key(context, self._deployment(context), self._owner_check(context))
        return CommandResult(
            {"name": self.name, "rotated": True},
            f"The old key no longer works. For the new one: infer-cli env {self.name} {self.flags}",
        )

    def allow(self, *addresses: str, **options: Any) -> CommandResult:
        """Admit these addresses or networks, or else this machine."""
        with self._call("allow", options) as (context, given):
            everyone = [*addresses, *given.get("allow", ())]
            if everyone and "remove" in given:
                self._owner_check(context)("shut addresses out of")
            return ingress.change(self._deployment(context), everyone, "remove" in given)

    def down(self) -> CommandResult:
        """Remove it, and raise if anything is left. Calling it again does no harm."""
        return self._down(with_chats=True)

    def _down(self, with_chats: bool) -> CommandResult:
        with self._call("down", {}) as (context, _):
            removal, self._seen = Removal(context), None
            if (found := self._found or context.registry.find(self.name)) is None:
                removal.sweep(self.name)
            elif not found.removed:
                self._owner_check(context)("remove")
                removal.remove([found], with_chats)
            return removal.result()
