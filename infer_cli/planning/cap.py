"""The most that a batch or a job may spend, if the user gave no budget."""

import math
from collections.abc import Sequence
from dataclasses import replace

from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import Options
from infer_cli.planning import ranking
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.measured import Measurement
from infer_cli.planning.plan import Plan

MARGIN = 4
"""Hosts may be half as fast as estimated, and replies twice as long."""


def _cents_up(usd: float) -> float:
    return math.ceil(round(usd * 100, 6)) / 100


def estimated_seconds(
    options: Options, plan: Plan, job: WorkloadEstimate, measured: Sequence[Measurement] = ()
) -> float:
    """How long the plan's hosts would take, boot included."""
    serving = plan.serving
    # Rows that are too long fail one by one. They must not leave the batch with no estimate.
    read = min(job.input_tokens, serving.context)
    written = min(job.output_tokens, serving.context - read)
    fitting = WorkloadEstimate(
        job.requests, read, written, shared_tokens=min(job.shared_tokens, int(read))
    )
    same = replace(ranking.held_to(plan, options), hosts=plan.aws.first_hosts)
    if not (ranked := ranking.rank(same, snapshot(), None, lambda _: fitting, measured)).options:
        raise ranking.nothing_fits(ranked)
    host = ranked.options[0]
    seconds = host.forecast.hours.value * 3600 if host.forecast else 0
    if job.concurrency:  # too few requests at once leave the hosts partly idle
        alone = read / host.rates.prompts.value + written / host.rates.alone.value
        seconds = max(seconds, host.ready_seconds.value + job.requests * alone / job.concurrency)
    return seconds


def cap_for(plan: Plan, seconds: float) -> float:
    """For work that is estimated to take this long, at the prices by which the guard counts."""
    limits, hours = plan.aws.limits, (MARGIN * seconds + plan.aws.boot_timeout_seconds) / 3600
    return _cents_up(hours * limits.usd_per_hour * limits.markup)


def cap_for_rest(plan: Plan, row_seconds: float, done: int, left: int, spent: float) -> float:
    """For a job that is resumed. One that has been slower than estimated gets twice what the rest
    would cost at its own pace. A few rows say little about that pace, so this at most doubles
    what the job has cost."""
    at_its_pace = spent * min(2 * left / max(done, 1), 1) * plan.aws.limits.markup
    return max(cap_for(plan, left * row_seconds / plan.aws.first_hosts), _cents_up(at_its_pace))
