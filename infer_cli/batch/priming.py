"""Have an engine read a batch's instruction once, and not once for each slot.

This is for engines whose slots can share a prompt. Asked for as many replies as it has slots, such
an engine reads the prompt in one slot and shares that part of its cache with the others. Each row
then reuses whatever it has in common with that prompt.
"""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from threading import Thread

from infer_cli.batch.request import Request
from infer_cli.http.client import EMBEDDINGS, Client, Endpoint, NoReply

# What makes a prompt. Anything else could only make the request fail or take longer.
_PROMPT = ("messages", "prompt", "tools", "tool_choice", "chat_template_kwargs")


def _prime(client: Client, request: Request, slots: int) -> None:
    body = {key: request.body[key] for key in _PROMPT if key in request.body}
    # The row itself will meet any failure again, and be the one to report it.
    with suppress(NoReply):
        # The request needs every slot at once, and would wait for ever behind other callers.
        if not client.is_busy():
            client.complete(request.route, body | {"n": slots, "max_tokens": 1})


def prime(hosts: Sequence[Endpoint], slots: int, request: Request) -> None:
    if slots <= 1 or request.route == EMBEDDINGS:
        return
    with ExitStack() as held:  # if the wait is interrupted, closing the clients ends the threads
        clients = [held.enter_context(closing(Client(host))) for host in hosts]
        threads = [Thread(target=_prime, args=(c, request, slots), daemon=True) for c in clients]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
