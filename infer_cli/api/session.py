"""The application. Each method is a command, and its keywords are that command's flags.

A method imports what it needs when it is called, so that `plan` and `--help` start quickly.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, Unpack, overload

from infer_cli.api import results as r
from infer_cli.api.call import Caller, Confirm, LogReporter, OnProgress, checked
from infer_cli.config import settings as s
from infer_cli.config.commands import ACCOUNT_OPTIONS, COMMAND_OPTIONS
from infer_cli.config.option import combined
from infer_cli.errors import BadInput, flag

if TYPE_CHECKING:
    from infer_cli.api.handle import DeploymentHandle
    from infer_cli.config import keywords as k


class Frame(Protocol):
    """A pandas or Polars data frame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...


File: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = File | Iterable[Mapping[str, Any]] | Frame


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
        config: File | None = None,
        confirm: Confirm | None = None,
        progress: OnProgress | None = None,
    ) -> None:
        from infer_cli.config import project, spelling

        keywords = {"region": region, "profile": profile, "local": local}
        account = checked({option.name: option for option in ACCOUNT_OPTIONS}, keywords, "Session")
        with spelling.spelled(spelling.as_keyword):
            in_file = project.load(Path(config)).values if config else {}

        def stored(command: str) -> dict[str, Any]:
            return combined(COMMAND_OPTIONS[command], in_file.get(command, {}), account)

        self._caller = Caller(LogReporter(progress), confirm, stored)

    @classmethod
    def _of(cls, caller: Caller) -> Session:
        session = cls.__new__(cls)
        session._caller = caller
        return session

    def models(self) -> list[r.CatalogModel]:
        """List the models that can be asked for by name."""
        from infer_cli.api import plan

        return plan.models()

    def plan(self, **options: Unpack[k.PlanKeywords]) -> r.PlanResult:
        """Find the cheapest way to serve a model or run a job. It needs no account."""
        from infer_cli.api import plan

        with self._caller.call(s.PlanSettings, options) as (context, settings):
            return plan.plan(context, settings)

    def doctor(self, **options: Unpack[k.DoctorKeywords]) -> r.DoctorResult:
        """Check that the account can run a deployment. If not, the error holds the `result`."""
        from infer_cli.api.deploy import preflight

        with self._caller.call(s.DoctorSettings, options) as (context, settings):
            return preflight.doctor(context, settings)

    @overload
    def up(
        self, *, dry_run: Literal[False] | None = None, **options: Unpack[k.UpKeywords]
    ) -> DeploymentHandle: ...

    @overload
    def up(self, *, dry_run: Literal[True], **options: Unpack[k.UpKeywords]) -> r.Preview: ...

    @overload
    def up(
        self, *, dry_run: bool, **options: Unpack[k.UpKeywords]
    ) -> DeploymentHandle | r.Preview: ...

    def up(
        self, *, dry_run: bool | None = None, **options: Unpack[k.UpKeywords]
    ) -> DeploymentHandle | r.Preview:
        """Start a model and wait until it answers, or attach to one that already serves it.

        If it fails or is interrupted, whatever it started is removed.
        """
        from infer_cli.api.deploy import up

        keywords = {"dry_run": dry_run, **options}
        with self._caller.call(s.UpSettings, keywords) as (context, settings):
            if settings.dry_run:
                return up.preview(context, settings)
            return up.up(self._caller, context, settings)

    @overload
    def batch(
        self,
        input: Input | None = None,
        output: File | None = None,
        *,
        dry_run: Literal[False] | None = None,
        detach: Literal[False] | None = None,
        **options: Unpack[k.BatchKeywords],
    ) -> r.BatchResult: ...

    @overload
    def batch(
        self,
        input: Input | None = None,
        output: File | None = None,
        *,
        dry_run: Literal[False] | None = None,
        detach: Literal[True],
        **options: Unpack[k.BatchKeywords],
    ) -> r.JobStatus: ...

    @overload
    def batch(
        self,
        input: Input | None = None,
        output: File | None = None,
        *,
        dry_run: Literal[True],
        detach: bool | None = None,
        **options: Unpack[k.BatchKeywords],
    ) -> r.BatchEstimate: ...

    @overload
    def batch(
        self,
        input: Input | None = None,
        output: File | None = None,
        *,
        dry_run: bool | None = None,
        detach: bool | None = None,
        **options: Unpack[k.BatchKeywords],
    ) -> r.BatchResult | r.JobStatus | r.BatchEstimate: ...

    def batch(
        self,
        input: Input | None = None,
        output: File | None = None,
        *,
        dry_run: bool | None = None,
        detach: bool | None = None,
        **options: Unpack[k.BatchKeywords],
    ) -> r.BatchResult | r.JobStatus | r.BatchEstimate:
        """Run every row of a file, a list of dicts or a data frame through a model.

        The same call resumes it. With `model`, it starts the model, runs the rows and removes the
        deployment. Rows that fail do not raise: the result counts them in `failed`.
        """
        from infer_cli.api.batch import run

        keywords = {"output": output, "dry_run": dry_run, "detach": detach, **options}
        with self._caller.call(s.BatchSettings, keywords) as (context, settings):
            return run.batch(context, self._rows(input), settings)

    def compare(
        self, input: Input | None = None, **options: Unpack[k.CompareKeywords]
    ) -> r.CompareResult:
        """Try several models and prompts on one sample. `model` and `prompt` may be lists."""
        from infer_cli.api.batch import compare

        with self._caller.call(s.CompareSettings, options) as (context, settings):
            return compare.compare(context, self._rows(input), settings)

    def _rows(self, given: Input | None) -> Any:
        rows = os.fspath(given) if isinstance(given, os.PathLike) else given
        if (rows := self._caller.stored_input() if rows is None else rows) is None:
            raise BadInput("There is no input.", "Give a file's path, or a list of dicts.")
        return rows

    def deployment(
        self, name: str | None = None, **options: Unpack[k.StatusKeywords]
    ) -> DeploymentHandle:
        """Find the deployment with this name, or else the only one."""
        from infer_cli.api.handle import DeploymentHandle

        with self._caller.call(s.StatusSettings, options) as (context, _):
            found = context.registry.pick(name)
            return DeploymentHandle(self._caller, context, found, named=name is not None)

    def deployments(self, **options: Unpack[k.LsKeywords]) -> list[DeploymentHandle]:
        """List those on this machine and in the region. With `all_regions`, expired ones too."""
        from infer_cli.api.handle import DeploymentHandle

        with self._caller.call(s.LsSettings, options) as (context, settings):
            registry, everywhere = context.registry, settings.all_regions
            if everywhere and settings.local:
                raise BadInput(f"Give {flag('all_regions')} or {flag('local')}, not both.")
            elsewhere, unread = registry.in_every_region() if everywhere else ([], None)
            near = replace(registry, local_only=True) if everywhere else registry
            found = [
                DeploymentHandle(self._caller, context, d, d.status()) for d in near.everything()
            ]
            found += [DeploymentHandle(self._caller, context, None, seen) for seen in elsewhere]
            for saved in near.saved_chats():
                context.reporter.note(f"Still in S3:\n{saved.as_kept().describe()}")
            if unread:
                with r.attaching(found):
                    raise unread
            if not found:
                where = "in any region" if everywhere else registry.where()
                context.reporter.note(f"There is no deployment {where}.")
            return found

    def logs(self, name: str | None = None, **options: Unpack[k.LogsKeywords]) -> r.LogLines:
        """Return the end of a deployment's log, even if the deployment has gone."""
        with self._caller.call(s.LogsSettings, options) as (context, settings):
            name, lines = context.registry.logs(name)
            return r.LogLines({"name": name, "lines": lines[-settings.lines :]})

    def down(self, name: str | None = None, **options: Unpack[k.DownKeywords]) -> r.DownResult:
        """Remove a deployment, or with `all` all that you started. Raise if anything is left."""
        from infer_cli.api.deploy import removal

        with self._caller.call(s.DownSettings, options) as (context, settings):
            return removal.down(context, name, settings.all)

    def jobs(self, job: str | None = None, **options: Unpack[k.JobsKeywords]) -> list[r.JobStatus]:
        """List the detached jobs, with their progress and spend."""
        from infer_cli.api.batch import jobs

        with self._caller.call(s.JobsSettings, options) as (context, _):
            return jobs.listed(context, job)

    def results(self, job: str, **options: Unpack[k.ResultsKeywords]) -> r.JobOutput:
        """Collect a detached job's output."""
        from infer_cli.api.batch import jobs

        with self._caller.call(s.ResultsSettings, options) as (context, settings):
            return jobs.results(context, job, settings)

    def resume(self, job: str, **options: Unpack[k.ResumeKeywords]) -> r.JobStatus:
        """Start a new fleet for an unfinished job."""
        from infer_cli.api.batch import jobs

        with self._caller.call(s.ResumeSettings, options) as (context, settings):
            return jobs.resume(context, job, settings)

    def cancel(self, job: str, **options: Unpack[k.CancelKeywords]) -> r.JobStatus:
        """Cancel a detached job, and remove its hosts."""
        from infer_cli.api.batch import jobs

        with self._caller.call(s.CancelSettings, options) as (context, settings):
            return jobs.cancel(context, job, settings.delete)

    def bench(self, **options: Unpack[k.BenchKeywords]) -> r.BenchResult:
        """Measure the speed and cost of deployments or an endpoint."""
        from infer_cli.api.measure import bench

        with self._caller.call(s.BenchSettings, options) as (context, settings):
            return bench.bench(context, settings)

    def tune(self, name: str | None = None, **options: Unpack[k.TuneKeywords]) -> r.TuneResult:
        """Find and apply the engine's fastest settings. The flag --for is the keyword `goal`."""
        from infer_cli.api.measure import tune

        with self._caller.call(s.TuneSettings, options) as (context, settings):
            return tune.tune(context, name, settings)

    def cache(self, repo: str | None = None, **options: Unpack[k.CacheKeywords]) -> r.CacheResult:
        """List or clear the weights that are cached in S3."""
        from infer_cli.api.deploy import cache

        with self._caller.call(s.CacheSettings, options) as (context, settings):
            return cache.cache(context, repo, settings.clear, settings.create)

    def live_check(self, **options: Unpack[k.LiveCheckKeywords]) -> r.LiveCheckResult:
        """Try a whole deployment in the account, under a small budget, and write a report."""
        from infer_cli.api.measure import live_check

        with self._caller.call(s.LiveCheckSettings, options) as (context, settings):
            return live_check.live_check(context, settings)
