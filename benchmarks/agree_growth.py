"""Run `batch --agree` on a made-up file, and on one ten times as long. Linux only.

    python benchmarks/agree_growth.py [ROWS]

The whole batch is real, from the CSV to the output. The large model is an instant server, and the
cheap model's engine is replaced by a function that makes vectors of 384 numbers.
"""

import asyncio
import json
import multiprocessing
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import numpy as np
from targets import Target, verdict

from infer_cli import Session
from infer_cli.batch.protocol.reply import Outcome
from infer_cli.batch.protocol.request import Task
from infer_cli.batch.send.runner import Finished
from infer_cli.http.replies import Reply

LABELS, WIDTH = 20, 384


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while line := await reader.readline():
        length = re.search(rb"(?i)length: (\d+)", line + await reader.readuntil(b"\r\n\r\n"))
        row = re.search(rb"order (\d+)", await reader.readexactly(int(length[1]) if length else 0))
        message = {"content": f"topic{int(row[1]) % LABELS if row else 0}"}
        body = json.dumps({"data": [], "choices": [{"message": message, "finish_reason": "stop"}]})
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())


class Embedder:
    embeds, model_id = True, "made-up"

    def read(
        self, _: object, tasks: Iterator[Task], count: int, keep: Callable[[Finished], None]
    ) -> None:
        chance = np.random.default_rng(0)
        while some := list(islice(tasks, 256)):
            vectors = chance.standard_normal((len(some), WIDTH), np.float32)
            vectors[np.arange(len(some)), [task.number % LABELS for task in some]] += 3.5
            replies = (Reply(200, {"data": [{"embedding": one}]}) for one in vectors.tolist())
            keep([(task.number, Outcome(r)) for task, r in zip(some, replies, strict=True)])


def measure(rows: int, url: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        with (source := Path(folder, "in.csv")).open("w") as file:
            file.write("text\n")
            file.writelines(f"Where is my order {n}?\n" for n in range(rows))
        with patch("infer_cli.api.batch.agree.LocalModel", lambda *_: Embedder()):
            result = Session().batch(
                str(source),
                output=f"{folder}/out.csv",
                prompt="{{ text }}",
                labels=[f"topic{n}" for n in range(LABELS)],
                agree=0.95,
                endpoint=url,
                model="m",
            )
    assert result.succeeded == rows
    seconds, mb = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{rows:,} rows: {result.sent / rows:.1%} asked, {seconds:.0f} CPU s, {mb:.0f} MB")
    sys.stdout.flush()
    return seconds, mb


def main(rows: int = 1_000_000) -> int:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(_answer, "127.0.0.1", 0))
    Thread(target=loop.run_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as one:
        small, large = one.map(measure, (rows // 10, rows), (url, url))
    return verdict(
        [
            Target("CPU time for ten times the rows", [large[0]], [small[0]], 11, at_most=True),
            Target("Memory in GB", [large[1]], [1000], 1, at_most=True),
        ]
    )


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
