"""What an option would do and cost, with the basis of each figure."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from infer_cli.catalog.published import published
from infer_cli.planning import doubt, speed
from infer_cli.planning.fit import USUAL_TOKENS, Fit, Lengths, Requirements, Room
from infer_cli.planning.measured import Measurement, Subject, known

Basis = Literal["published", "measured", "estimated"]
# By judgement, these may be off either way: a job's rate from measured speeds, and a boot's time.
FROM_MEASURED, ELSEWHERE = 1.3, 2.0
DEADLINE_MARGIN = 1.25
"""A deadline gets enough hosts for the work to take this much longer than estimated."""


class Figure(NamedTuple):
    value: float
    low: float
    high: float
    basis: Basis = "estimated"

    def into(self, amount: float) -> "Figure":
        return Figure(amount / self.value, amount / self.high, amount / self.low, self.basis)


def estimate(value: float, factor: float) -> Figure:
    return Figure(value, value / factor, value * factor)


def _measured(value: float | None) -> Figure | None:
    return Figure(value, value, value, "measured") if value else None


class WorkloadEstimate(NamedTuple):
    """Tokens are means for a request, and the output's include reasoning."""

    requests: int
    input_tokens: float
    output_tokens: float
    deadline_seconds: int | None = None
    shared_tokens: int = 0
    """Those at a prompt's start that an earlier prompt had too."""
    longest_tokens: int = 0
    wanted_context: int = 0
    """What would hold every row with room to spare. It is given only where it costs nothing."""
    concurrency: int | None = None
    """The most requests that are sent at once, if the user has limited them."""

    def lengths(self, shared_once: bool) -> Lengths:
        usual = math.ceil(self.input_tokens - self.shared_tokens * shared_once + self.output_tokens)
        return Lengths(usual, max(self.wanted_context, self.context))

    @property
    def context(self) -> int:
        return max(self.longest_tokens, math.ceil(self.input_tokens + self.output_tokens))


class Rates(NamedTuple):
    alone: Figure
    """Output tokens a second, for one request."""
    full_load: Figure
    """Output tokens a second, for all requests together."""
    prompts: Figure
    at_once: int
    request_seconds: Figure | None
    """What one more of the job's requests adds to a busy host's time."""


class Forecast(NamedTuple):
    hosts: int
    hours: Figure
    usd: Figure


def rates(
    model: str,
    setup: speed.Setup,
    request: Requirements,
    fit: Fit,
    room: Room,
    job: WorkloadEstimate | None,
    measured: Sequence[Measurement] = (),
) -> Rates:
    subject = Subject(model, setup.engine, setup.quant, setup.instance.name)
    same = [r for r in published() if (r.model, r.engine, r.quant, r.instance_type) == subject]
    shared = job.shared_tokens if job and request.engine.reuses_prefix(setup.weights) else 0
    read, written = (job.input_tokens - shared, job.output_tokens) if job else (USUAL_TOKENS, 0)
    each = request.at_once(fit, room, math.ceil(read + written))
    at_once = each * fit.copies
    ours = known(measured, subject, at_once, job and (job.input_tokens, job.output_tokens))

    def modelled(value: float, *speeds: doubt.Speed) -> Figure:
        low, high = doubt.shares(setup, *speeds)
        return Figure(value, value * low, value * high)

    def figure(name: str, otherwise: Figure, shape: tuple[float, ...] = (0, 0)) -> Figure:
        for run in same if not request.arguments and not setup.reserved_cores else ():
            if (run.figure, run.input_tokens, run.output_tokens) == (name, *shape):
                return Figure(run.value, run.value, run.value, "published")
        return otherwise

    machine = speed.machine(setup)
    cached = request.cached_gib(math.ceil(shared + read + written / 2))
    alone = _measured(ours.alone) or figure(
        "output_tokens_per_second", modelled(machine.output_tokens_per_second(1, cached), "alone")
    )
    reading = modelled(machine.input_tokens_per_second(max(read, 1)) * fit.copies, "prompts")
    prompts = _measured(ours.prompts) or figure("input_tokens_per_second", reading)
    together = modelled(machine.output_tokens_per_second(each, cached) * fit.copies, "load")
    full_load = alone if at_once == 1 else _measured(ours.full_load) or together
    if job is None:
        return Rates(alone, full_load, prompts, at_once, None)
    seconds = machine.request_seconds(each, cached, read, written, shared) / fit.copies
    if "measured" in (prompts.basis, full_load.basis) or full_load.basis == "published":
        seconds = read / prompts.value + written / full_load.value
    seconds = max(seconds, 1e-4)
    a_minute = modelled(60 / seconds, "alone" if at_once == 1 else "load", "prompts")
    if prompts.basis == full_load.basis == "measured":
        a_minute = estimate(60 / seconds, FROM_MEASURED)
    elif at_once == 1 and not shared:
        a_minute = figure("requests_per_minute", a_minute, (job.input_tokens, job.output_tokens))
    a_minute = (not shared and _measured(ours.requests_per_minute)) or a_minute
    return Rates(alone, full_load, prompts, at_once, a_minute.into(60))


def forecast(
    job: WorkloadEstimate, each: Figure, ready: Figure, usd_per_hour: float, hosts: int
) -> Forecast | None:
    """Estimate a job's hosts, time and cost with boot. Return None if the deadline is too near."""
    if job.deadline_seconds:
        # A request cannot be shared between hosts.
        per_host = (job.deadline_seconds - ready.value) // (each.value * DEADLINE_MARGIN)
        if per_host < 1:
            return None
        hosts = max(math.ceil(job.requests / per_host), hosts)
    share = math.ceil(job.requests / hosts)
    pairs = (ready.value, each.value), (ready.low, each.low), (ready.high, each.high)
    value, low, high = ((boot + share * one) / 3600 if share else 0 for boot, one in pairs)
    price = usd_per_hour * hosts
    return Forecast(
        hosts, Figure(value, low, high), Figure(value * price, low * price, high * price)
    )
