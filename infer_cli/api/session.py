"""The application. Each method is a command, and its keywords are that command's flags.

A method imports what it needs when it is called, so that `plan` and `--help` start quickly.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from infer_cli.api.caller import Caller, LogReporter, OnProgress, checked
from infer_cli.api.cleanup import on_failure
from infer_cli.api.context import Confirm
from infer_cli.api.results import BatchResult, CommandResult, carrying
from infer_cli.config.commands import ACCOUNT_OPTIONS, COMMAND_OPTIONS
from infer_cli.config.option import combined
from infer_cli.errors import BadInput, InferError

if TYPE_CHECKING:
    from infer_cli.api.handle import DeploymentHandle

    # Any is for data frames, whose libraries need not be installed.
    Input: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Any


class Session:
    """Plans, deploys, runs batches and removes, with the commands' own limits and checks.

    Nothing bills without `yes=True`, or a `confirm` function that returns true for the `Question`
    that it is given. `config` names a project file. A session never prints: it reports to the
    `infer_cli` logger and to `progress`, and raises `InferError`. Threads may share it.
    """

    def __init__(
        self,
        *,
        region: str | None = None,
        profile: str | None = None,
        local: bool | None = None,
        config: str | os.PathLike[str] | None = None,
        confirm: Confirm | None = None,
        progress: OnProgress | None = None,
    ) -> None:
        from infer_cli.config import project

        keywords = {"region": region, "profile": profile, "local": local}
        account = checked({option.name: option for option in ACCOUNT_OPTIONS}, keywords, "Session")
        in_file = project.load(Path(config)).values if config else {}

        def stored(command: str) -> dict[str, Any]:
            return combined(COMMAND_OPTIONS[command], in_file.get(command, {}), account)

        self._caller = Caller(LogReporter(progress), confirm, stored)

    @classmethod
    def _of(cls, caller: Caller) -> Session:
        session = cls.__new__(cls)
        session._caller = caller
        return session

    def models(self) -> list[CommandResult]:
        """The models that can be asked for by name."""
        from infer_cli.api import planning

        return planning.models()

    def plan(self, **options: Any) -> CommandResult:
        """Find the cheapest way to serve a model or run a job. It needs no account."""
        from infer_cli.api import planning

        with self._caller.call("plan", options) as (context, given):
            return planning.plan(context, given)

    def doctor(self, **options: Any) -> CommandResult:
        """Check that the account can run a deployment. If not, the error holds the `result`."""
        from infer_cli.api import preflight
        from infer_cli.api.resolving import options_from

        with self._caller.call("doctor", options) as (context, given):
            if "local" in given:
                raise BadInput("doctor checks an AWS account.", "For this machine: plan --local")
            return preflight.doctor(context, options_from(context, given))

    @overload
    def up(self, *, dry_run: Literal[True], **options: Any) -> CommandResult: ...

    @overload
    def up(self, **options: Any) -> DeploymentHandle: ...

    def up(self, **options: Any) -> DeploymentHandle | CommandResult:
        """Start a model and wait until it answers, or attach to one that already serves it.

        If it fails or is interrupted, whatever it started is removed.
        """
        from infer_cli.api import up
        from infer_cli.api.handle import DeploymentHandle

        with self._caller.call("up", options) as (context, given):
            if "dry_run" in given:
                return up.preview(context, given)
            provisioner = up.provisioner_for(context, given)
            with on_failure(
                lambda: up.abandon(provisioner, self._caller.is_command), context.reporter
            ):
                found = up.attach_or_start(provisioner, given)
                waits = "no_wait" not in given
                found = provisioner.wait(found) if waits else provisioner.settle(found)
                status = up.admit_when_ready(provisioner, found) if waits else found.status()
                handle = DeploymentHandle(
                    self._caller, context, found, status, bool(provisioner.started), "name" in given
                )
                # With --allow, this machine may be shut out on purpose.
                if waits and status.state != "ready" and "allow" not in given:
                    with carrying(handle):
                        raise InferError(status.detail or f"{status.name} is {status.state}.")
            return handle

    def batch(
        self,
        input: Input | None = None,
        output: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> BatchResult:
        """Run every row of a file, a list of dicts or a data frame through a model.

        The same call resumes it. With `model`, it starts the model, runs the rows and removes the
        deployment. Rows that fail do not raise: the result counts them in `failed`.
        """
        from infer_cli.api import batch

        with self._caller.call("batch", {"output": output, **options}) as (context, given):
            result = batch.run(context, self._rows(input), given)
            return result if isinstance(result, BatchResult) else BatchResult(result, str(result))

    def compare(
        self,
        input: Input | None = None,
        **options: Any,
    ) -> CommandResult:
        """Try several models and prompts on one sample. `model` and `prompt` may be lists."""
        from infer_cli.api import compare

        with self._caller.call("compare", options) as (context, given):
            return compare.run(context, self._rows(input), given)

    def _rows(self, given: Input | None) -> str | Iterable[Mapping[str, Any]]:
        rows = os.fspath(given) if isinstance(given, os.PathLike) else given
        if (rows := self._caller.stored_input() if rows is None else rows) is None:
            raise BadInput("There is no input.", "Give a file's path, or a list of dicts.")
        return rows

    def deployment(self, name: str | None = None, **options: Any) -> DeploymentHandle:
        """The deployment with this name, or else the only one."""
        from infer_cli.api.handle import DeploymentHandle

        with self._caller.call("status", options) as (context, _):
            found = context.registry.pick(name)
            return DeploymentHandle(self._caller, context, found, named=name is not None)

    def deployments(self, **options: Any) -> list[DeploymentHandle]:
        """Those on this machine and in the region. With `all_regions`, expired ones too."""
        from infer_cli.api.handle import DeploymentHandle

        with self._caller.call("ls", options) as (context, given):
            registry, everywhere = context.registry, "all_regions" in given
            if everywhere and registry.local_only:
                raise BadInput("Give --all-regions or --local, not both.")
            elsewhere, unread = registry.in_every_region() if everywhere else ([], None)
            near = replace(registry, local_only=True) if everywhere else registry
            found = [
                DeploymentHandle(self._caller, context, d, d.status()) for d in near.everything()
            ]
            found += [DeploymentHandle(self._caller, context, None, seen) for seen in elsewhere]
            for saved in registry.saved_chats() if not everywhere else ():
                context.reporter.note(f"Still in S3:\n{saved.as_kept().describe()}")
            if unread:
                with carrying(found):
                    raise unread
            if not found:
                where = "in any region" if everywhere else registry.where()
                context.reporter.note(f"There is no deployment {where}.")
            return found

    def logs(self, name: str | None = None, **options: Any) -> CommandResult:
        """The end of a deployment's log, even if the deployment has gone."""
        with self._caller.call("logs", options) as (context, given):
            name, lines = context.registry.logs(name)
            return CommandResult({"name": name, "lines": lines[-given["lines"] :]})

    def down(self, name: str | None = None, **options: Any) -> CommandResult:
        """Remove a deployment, or with `all` all that you started. Raise if anything is left."""
        from infer_cli.api import removal

        with self._caller.call("down", options) as (context, given):
            return removal.down(context, name, "all" in given)

    def jobs(self, job: str | None = None, **options: Any) -> list[CommandResult]:
        """The detached jobs, with their progress and spend."""
        from infer_cli.api import jobs

        with self._caller.call("jobs", options) as (context, _):
            return jobs.listed(context, job)

    def results(self, job: str, **options: Any) -> BatchResult:
        """Collect a detached job's output."""
        from infer_cli.api import jobs

        with self._caller.call("results", options) as (context, given):
            return jobs.results(context, job, given)

    def resume(self, job: str, **options: Any) -> CommandResult:
        """Start a new fleet for an unfinished job."""
        from infer_cli.api import jobs

        with self._caller.call("resume", options) as (context, given):
            return jobs.resume(context, job, given)

    def cancel(self, job: str, **options: Any) -> CommandResult:
        """Stop a detached job and remove its hosts."""
        from infer_cli.api import jobs

        with self._caller.call("cancel", options) as (context, given):
            return jobs.cancel(context, job, "delete" in given)

    def bench(self, **options: Any) -> CommandResult:
        """Measure the speed and cost of deployments or an endpoint."""
        from infer_cli.api import bench

        with self._caller.call("bench", options) as (context, given):
            return bench.bench(context, given)

    def tune(self, name: str | None = None, **options: Any) -> CommandResult:
        """Find and apply the engine's fastest settings. The flag --for is the keyword `goal`."""
        from infer_cli.api import tuning

        with self._caller.call("tune", options) as (context, given):
            return tuning.tune(context, name, given)

    def cache(self, repo: str | None = None, **options: Any) -> CommandResult:
        """List or clear the weights that are cached in S3."""
        from infer_cli.api import cache

        with self._caller.call("cache", options) as (context, given):
            return cache.cache(context, repo, "clear" in given, "create" in given)

    def live_check(self, **options: Any) -> CommandResult:
        """Try a whole deployment in the account, under a small budget, and write a report."""
        from infer_cli.api import live_check

        with self._caller.call("live-check", options) as (context, given):
            return live_check.live_check(context, given)
