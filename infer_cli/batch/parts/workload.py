"""Count the requests that a batch of long rows has left, for its quote."""

from collections.abc import Iterator

from infer_cli.batch.journal.store import Journal
from infer_cli.batch.parts.document import count_parts
from infer_cli.batch.parts.stage import Replay
from infer_cli.batch.protocol.request import Task, labels_of, schema_of, split_of
from infer_cli.batch.tokens import estimate
from infer_cli.http.replies import EMBEDDINGS

_PARTS_FOR_ONE_MORE = 8
"""Assumed: so many parts' answers take one more request, to combine or to settle them."""


def _more_requests(task: Task) -> int:
    if task.request.route == EMBEDDINGS:
        return 0
    schema = None if labels_of(task.request.body) else schema_of(task.request.body)
    half_the_fields, parts = (
        len((schema or {}).get("properties", ())) // 2,
        count_parts(task.request),
    )
    # Half of a list's borders are read again, and a label's evidence is looked for.
    again = parts // 2 if "'array'" in repr(schema) else 4 * bool(labels_of(task.request.body))
    return max(half_the_fields, 1) + parts // _PARTS_FOR_ONE_MORE + again


def _sizes(journal: Journal, retry_failed: bool) -> Iterator[int]:
    for number, tokens in journal.select(
        "SELECT number, tokens FROM {unfinished}", retry=retry_failed
    ):
        if not split_of((task := Task(number, journal.request(number))).request.body):
            yield tokens
        elif sizes := [estimate(one)[0] for one in Replay(task, journal.parts).missing.values()]:
            yield from sizes
            yield from [sum(sizes) // len(sizes)] * _more_requests(task)
        else:
            yield 0  # every reply is kept, and the row is still to be joined


def count_unfinished(journal: Journal, retry_failed: bool) -> tuple[int, float, int]:
    """Give what `Journal.count_unfinished` does, for requests and not for rows."""
    count = total = longest = 0
    for tokens in _sizes(journal, retry_failed):
        count, total, longest = count + 1, total + tokens, max(longest, tokens)
    return count, total / max(count, 1), longest
