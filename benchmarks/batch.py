"""Time the whole `infer-cli batch` command, held to one core, against an instant server.

usage: python benchmarks/batch.py [--input csv|jsonl|json|xlsx] [--output csv|jsonl|xlsx] ROWS...

Linux only. The files go in a temporary folder, so TMPDIR chooses the disk.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import batch_server


def write_input(path: Path, count: int) -> None:
    rows = ([f"{n:07}", f"I ordered card {n} a week ago. When will it come?"] for n in range(count))
    if path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        sheet.append(["id", "text"])
        for row in rows:
            sheet.append(row)
        book.save(path)
        return
    if path.suffix == ".parquet":
        # In a child: a process that this one starts inherits its peak of memory.
        write_input(table := path.with_suffix(".csv"), count)
        program = "import sys, pyarrow.csv as c, pyarrow.parquet as p; "
        program += "p.write_table(c.read_csv(sys.argv[1]), sys.argv[2])"
        subprocess.run([sys.executable, "-c", program, table, path], check=True)
        return
    records = (json.dumps({"id": number, "text": text}) for number, text in rows)
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            file.write("id,text\r\n")
            csv.writer(file).writerows(rows)
        elif path.suffix == ".jsonl":
            file.writelines(f"{record}\n" for record in records)
        else:
            file.writelines(f"{',' if n else '['}{record}" for n, record in enumerate(records))
            file.write("]")


def measure(source: Path, output: Path, count: int, url: str) -> str:
    command = [
        *(sys.executable, "-m", "infer_cli.cli", "batch", str(source), "-o", str(output)),
        *("--prompt", "Name the topic: {{ text }}", "--json"),
        *("--endpoint", url, "--model", "m"),
    ]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as batch:
        os.sched_setaffinity(batch.pid, {max(os.sched_getaffinity(0))})
        usage = os.wait4(batch.pid, 0)[2]
        wall, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
        assert batch.stdout and json.load(batch.stdout)["succeeded"] == count
    return (
        f"{count:,} rows, {source.suffix} to {output.suffix}: {wall:.1f} s ({count / wall:,.0f} "
        f"rows/s), {cpu:.1f} s of CPU ({count / cpu:,.0f} rows/s), {usage.ru_maxrss / 977:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument(
        "--input", choices=["csv", "jsonl", "json", "xlsx", "parquet"], default="csv"
    )
    parser.add_argument("--output", choices=["csv", "jsonl", "xlsx", "parquet"], default="csv")
    asked = parser.parse_args()
    with batch_server.running() as (url,):
        for count in asked.rows:
            with tempfile.TemporaryDirectory() as folder:
                write_input(source := Path(folder, f"in.{asked.input}"), count)
                print(measure(source, Path(folder, f"out.{asked.output}"), count, url), flush=True)


if __name__ == "__main__":
    main()
