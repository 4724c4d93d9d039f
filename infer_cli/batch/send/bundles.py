"""Send many texts in one request for embeddings, and give each row its own part of the reply."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from infer_cli.batch.protocol.reply import Outcome, tokens_of, vector_items
from infer_cli.batch.protocol.request import Task, is_one_text
from infer_cli.http.replies import Reply

MOST_TEXTS, ENOUGH_CHARACTERS = 32, 32_000


def take(tasks: Iterator[Task]) -> list[Task]:
    """Take the rows of the next request. Only those of --embed go together."""
    taken, characters = [], 0
    for task in tasks:
        taken.append(task)
        if not is_one_text(task.request.body):
            break
        characters += len(task.request.body["input"])
        if len(taken) == MOST_TEXTS or characters >= ENOUGH_CHARACTERS:
            break
    return taken


def joined(tasks: list[Task]) -> Task:
    first, texts = tasks[0], [task.request.body["input"] for task in tasks]
    body = first.request.body | {"input": texts}
    return first._replace(request=first.request._replace(body=body))


def split(tasks: list[Task], outcome: Outcome) -> list[tuple[int, Outcome]] | None:
    """Give each row its vector, and tokens by its length. Return None if the order is unknown."""
    if outcome.code or not (reply := outcome.reply):
        return None
    items = vector_items(reply) or []
    if not all("index" in item for item in items[1:]):
        return None
    ends = list(accumulate(len(task.request.body["input"]) for task in tasks))
    marks = [0, *(tokens_of(reply)[0] * end // ends[-1] for end in ends)]
    found = []
    for at, (task, (start, end)) in enumerate(zip(tasks, pairwise(marks), strict=True)):
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), end - start)
        own = reply.body | {"data": [items[at] | {"index": 0}], "usage": usage}
        found.append((task.number, Outcome(Reply(200, own))))
    return found
