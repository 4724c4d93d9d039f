"""Report an attached batch's progress to its guard, and say if it will miss its deadline."""

import math
import time
from itertools import accumulate, islice

from infer_cli.batch.pipeline import Batch
from infer_cli.deployment.base import Deployment
from infer_cli.errors import InferError, flag
from infer_cli.planning.deadline import RowWeights
from infer_cli.planning.quote import Quote
from infer_cli.reporting import Reporter, moment
from infer_cli.runtime.deadline import Outlook, paced
from infer_cli.runtime.limits import Meter
from infer_cli.runtime.observed import REPORT_TAG, HostState, Report, SizeRange

_MOST_POINTS = 10_000


def row_weights(work: Batch, quote: Quote) -> RowWeights | None:
    """Weigh the rows that are left, if the batch has a deadline."""
    if not (quote.job and quote.job.deadline_seconds and quote.candidate):
        return None
    with work.peeking(quote.plan.serving.weights_id):
        mean = work.journal.count_unfinished(work.spec.retry_failed)[1]
    return RowWeights.estimated(mean, quote.job, quote.candidate.rates)


class DeadlineWatch:
    """Follows one run. The guard sizes only a fleet that was started for this deadline."""

    def __init__(self, work: Batch, quote: Quote, reporter: Reporter) -> None:
        self._work, self._quote, self._reporter = work, quote, reporter
        self._due = round(time.time() + ((quote.job and quote.job.deadline_seconds) or 0))
        self._own, self._told = Outlook(), Outlook()
        self._looked = self._first_look = self._usd = self._boot_hourly = 0.0
        self._was_refused = False
        self._rows, self._step, self._work_done = 0, 1, [0.0]
        self._requests_a_row = 1.0

    def weigh_rows(self) -> None:
        """Work out how much of the work is done after each number of rows, as they are sent."""
        work, retry = self._work, self._work.spec.retry_failed
        if weights := row_weights(work, self._quote):
            self._rows = work.journal.count_unfinished(retry)[0]
            if work.cutter and self._rows:
                self._requests_a_row = work.workload(work.journal.model).rows / self._rows
            self._step = self._rows // _MOST_POINTS + 1
            sums = accumulate(map(weights.of, work.journal.tokens_as_sent(retry)), initial=0.0)
            self._work_done = list(islice(sums, 0, None, self._step))

    def _report(self, now: float) -> Report | None:
        rates = self._quote.candidate and self._quote.candidate.rates
        if not (rates and rates.request_seconds):
            return None
        sent, done = self._work.tally.rows + self._work.tally.spared, self._work_done
        left = (done[-1] - done[min(sent // self._step, len(done) - 1)]) * self._requests_a_row
        pieces = math.ceil((self._rows - sent) * self._requests_a_row / rates.at_once)
        return Report(
            self._due, round(now), left, max(pieces, 0), rates.request_seconds.value, rates.at_once
        )

    def _send(self, deployment: Deployment, report: Report) -> None:
        from infer_cli.aws.deployment import remote_of

        remote = remote_of(deployment)
        group = {"ResourceType": "auto-scaling-group", "ResourceId": remote.names.group}
        tag = {**group, "Key": REPORT_TAG, "Value": report.text(), "PropagateAtLaunch": False}
        try:
            remote.account.call("autoscaling:CreateOrUpdateTags", Tags=[tag])
        except InferError as error:
            if not self._was_refused:
                self._reporter.note(f"Its size cannot follow the deadline for now. {error.message}")
            self._was_refused = True

    def _reprice(self, meter: Meter, now: float) -> None:
        """Keep the run's price at the mean of the sizes that it has had."""
        tally = self._work.tally
        self._usd += meter.usd_per_hour * (now - self._looked) / 3600
        if (price := tally.price) and now > self._first_look:
            usd = self._usd + self._boot_hourly * price.boot_seconds / 3600
            hours = (price.boot_seconds + now - self._first_look) / 3600
            tally.price = price._replace(usd_per_hour=round(usd / hours, 4))

    def _at_its_size(self, deployment: Deployment, meter: Meter, report: Report) -> Outlook:
        """Work out what the guard would, for a deployment that it does not resize."""
        count, candidate = deployment.endpoints()[1], self._quote.candidate
        hosts = [HostState(str(number), self._first_look, True, True) for number in range(count)]
        boot = round(candidate.ready_seconds.value) if candidate else 0
        unlimited = meter._replace(limits=meter.limits._replace(budget=None))
        sizes = SizeRange(meter.hosts, meter.hosts, boot)
        self._own = paced(self._own, report, sizes, unlimited, hosts, report.at)
        return self._own

    def look(self, deployment: Deployment, meter: Meter, is_own: bool) -> None:
        from infer_cli.aws.deployment import remote_of

        now, sizes = time.time(), self._quote.plan.aws.sizes
        if not self._first_look:
            self._looked = self._first_look = now
            self._boot_hourly = meter.usd_per_hour
        if (report := self._report(now)) is None:
            return
        if is_own and sizes:
            self._send(deployment, report)
            self._reprice(meter, now)
        self._looked, told = now, self._told
        outlook = Outlook.from_stored(meter.state.outlook)
        if is_guards := outlook.due == self._due and now - outlook.at < 300:
            if outlook.hosts != (told.hosts or self._quote.plan.aws.limits.hosts):
                self._reporter.note(f"At the measured rate, it goes on with {outlook.size}.")
        else:
            outlook = self._at_its_size(deployment, meter, report)
        if outlook.late and not told.late:
            flags = remote_of(deployment).account.flags
            said = outlook.warning(deployment.name if is_guards else None, flags)
            if not is_guards:
                said += f" {flag('deadline')} does not resize {deployment.name}."
            self._reporter.note(said)
        elif told.late and outlook.finish and not outlook.late:
            self._reporter.note(f"It is in time again, to end at about {moment(outlook.finish)}.")
        self._told = outlook
