"""A stand-in engine and a real worker, each as a process, for the benchmark and tests of jobs.

usage: job_parts.py engine SECONDS SLOTS     prints its port, then echoes each prompt
       job_parts.py worker JOB QUEUE PORT    works until the job is done, or SIGUSR1 gives notice

The engine dies for a moment of the prompt `kill engine`, and the worker for good of `kill host`.
"""

import asyncio
import json
import os
import re
import signal
import sys
import threading
import time
from typing import Any

LEASE_SECONDS = 10


class Engine:
    def __init__(self, seconds: float, slots: int) -> None:
        self.seconds, self.slots = seconds, asyncio.Semaphore(slots)
        self.writers: set[asyncio.StreamWriter] = set()
        self.requests, self.first, self.last = 0, 0.0, 0.0

    async def reply(self, body: bytes) -> dict[str, object]:
        if not body:
            return {"requests": self.requests, "first": self.first, "last": self.last}
        self.requests, self.first = self.requests + 1, self.first or time.monotonic()
        prompt = json.loads(body)["messages"][-1]["content"]
        if prompt == "kill engine":
            for writer in self.writers:
                writer.transport.abort()
        async with self.slots:
            await asyncio.sleep(self.seconds)
        self.last = time.monotonic()
        message = {"role": "assistant", "content": prompt}
        return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writers.add(writer)
        try:
            while True:
                length = re.search(
                    rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")
                )
                data = json.dumps(
                    await self.reply(await reader.readexactly(int(length[1]) if length else 0))
                )
                writer.write(
                    f"HTTP/1.1 200 OK\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
                )
        except (OSError, asyncio.IncompleteReadError):
            self.writers.discard(writer)
            writer.close()


async def engine(seconds: str, slots: str) -> None:
    server = await asyncio.start_server(Engine(float(seconds), int(slots)).serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def worker(job: str, queue: str, port: str) -> None:
    notice = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: notice.set())

    from infer_cli.aws.account import Account
    from infer_cli.aws.bucket import Bucket
    from infer_cli.http.client import Client
    from infer_cli.http.endpoint import Endpoint
    from infer_cli.http.replies import Json, Reply
    from infer_cli.jobs.delivery import deliver
    from infer_cli.jobs.folder import JobFolder
    from infer_cli.jobs.lease import Queue
    from infer_cli.jobs.worker import Pace, Worker
    from infer_cli.reporting import Reporter

    class Mortal(Client):
        def complete(self, route: str, body: Json, *rest: Any, **how: Any) -> Reply:
            if "messages" in body and body["messages"][-1]["content"] == "kill host":
                os.kill(os.getpid(), signal.SIGKILL)
            return super().complete(route, body, *rest, **how)

    account = Account(None, None)
    folder = JobFolder(Bucket(account), job)
    manifest = folder.manifest()
    assert manifest
    lease = int(os.environ.get("LEASE_SECONDS", LEASE_SECONDS))
    working = Worker(
        folder,
        manifest,
        Queue(account, queue, lease),
        Mortal(Endpoint(f"http://127.0.0.1:{port}/v1", "", "m")),
        concurrency=6,
        must_go=notice.is_set,
        reporter=Reporter(),
        pace=Pace(save=1, poll=2, grace=2),
        deliver=lambda: not manifest.delivers or deliver(folder, manifest, lease, Reporter()),
    )
    print("ready", flush=True)
    sys.stdin.readline()
    while working.run() == "spare":
        pass


if __name__ == "__main__":
    if sys.argv[1] == "engine":
        asyncio.run(engine(*sys.argv[2:]))
    else:
        worker(*sys.argv[2:])
