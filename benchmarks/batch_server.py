"""Stand-in hosts that give every request the same reply, streamed or whole. Prints their ports.

usage: batch_server.py [TOKENS [SECONDS [HOSTS [SLOTS]]]]

A host runs SLOTS requests at once, each for SECONDS, and queues the rest.
"""

import asyncio
import json
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from subprocess import PIPE, Popen
from typing import Any

from infer_cli.process_settings import allow_connections, own_process


def _replies(tokens: int) -> dict[bool, bytes]:
    """By whether a stream is asked for."""
    usage = {"prompt_tokens": 30, "completion_tokens": tokens, "total_tokens": 30 + tokens}
    shared = {"id": "c1", "created": 1, "model": "m", "object": "chat.completion"}
    deltas = [{"role": "assistant"}, *[{"content": "card "}] * tokens]
    chunks: list[dict[str, Any]] = [
        *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": usage},
    ]
    events = [*(json.dumps(shared | chunk) for chunk in chunks), "[DONE]"]
    stream = "".join(f"{len(event) + 8:x}\r\ndata: {event}\n\n\r\n" for event in events)
    message = {"role": "assistant", "content": "card " * tokens}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    whole = json.dumps(shared | {"choices": [choice], "usage": usage})
    head = "HTTP/1.1 200 OK\r\nContent-Type: "
    chunked = "text/event-stream\r\nTransfer-Encoding: chunked"
    return {
        True: f"{head}{chunked}\r\n\r\n{stream}0\r\n\r\n".encode(),
        False: f"{head}application/json\r\nContent-Length: {len(whole)}\r\n\r\n{whole}".encode(),
    }


def _vectors(given: str | list[str]) -> bytes:
    texts = [given] if isinstance(given, str) else given
    data = [{"index": at, "embedding": [len(text), 1.0] * 32} for at, text in enumerate(texts)]
    whole = json.dumps({"data": data})
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(whole)}\r\n\r\n{whole}".encode()


class Host:
    def __init__(self, tokens: int, seconds: float, slots: int) -> None:
        self.replies, self._seconds, self._free = _replies(tokens), seconds, slots
        self._waiting: deque[tuple[asyncio.Transport, bytes]] = deque()

    def take(self, transport: asyncio.Transport, reply: bytes) -> None:
        if not self._seconds:
            transport.write(reply)
        elif self._free:
            self._free -= 1
            asyncio.get_running_loop().call_later(self._seconds, self._finish, transport, reply)
        else:
            self._waiting.append((transport, reply))

    def _finish(self, transport: asyncio.Transport, reply: bytes) -> None:
        transport.write(reply)
        self._free += 1
        if self._waiting:
            self.take(*self._waiting.popleft())


class Connection(asyncio.Protocol):
    def __init__(self, host: Host) -> None:
        self.host, self.held = host, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.held += data
        head, whole, body = self.held.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if whole and len(body) >= (int(length[1]) if length else 0):
            self.held, reply = b"", self.host.replies[b'"stream": true' in body]
            reply = _vectors(json.loads(body)["input"]) if b"/embeddings " in head else reply
            self.host.take(self.transport, reply) if length else self.transport.write(reply)


async def serve(tokens: str = "2", seconds: str = "0", hosts: str = "1", slots: str = "1") -> None:
    own_process()
    allow_connections(8192)
    ports = []
    for _ in range(int(hosts)):
        host = Host(int(tokens), float(seconds), int(slots))
        server = await asyncio.get_running_loop().create_server(
            partial(Connection, host), "127.0.0.1", 0, backlog=4096
        )
        ports.append(server.sockets[0].getsockname()[1])
    print(*ports, flush=True)
    await asyncio.Event().wait()


@contextmanager
def running(*settings: float) -> Iterator[list[str]]:
    """In a process of their own. Gives their base URLs."""
    with Popen([sys.executable, __file__, *map(str, settings)], stdout=PIPE, text=True) as server:
        try:
            assert server.stdout
            yield [f"http://127.0.0.1:{port}/v1" for port in server.stdout.readline().split()]
        finally:
            server.kill()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
