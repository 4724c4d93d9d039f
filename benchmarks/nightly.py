"""A night that adds 10,000 rows to a table in S3, of 100,000 rows and of a million.

usage: python benchmarks/nightly.py [--shrink N]

Each night is the whole `infer-cli batch` command from a new home folder, against moto's S3 and an
instant server. Bytes are the bodies of S3's requests and replies. Linux only.
"""

import argparse
import io
import logging
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import Any

import batch_server
from targets import Target, spread, verdict

DAY_ROWS, DAYS, NIGHTS, TARGET = 10_000, (10, 100), 3, 1.5


def serve(pipe: Connection, rows: int) -> None:
    """Be S3. Add a day to each table that `pipe` names, and answer with the traffic since the last.

    It has a process of its own, since a command inherits its parent's peak of memory.
    """
    import boto3
    import pyarrow as pa
    import pyarrow.parquet as pq
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, traffic = DomainDispatcherApplication(create_backend_app), Counter[str]()

    def counted(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        body = b"".join(moto(request, respond))
        traffic.update(requests=1, bytes=len(body) + int(request.get("CONTENT_LENGTH") or 0))
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    pipe.send(url := f"http://127.0.0.1:{server.port}")
    s3, days, chance = boto3.client("s3", endpoint_url=url), Counter[str](), random.Random(0)
    while True:
        if table := pipe.recv():
            s3.create_bucket(Bucket=table)
            days[table] += 1
            texts = [f"Where is my order {chance.getrandbits(64):x}?" for _ in range(rows)]
            pq.write_table(pa.table({"text": texts}), file := io.BytesIO())
            key = f"in/day={days[table]}/rows.parquet"
            s3.put_object(Bucket=table, Key=key, Body=file.getvalue())
        pipe.send(dict(traffic))
        traffic.clear()


def run(table: str, url: str, *more: str) -> dict[str, float]:
    command = [sys.executable, "-m", "infer_cli.cli", "batch", f"s3://{table}/in/"]
    command += ["-o", f"s3://{table}/out/", "--endpoint", url, "--model", "m", *more]
    with tempfile.TemporaryDirectory() as home:
        began, variables = time.monotonic(), os.environ | {"INFER_CLI_HOME": home}
        with subprocess.Popen(command, env=variables, stdout=sys.stderr) as batch:
            _, status, used = os.wait4(batch.pid, 0)
    if status:
        sys.exit("The batch failed.")
    return {
        "seconds": time.monotonic() - began,
        "CPU seconds": used.ru_utime + used.ru_stime,
        "MB of memory": used.ru_maxrss / 1e3,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide rows by N")
    rows = DAY_ROWS // parser.parse_args().shrink
    login = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
    os.environ.update(login, AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs, rows), daemon=True).start()
    os.environ["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL_S3"] = ours.recv()

    def ask(table: str | None) -> dict[str, int]:
        ours.send(table)
        return dict(ours.recv())

    prompt, found = ("--prompt", "Name the topic: {{ text }}"), defaultdict(list)
    with batch_server.running() as (url,):
        for days in DAYS:
            for _ in range(days):
                ask(f"days-{days}")
            run(f"days-{days}", url, *prompt)
        for night in range(NIGHTS):
            for days in reversed(DAYS) if night % 2 else DAYS:
                ask(table := f"days-{days}")
                used, moved = run(table, url, *prompt), ask(None)
                used |= {"MB moved": moved["bytes"] / 1e6, "S3 requests": moved["requests"]}
                for name, value in used.items():
                    found[name, days].append(value)
    for (name, days), values in found.items():
        print(f"{days * rows:,} rows, {name}: {spread(values)}")
    small, large = DAYS
    names = ("seconds", "CPU seconds", "MB of memory", "MB moved")
    return verdict(Target(n, found[n, large], found[n, small], TARGET, True) for n in names)


if __name__ == "__main__":
    sys.exit(main())
