"""A night that adds 10,000 rows to a table in S3, of 100,000 rows and of a million.

usage: python benchmarks/nightly.py [--whole] [--shrink N]

Each night is the whole `infer-cli batch` command from a new home folder, against moto's S3 and an
instant server. Bytes are the bodies of S3's requests and replies. Linux only.

The table's past is copies of one day that was really run. With --whole, every day of it is run.
"""

import argparse
import io
import json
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

DAY_ROWS, DAYS, NIGHTS, TARGET = 10_000, (10, 100), 2, 1.5


def copy_first_day(s3: Any, table: str, days: int) -> None:
    """Give a table more days, each with the first one's input, output, journal and run."""
    made = json.load(s3.get_object(Bucket=table, Key="out.manifest.json")["Body"])
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket=table)["Contents"]]
    entry, (run,) = json.dumps(made["partitions"]["day=1/"]), made["runs"].values()
    for day in (f"day={number}/" for number in range(2, days + 1)):
        for key in (key for key in keys if "day=1/" in key):
            source = {"Bucket": table, "Key": key}
            s3.copy_object(Bucket=table, Key=key.replace("day=1/", day), CopySource=source)
        made["partitions"][day] = json.loads(entry.replace("day=1/", day)) | {"runs": [day]}
        made["runs"][day] = run
        made["files"].append(made["files"][0].replace("day=1/", day))
    s3.put_object(Bucket=table, Key="out.manifest.json", Body=json.dumps(made, indent=1))


def serve(pipe: Connection, rows: int) -> None:
    """Be S3. Fill tables as `pipe` asks, and answer with the traffic since it last asked.

    It has a process of its own, since a command inherits its parent's peak of memory.
    """
    import boto3
    import pyarrow as pa
    import pyarrow.parquet as pq
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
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
        table, copies = pipe.recv()
        if copies:
            copy_first_day(s3, table, copies)
            days[table] = copies
        elif table:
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
    parser.add_argument("--whole", action="store_true", help="run every day of the table's past")
    rows = DAY_ROWS // (asked := parser.parse_args()).shrink
    login = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
    os.environ.update(login, AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs, rows), daemon=True).start()
    os.environ["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL_S3"] = ours.recv()

    def ask(table: str | None, copies: int = 0) -> dict[str, int]:
        ours.send((table, copies))
        return dict(ours.recv())

    prompt, found = ("--prompt", "Name the topic: {{ text }}"), defaultdict(list)
    with batch_server.running() as (url,):
        for days in DAYS:
            for _ in range(days if asked.whole else 1):
                ask(f"days-{days}")
            run(f"days-{days}", url, *prompt)
            if not asked.whole:
                ask(f"days-{days}", copies=days)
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
