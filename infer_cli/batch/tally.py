"""What a run has done so far, and what that has cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from infer_cli.batch.protocol.reply import tokens_of
from infer_cli.batch.send.runner import Finished
from infer_cli.reporting import dollars, duration


class Price(NamedTuple):
    usd_per_hour: float | None
    boot_seconds: float = 0
    """The time that was billed before the first row, if the batch started the host."""
    metered: Callable[[], float] | None = None
    """Gives the dollars so far, where they are billed by the token."""


@dataclass
class Tally:
    """The counts of this run, without those of earlier runs."""

    sent: int = 0
    for_parts: int = 0
    """How far those requests outnumber the rows that they have finished."""
    failed: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    price: Price | None = None
    """None for a server that is not ours."""
    began: float | None = None
    """When the first row was sent, by the monotonic clock."""
    largest_round: tuple[int, float] = 0, 0
    """Its rows and seconds. A stage sends rows in several rounds."""
    spared: int = 0
    """The requests that a cheap label has made needless."""

    @property
    def rows(self) -> int:
        return self.sent - self.for_parts

    def add(self, finished: Finished) -> None:
        for _, outcome in finished:
            read, written = tokens_of(outcome.reply)
            self.sent += 1
            self.failed += bool(outcome.code)
            self.input_tokens += read
            self.output_tokens += written

    @property
    def output_tokens_per_second(self) -> float:
        return self.output_tokens / self.seconds if self.seconds else 0

    @property
    def usd(self) -> float | None:
        if self.price and self.price.metered:
            return self.price.metered()
        if self.price is None or self.price.usd_per_hour is None:
            return None
        return self.price.usd_per_hour * (self.price.boot_seconds + self.seconds) / 3600

    @property
    def usd_per_1000_rows(self) -> float | None:
        return self.usd / self.rows * 1000 if self.usd is not None and self.rows else None

    def effort(self) -> dict[str, float | None]:
        return {
            "sent": self.rows,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "seconds": round(self.seconds, 1),
            "usd": None if self.usd is None else round(self.usd, 6),
        }

    def describe(self, total: int, unit: str = "rows") -> str:
        parts = [f"{self.sent:,} of {total:,} {unit}"]
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        if self.sent and self.seconds:
            # Embeddings read tokens and write none.
            tokens = self.output_tokens or self.input_tokens
            parts.append(f"{tokens / self.seconds:.1f} tokens/s")
        if 0 < self.sent < total:
            parts.append(f"{duration(self.seconds / self.sent * (total - self.sent))} left")
        if self.usd:
            parts.append(f"{dollars(self.usd)} so far")
        return ", ".join(parts)
