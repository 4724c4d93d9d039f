"""A deployment on AWS."""

import contextlib
import math
import time
from functools import cached_property

from infer_cli import paths
from infer_cli.aws import group, ownership, remote, state
from infer_cli.aws.boot import BootWatcher
from infer_cli.aws.bucket import Bucket
from infer_cli.aws.chats import SavedChats
from infer_cli.aws.connect import access
from infer_cli.aws.connect.endpoints import EndpointResolver
from infer_cli.aws.remote import RemoteStack, why_failed
from infer_cli.aws.state import with_changes
from infer_cli.aws.teardown import tear_down
from infer_cli.catalog.prices import HOURS_A_MONTH
from infer_cli.deployment.base import KEPT, LIVE, Deployment, Owner, Status, as_started
from infer_cli.engines import ENGINES
from infer_cli.errors import BadInput, InferError, NoCapacity
from infer_cli.http.endpoint import Endpoint
from infer_cli.naming import WEBUI_URL
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Reporter, dollars, duration, indent, moment
from infer_cli.runtime.decisions import NO_LAUNCH
from infer_cli.runtime.limits import LIFETIME, GuardState, LimitChanges, Limits, Meter
from infer_cli.runtime.power import PowerCommand, Schedule, why_paused


class AwsDeployment(Deployment):
    def __init__(
        self,
        remote: RemoteStack,
        began: float,
        starter: ownership.Starter | None,
        plan: Plan | None = None,
    ) -> None:
        """`plan` gives the price and lifetime until the stack has written its record."""
        self.remote, self.name, self.region = remote, remote.names.name, remote.account.region
        self._plan, self._endpoints = plan, EndpointResolver(remote)
        self._told: set[str] = set()
        self.starter, self._began = starter, began
        limits = self._limits
        self._meter = limits and Meter(limits, GuardState(), began, limits.hosts)
        """As last seen, for when AWS can no longer be asked."""
        self._seen_stopped = False

    @cached_property
    def owner(self) -> Owner:
        return ownership.owner(self.starter, ownership.caller(self.remote.account))

    @property
    def _limits(self) -> Limits | None:
        record = self.remote.known_record
        return record.terms if record else self._plan.aws.limits if self._plan else None

    def _read(self) -> tuple[state.Snapshot, Meter | None]:
        snapshot = self.remote.snapshot()
        self.remote.record()
        self._meter = self._limits and self.remote.meter(snapshot, self._limits)
        return snapshot, self._meter

    def status(self) -> Status:
        remote = self.remote
        (snapshot, meter), record = self._read(), remote.known_record
        now, detail = snapshot.state()
        self._seen_stopped = now in ("stopped", "failed") and not snapshot.instances
        booting = now == "failed" or any(h.alive and not h.ready for h in snapshot.instances)
        events = remote.boot_events() if booting or now == "starting" else []
        stage = state.current_stage(events) if now in ("starting", "failed") else None
        is_short = now in LIVE and not detail and snapshot.missing
        if is_short and (refusals := remote.launch_problems(latest_only=True)):
            detail = f"{snapshot.missing} of {snapshot.wanted} hosts cannot launch. {refusals[0]}"
        # A private host could be asked only through a tunnel, and nobody calls a job's hosts.
        asked = now == "ready" and record and not (record.private or record.job)
        if asked and (problem := self._endpoints.problem_with(snapshot.instances)):
            silent = f"The host has booted, but does not answer now: {problem}"
            now, detail = "unreachable", access.shut_out(remote) or silent
        if now == "paused":
            detail = f"{detail} {self._how_it_starts()}"
        if now == "failed":
            detail = f"{detail} {why_failed(remote.account, remote.stack_id)}"
        facts = remote.json_parameter(remote.names.facts)
        described, command = record or self._plan, facts.get("engine_command")
        types = (host.instance_type for host in snapshot.instances if host.alive)
        launched = None if record and record.fleet else next(types, None)
        engine = ENGINES.get(described.serving.engine) if described else None
        pauses = snapshot.guard.keeps or (record and record.pauses_when_idle)
        return Status(
            name=self.name,
            state=now,
            detail=detail,
            stage=stage,
            where=remote.account.region,
            serving=as_started(described.serving, command) if described else None,
            started_at=snapshot.began,
            base_url=record.base_url if record else None,
            engine_command=command,
            cpu_features=facts.get("cpu_features"),
            build="native" if engine and engine.builds else None,
            host=record.host if record else None,
            spot=bool(record and record.spot),
            private=bool(record and record.private),
            webui_url=WEBUI_URL if record and record.webui_secret else None,
            fingerprints=record.fingerprints if record else {},
            instance_type=launched or (described.instance_type if described else None),
            usd_per_hour=meter.usd_per_hour if meter else 0.0,
            stop_at=meter.stop_at if meter else None,
            usd_so_far=meter.spent(time.time()) if meter else None,
            budget_usd=meter.limits.budget if meter else None,
            fleet=bool(record and record.fleet),
            tunnelled=bool(record and record.tunnelled),
            hosts_wanted=meter.hosts if meter and not snapshot.wanted else snapshot.wanted,
            hosts=[state.host_status(host, events) for host in snapshot.instances],
            idle_seconds=meter.limits.idle if meter else None,
            max_hosts=record.max_hosts if record else None,
            chosen_size=remote.chosen_size() if now == "paused" else None,
            internal=bool(record and record.internal),
            schedule=record.schedule if record else None,
            on_idle=("stop" if pauses else "delete") if record else None,
            dashboard_url=self._dashboard_url(record.dashboard if record else None),
            started_by=self.starter.login if self.starter else None,
        )

    def _dashboard_url(self, name: str | None) -> str | None:
        console = f"https://{self.region}.console.aws.amazon.com/cloudwatch/home"
        return name and f"{console}?region={self.region}#dashboards/dashboard/{name}"

    def _how_it_starts(self) -> str:
        command = f"infer-cli start {self.name} {self.remote.account.flags}"
        if not ((record := self.remote.known_record) and record.schedule):
            return f"To start it: {command}"
        opening = Schedule.parse(record.schedule).next_opening(time.time())
        return f"It starts at {moment(opening)}, or now with: {command}"

    def is_paused(self) -> bool:
        command = PowerCommand.among(self.remote.limit_changes())
        guard = self.remote.guard_state()
        return bool(not guard.stopped and why_paused(guard, command))

    def activity(self) -> dict[str, float] | None:
        with contextlib.suppress(InferError):  # the right to read metrics is optional
            return remote.last_hour(self.remote.account, self.name, time.time())
        return None

    def endpoints(self) -> tuple[list[Endpoint], int]:
        return self._endpoints.endpoints()

    def endpoint(self) -> Endpoint:
        return self._endpoints.endpoint()

    def forget_key(self) -> None:
        self._endpoints.close()
        self._endpoints = EndpointResolver(self.remote)

    def exports(self, tunnelled: bool) -> dict[str, str]:
        return self._endpoints.exports(tunnelled)

    @property
    def loses_on_removal(self) -> str | None:
        record = self.remote.known_record
        if record and record.webui_secret:
            return f"Open WebUI's chats are deleted with {self.name}."
        return None

    @property
    def loses_on_stop(self) -> str | None:
        """Warn of chats with no copy in S3, which hosts of the first release do not make."""
        if self.loses_on_removal:
            saved = SavedChats.find(Bucket(self.remote.account), self.name)
            if not saved or saved.saved_at < int(self._began):
                return f"The chats of {self.name} have no copy in S3, and go with its host."
        return None

    def balancer_name(self) -> str | None:
        outputs = self.remote.stack().get("Outputs", ())
        return next((o["OutputValue"] for o in outputs if o["OutputKey"] == "BalancerName"), None)

    def running_meter(self) -> Meter:
        """Return its meter. Raise unless its limits can be changed now."""
        snapshot, meter = self._read()
        now, detail = snapshot.state()
        if now not in KEPT:
            raise InferError(
                f"{self.name} is {now}. {detail or ''}".strip(),
                "Start another with `infer-cli up`.",
            )
        if not self.remote.whole_record().extendable or meter is None:
            raise InferError(
                f"{self.name} was deployed by an earlier infer-cli, whose limits are fixed.",
                "Remove it and start it again.",
            )
        return meter

    def change_limits(self, meter: Meter, changes: LimitChanges) -> None:
        after = with_changes(meter, changes, time.time())
        self.remote.change_limits(changes)
        if "budget" in changes:
            group.reschedule_stop(self.remote, after)
        self._meter = after

    def hold(self, seconds: float, reporter: Reporter) -> Meter | None:
        (snapshot, meter), now = self._read(), time.time()
        for refusal in self.remote.launch_problems(True) if snapshot.missing else ():
            if refusal not in self._told:
                self._told.add(refusal)
                reporter.note(f"{snapshot.missing} of its hosts cannot launch. {refusal}")
        if meter is None:
            return None
        # Extend it by twice what is needed, so that this seldom happens.
        if seconds and meter.deadlines.get(LIFETIME, math.inf) < now + seconds and self._renews():
            self.change_limits(meter, {"lifetime": round(now + 2 * seconds - meter.began)})
            reporter.note(f"Extended {self.name} to {moment(now + 2 * seconds)}, for the batch.")
        return self._meter

    def _renews(self) -> bool:
        """Say whether a batch may extend its lifetime, which it may not if the user chose that."""
        record = self.remote.whole_record()
        chosen = self.remote.limit_changes().get("renewal") == 0
        return record.extendable and record.lifetime_renews and not chosen

    def keep(self, meter: Meter, reporter: Reporter) -> None:
        """Turn off the default limits that would remove a deployment which the user has stopped."""
        if meter.limits.lifetime is not None and self._renews():
            self.change_limits(meter, {"lifetime": None})
            reporter.note(f"{self.name} is kept: its default lifetime no longer applies.")
        if "on_idle" not in self.remote.whole_record().fingerprints:
            self.remote.change_limits({"on_idle": "stop"})

    def logs(self) -> list[str]:
        return state.log_lines(self.remote.logged())

    def wait(self, reporter: Reporter) -> None:
        self._watcher = BootWatcher(self.remote, reporter)
        self._clear_away(*self._watcher.run(), reporter)

    def wait_for_launch(self, reporter: Reporter) -> None:
        self._clear_away(*BootWatcher(self.remote, reporter).launch(), reporter)

    def _clear_away(
        self, snapshot: state.Snapshot, failure: state.Failure | None, reporter: Reporter
    ) -> None:
        """Raise a failure, once a deployment that never served has been removed."""
        if failure is None:
            return
        explanation = f"{failure.summary}\n{indent(failure.lines)}".rstrip()
        given_up = self.remote.owns_stack and snapshot.guard.stopped == NO_LAUNCH
        if not (snapshot.creating or snapshot.never_ran or given_up):
            raise InferError(explanation, failure.fix)
        # Report it first, since the removal takes minutes.
        reporter.note(explanation)
        saved = paths.failed_log(self.name)
        log = "\n".join([*self.logs(), explanation, ""])
        self.down(reporter)
        paths.write_private(saved, log)
        kind = NoCapacity if failure.capacity else InferError
        raise kind(f"{failure.summary} The log is kept in {saved}.", failure.fix)

    def wait_for_rest(self, reporter: Reporter) -> None:
        if self.remote.whole_record().fleet:
            self._watcher.rest()

    def down(self, reporter: Reporter, with_chats: bool = False) -> None:
        with contextlib.suppress(InferError):  # nothing may stand in the way of the removal
            self._read()
        spent = self._meter.spent(time.time()) if self._meter else None
        self.kept = tear_down(self.remote, reporter, with_chats)
        self.removed, self.usd_in_all = True, spent
        self._endpoints.close()
        if spent is not None and self.says_cost:
            reporter.note(f"It cost about {dollars(spent)} in all.")
        if self.kept:
            reporter.note("\n".join(["Kept on purpose:", *(one.describe() for one in self.kept)]))

    def _guard_limits(self, meter: Meter) -> str:
        """Say when the guard removes the deployment, or stops it."""
        limits, record = meter.limits, self.remote.known_record
        if limits.renewal and limits.budget:
            return f"The guard removes it when its job ends, or at ${limits.budget:,.2f}."
        times = [f"at {moment(meter.stop_at)}"] if meter.stop_at else []
        idle = [f"after {duration(limits.idle)} idle"] if limits.idle else []
        described = record or (self._plan.aws if self._plan else None)
        if idle and (meter.state.keeps or (described and described.pauses_when_idle)):
            said = ", and removes it ".join([f"The guard stops it {idle[0]}", *times]) + "."
        elif times or idle:
            said = f"The guard removes it {', or '.join(times + idle)}."
        else:
            said = "It has no time limit."
        return f"{said} While its job moves, only the job's end does." if limits.renewal else said

    def reminder(self) -> str:
        down = f"infer-cli down {self.name} {self.remote.account.flags}"
        if self._seen_stopped:
            return f"{self.name} has no host. To remove what is left of it: {down}"
        meter = self._meter
        if meter and meter.is_paused and not meter.hosts:
            month = dollars(meter.usd_per_hour * HOURS_A_MONTH)
            return f"{self.name} is stopped, and bills about {month} a month. To remove it: {down}"
        rate = f" ${meter.usd_per_hour:.2f} an hour" if meter and meter.usd_per_hour else ""
        guard = self._guard_limits(meter) if meter else "It has no time limit."
        return f"{self.name} is still billing{rate}. {guard} To remove it now: {down}"


def on_aws(deployment: Deployment) -> AwsDeployment:
    if not isinstance(deployment, AwsDeployment):
        raise BadInput(f"{deployment.name} runs on this machine.", "This works only on AWS.")
    return deployment


def remote_of(deployment: Deployment) -> RemoteStack:
    return on_aws(deployment).remote
