"""Have llama.cpp read a batch's instruction once, and not once for each slot.

Asked for as many replies as it has slots, it reads the prompt in one slot and gives the others the
same cells of its cache. Each row then reuses whatever it shares with that prompt.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from threading import Thread

from infer_cli.batch.rows import Row
from infer_cli.http.client import EMBEDDINGS, Client, Endpoint, NoReply

# What makes a prompt. Anything else could only make the request fail or take longer.
_PROMPT = ("messages", "prompt", "tools", "tool_choice", "chat_template_kwargs")


def _prime(endpoint: Endpoint, row: Row, slots: int) -> None:
    body = {key: row.body[key] for key in _PROMPT if key in row.body}
    # The row itself will meet any failure again, and be the one to report it.
    with closing(Client(endpoint)) as client, suppress(NoReply):
        # The request needs every slot at once, and would wait for ever behind other callers.
        if not client.is_busy():
            client.complete(row.route, body | {"n": slots, "max_tokens": 1})


def prime(hosts: Sequence[Endpoint], slots: int, row: Row) -> None:
    if slots > 1 and row.route != EMBEDDINGS:
        threads = [Thread(target=_prime, args=(one, row, slots), daemon=True) for one in hosts]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
