"""Whether the client keeps up with a fleet, against stand-in hosts.

usage: python benchmarks/client.py [--rounds N]

Linux only. Each run is a process of its own. It exits 1 if a target is missed.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import batch_server
import workloads
from targets import Target, in_turn, verdict

from infer_cli.batch.pipeline import prepared
from infer_cli.batch.send.routing import Pool
from infer_cli.batch.send.runner import in_flight_for
from infer_cli.batch.send.sender import Sender
from infer_cli.batch.spec import BatchSpec
from infer_cli.http.endpoint import Endpoint
from infer_cli.process_settings import own_process
from infer_cli.reporting import Reporter

TOKENS, IN_FLIGHT, ROWS = 200, 256, 20_000
HOSTS, SLOTS, SECONDS, WAVES = 16, 250, 5, 30
"""200 tokens in 5 seconds is about what a busy GPU gives each request."""


class Run(NamedTuple):
    rows_per_second: float
    cpu_seconds: float
    megabytes: float


def _bodies(rows: int) -> Iterator[workloads.Body]:
    for number in range(rows):
        yield {"model": "m", "messages": [{"role": "user", "content": f"Where is card {number}?"}]}


def _ours(urls: list[str], rows: int, in_flight: int) -> float:
    """With reading the input, the journal and writing the output. The rate is that of sending."""
    own_process()  # as the command does
    hosts = [Endpoint(url, "key", "m") for url in urls]
    with tempfile.TemporaryDirectory() as folder:
        requests = workloads.write_requests(_bodies(rows), Path(folder, "in.jsonl"))
        job = BatchSpec(input=str(requests), output=f"{folder}/out.jsonl")
        with (
            prepared(job, Reporter()) as batch,
            closing(Pool(hosts[0], lambda: (hosts, 1))) as pool,
        ):
            batch.unfinished_for("m")
            batch.run(Sender(pool), lambda: in_flight, lambda _: False, None, lambda _: None)
            if failures := batch.write():
                sys.exit(f"Rows failed: {dict(failures)}")
            return rows / batch.tally.seconds


def _plain(url: str) -> float:
    return workloads.plain(list(_bodies(ROWS)), url, IN_FLIGHT)


def _measured(work: Callable[[], float]) -> Run:
    rate = work()
    return Run(rate, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 977)


def _apart(work: Callable[[], float]) -> Run:
    with ProcessPoolExecutor(1) as process:
        return process.submit(_measured, work).result()


def targets(rounds: int) -> Iterator[Target]:
    with batch_server.running(TOKENS, 0.2, 1, IN_FLIGHT) as urls:
        sides = {
            "infer-cli": lambda: _apart(partial(_ours, urls, ROWS, IN_FLIGHT)).cpu_seconds,
            "httpx": lambda: _apart(partial(_plain, urls[0])).cpu_seconds,
        }
        found = in_turn(sides, rounds, f"CPU seconds for {ROWS * TOKENS:,} tokens")
    yield Target("CPU against httpx", found["infer-cli"], found["httpx"], 1.5, at_most=True)
    with batch_server.running(TOKENS, SECONDS, HOSTS, SLOTS) as urls:
        work = partial(_ours, urls, HOSTS * SLOTS * WAVES, HOSTS * in_flight_for(SLOTS))
        runs = [_apart(work) for _ in range(rounds)]
    rates, peaks = [run.rows_per_second for run in runs], [run.megabytes for run in runs]
    yield Target("against the hosts' rate", rates, [HOSTS * SLOTS / SECONDS] * rounds, 0.95)
    yield Target("megabytes", peaks, [1] * rounds, 500, at_most=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    sys.exit(verdict(targets(parser.parse_args().rounds)))
