"""How much of a batch --agree is likely to send to the large model, before any row is read."""

from typing import NamedTuple

from infer_cli.errors import flag
from infer_cli.reporting import dollars

FEWEST_CHECKED = 60
_FEWEST_MORE = 50


def first_examples(labels: int) -> int:
    return min(max(4 * labels, 60), 1000)


def is_too_small(requests: int, labels: int, target: float, has_learnt: bool = False) -> bool:
    """Say whether the least training and the least check would take half of the requests."""
    if target >= 1:
        return True
    check = max(3 / (1 - target), FEWEST_CHECKED)
    return requests < 2 * (check + (_FEWEST_MORE if has_learnt else first_examples(labels)))


def likely_share(requests: int, labels: int, target: float) -> float:
    """Assume a task that is somewhat harder than BANKING77: a fixed start, and then a share."""
    if is_too_small(requests, labels, target):
        return 1
    start = 3 * first_examples(labels) + 20 / (1 - target)
    return min(start / requests + 0.03 / (1 - target) ** 0.6, 1)


class Likely(NamedTuple):
    share: float
    usd: float
    usd_most: float
    """The estimate if every row goes to the large model."""

    def text(self) -> str:
        if self.share == 1:
            return f"With so few rows, {flag('agree')} is likely to ask the large model about all."
        return (
            f"With {flag('agree')}: likely {dollars(self.usd)}, for {self.share:.0%} of the rows "
            f"(assumed). If the task cannot be learnt, {dollars(self.usd_most)} for all.\n"
            "The cheap model reads them first, on this machine, and nothing bills meanwhile."
        )
