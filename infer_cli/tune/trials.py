"""Restart an engine with settings, and time a workload on it."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from infer_cli.bench.load import Load
from infer_cli.bench.prompts import RequestShape
from infer_cli.deployment.base import DidNotStart, Restartable
from infer_cli.engines.tuning import SLOTS, Settings, Started, Tuning
from infer_cli.errors import InferError
from infer_cli.http.client import Client
from infer_cli.reporting import Reporter
from infer_cli.tune.search import OutOfTime

REQUESTS_ALONE, REQUESTS_PER_SLOT = 4, 2


class Trials:
    def __init__(
        self, engine: Restartable, tuning: Tuning, context: int, reporter: Reporter
    ) -> None:
        self._engine, self._context, self._reporter = engine, context, reporter
        self.tuning, self.now = tuning, engine.started()
        self.seen = {tuning.spell(self.settings): self.now}
        self._first, self._restart_seconds = self.settings, 0.0
        self._disturbed = False
        """Whether a restart or a run was cut short."""

    @property
    def settings(self) -> Settings:
        """The settings that tuning has given the engine as it runs now."""
        return self.tuning.settings_of(self.now)

    def use(self, settings: Settings) -> Started:
        if self._disturbed or settings != self.settings:
            began, self._disturbed = time.monotonic(), True
            self.now = self._engine.restart(self.tuning.words(settings, self._context))
            self._restart_seconds = max(self._restart_seconds, time.monotonic() - began)
            self.seen[self.tuning.spell(settings)], self._disturbed = self.now, False
        return self.now

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._reporter.note("Going back to the settings that it had.")
            self.use(self._first)
            raise

    def _timed(self, shape: RequestShape, callers: int, until: float) -> float:
        count = max(REQUESTS_ALONE, REQUESTS_PER_SLOT * callers)
        self._disturbed = True
        with closing(Client(self._engine.endpoint())) as client:
            load = Load([client])
            if shape.shared_tokens:  # a long batch reads its instruction only once for each slot
                warm = RequestShape(shape.shared_tokens, 2, shape.shared_tokens)
                load.run(warm, callers, callers, until=until)
            samples, seconds = load.run(shape, count, callers, ragged=True, until=until)
        if len(samples) < count:
            raise OutOfTime
        self._disturbed = False
        if errors := [sample.error for sample in samples if sample.error_code is not None]:
            raise InferError(errors[0])
        return count / seconds * 60

    def speed(
        self, settings: Settings, shape: RequestShape, alone: bool, deadline: float = math.inf
    ) -> float | None:
        """Measure requests a minute. Time for the last restart is kept back from the deadline."""
        if time.monotonic() + 2 * self._restart_seconds >= deadline:
            raise OutOfTime
        name = self.tuning.spell(settings)
        try:
            started = self.use(settings)
        except DidNotStart as error:
            self._reporter.note(f"  {name}: {error.message}")
            return None
        slots = int(self.tuning.in_force(started.command, started.cores)[SLOTS])
        try:
            speed = self._timed(shape, 1 if alone else slots, deadline - self._restart_seconds)
        except InferError as error:
            self._reporter.note(f"  {name}: its requests fail. {error.message}")
            return None
        self._reporter.note(f"  {name}: {speed:,.1f} requests a minute")
        return speed
