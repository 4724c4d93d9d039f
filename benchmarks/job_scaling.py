"""Rows a second from 8 workers against 8 times one, with fixed-delay engines and moto's S3 and SQS.

Each run is timed from its first request to its last reply, so the ragged end counts.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

from moto.server import ThreadedMotoServer

from infer_cli.aws.account import Account
from infer_cli.aws.bucket import Bucket
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.spec import BatchSpec
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import JobFolder
from infer_cli.jobs.shards import Sizing
from infer_cli.reporting import Reporter

PARTS = [sys.executable, str(Path(__file__).with_name("job_parts.py"))]
SECONDS, SLOTS, ROWS_EACH, TARGET = 0.5, 4, 480, 0.9


def started(held: ExitStack, *words: object) -> tuple["subprocess.Popen[str]", str]:
    command = [*PARTS, *map(str, words)]
    process = held.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )
    held.callback(process.kill)
    assert process.stdout
    return process, process.stdout.readline().strip()


def rows_a_second(account: Account, workers: int) -> float:
    name, rows = f"on-{workers}", ROWS_EACH * workers
    queue = account.call("sqs:CreateQueue", QueueName=name)["QueueUrl"]
    with ExitStack() as held:
        source = Path(held.enter_context(tempfile.TemporaryDirectory()), "in.csv")
        source.write_text("text\n" + "".join(f"row {n}\n" for n in range(rows)))
        job = BatchSpec(
            input=str(source), output=str(source.with_name("out.csv")), prompt="{{ text }}"
        )
        with prepared(job, Reporter()) as work:
            sizing = Sizing(SECONDS / SLOTS, workers, SLOTS)
            transfer.upload(work, JobFolder(Bucket(account), name), sizing, "m", None, {})
        ports = [started(held, "engine", SECONDS, SLOTS)[1] for _ in range(workers)]
        running = [started(held, "worker", name, queue, port)[0] for port in ports]
        for process in running:
            assert process.stdin
            process.stdin.close()
        assert not any([process.wait() for process in running])  # noqa: C419 - waits for all
        seen = [json.load(urlopen(f"http://127.0.0.1:{port}/")) for port in ports]
    assert sum(engine["requests"] for engine in seen) == rows
    return rows / float(max(engine["last"] for engine in seen) - min(e["first"] for e in seen))


def main() -> int:
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    os.environ.pop("AWS_PROFILE", None)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    account = Account(None, None)
    Bucket(account).ensure()
    one, eight = (rows_a_second(account, workers) for workers in (1, 8))
    share = eight / (8 * one)
    print(f"1 worker: {one:.2f} rows/s. 8: {eight:.2f}, or {share:.0%} of 8 times one.")
    return int(share < TARGET)


if __name__ == "__main__":
    sys.exit(main())
