"""What `bench` has measured, as the planner uses it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

NEAR = 0.1
"""A measured shape stands for a job's if their lengths are within this share."""


class Subject(NamedTuple):
    model: str
    engine: str
    quant: str
    instance_type: str
    """Or "local"."""


class Measurement(NamedTuple):
    """For one host. These fields are stored."""

    subject: Subject
    parallel: int
    concurrency: int
    input_tokens: int
    output_tokens: int
    requests_per_minute: float
    prompt_tokens_per_second: float | None
    generation_tokens_per_second: float | None
    timestamp: int


class MeasuredRates(NamedTuple):
    alone: float | None = None
    prompts: float | None = None
    full_load: float | None = None
    requests_per_minute: float | None = None


def _newest(
    runs: Sequence[Measurement], value: Callable[[Measurement], float | None]
) -> float | None:
    return next(filter(None, map(value, sorted(runs, key=lambda run: -run.timestamp))), None)


def known(
    runs: Sequence[Measurement], subject: Subject, at_once: int, job: tuple[float, float] | None
) -> MeasuredRates:
    """Find the newest measured rates. `job` has a request's input and output tokens."""
    runs = [run for run in runs if run.subject == subject]
    single = [run for run in runs if run.concurrency == 1]
    loaded = [run for run in runs if min(run.concurrency, run.parallel) == at_once]
    prompts = _newest(single, lambda run: run.prompt_tokens_per_second)

    def generating(run: Measurement) -> float | None:
        """Work out a run's writing rate, unless reading its prompts took most of its time."""
        seconds = 60 / run.requests_per_minute
        reading = run.input_tokens / prompts if prompts else 0
        usable = reading < 0.8 * seconds if prompts else run.output_tokens >= run.input_tokens
        return run.output_tokens / (seconds - reading) if usable else None

    def like_the_job(run: Measurement) -> float | None:
        pairs = zip(job or (), (run.input_tokens, run.output_tokens), strict=False)
        near = job and all(abs(wanted - had) <= NEAR * wanted for wanted, had in pairs)
        return run.requests_per_minute if near else None

    alone = _newest(single, lambda run: run.generation_tokens_per_second)
    return MeasuredRates(alone, prompts, _newest(loaded, generating), _newest(loaded, like_the_job))
