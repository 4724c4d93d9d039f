"""Run inputs that could exhaust memory, time or disk, each at one size and at ten times that.

usage: python benchmarks/growth.py [--cap MB] [--shrink N] [CASE...]

Each run is the whole `infer-cli batch` command against an instant server. It is killed if it and
its children pass the cap on memory. Linux only. TMPDIR chooses the disk.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import batch_server
import psutil
from targets import Target, verdict

# Rows that ask the same are sent once, so the time goes to reading and writing.
_FEW_REQUESTS = ("--prompt", "Name the topic: {{ text }}", "--temperature", "0")


class Case(NamedTuple):
    write: Callable[[Path, int], None]
    """Writes the input of a given size. Other files may go beside it."""
    sizes: tuple[int, ...]
    """Each is ten times the one before."""
    unit: str
    source: str = "in.parquet"
    output: str = "out.parquet"
    flags: tuple[str, ...] = _FEW_REQUESTS
    exits: tuple[int, ...] = (0,)
    program: str = ""
    """Python that runs in place of the command. It gets the server's address and the size."""


class Usage(NamedTuple):
    cpu_seconds: float
    memory_mb: float
    temporary_mb: float
    exit: int


def _strings(path: Path, rows: int, categorical: bool = False) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = pa.array([f"customer {n:09} of the northern region" for n in range(rows)])
    table = pa.table(
        {"text": ["late"] * rows, "id": ids.dictionary_encode() if categorical else ids}
    )
    pq.write_table(table, path)


def _categorical(path: Path, rows: int) -> None:
    _strings(path, rows, categorical=True)


def _columns(path: Path, count: int) -> None:
    header = ",".join(["text", *(f"c{n}" for n in range(1, count))])
    row = ",".join(["late"] * count)
    path.write_text(f"{header}\n{row}\n{row}\n")


def _shared_text(path: Path, rows: int) -> None:
    """The file holds the text once, and does not say that the column is categorical."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    words = random.Random(0).choices(
        ["terms", "of", "sale", "apply", "to", "all", "goods"], k=43_000
    )
    terms = pa.DictionaryArray.from_arrays([0] * rows, [" ".join(words)])
    pq.write_table(pa.table({"text": ["late"] * rows, "terms": terms}), path, store_schema=False)


def _shapes(path: Path, count: int) -> None:
    """One page, which packs into 25 KB for each million shapes."""
    packer, thousand = zlib.compressobj(), b"0 0 1 1 re f\n" * 1000
    drawn = b"".join(packer.compress(thousand) for _ in range(count // 1000)) + packer.flush()
    objects = (
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R >>",
        b"<< /Filter /FlateDecode /Length %d >>\nstream\n%s\nendstream" % (len(drawn), drawn),
    )
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % each for each in enumerate(objects, 1))
    path.write_bytes(b"%PDF-1.4\n" + body + b"trailer\n<< /Root 1 0 R >>\n%%EOF")


def _prose(chance: random.Random, sentences: int) -> list[str]:
    words = ["terms", "of", "sale", "apply", "to", "all", "goods", "that", "we", "deliver"]
    return [f"The {' '.join(chance.choices(words, k=14))}." for _ in range(sentences)]


def _pages(path: Path, count: int) -> None:
    """Each page has 40 lines, or about 3,000 characters."""
    font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * page} 0 R" for page in range(count))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {count} >>",
    ]
    for page in range(count):
        lines = " ".join(f"({line}) '" for line in _prose(random.Random(page), 40))
        drawn = f"BT /F 10 Tf 14 TL 72 720 Td {lines} ET"
        about = f"/Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {font}"
        objects.append(f"<< {about} /Contents {4 + 2 * page} 0 R >>")
        objects.append(f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream")
    body = "".join(f"{at} 0 obj\n{one}\nendobj\n" for at, one in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF")


def _documents(path: Path, count: int) -> None:
    path.mkdir()
    for number in range(count):
        (path / f"{number}.txt").write_text(" ".join(_prose(random.Random(number), 20)))


def _short_rows(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("id,text\n")
        file.writelines(f"{n},Where is my order number {n % 1000}?\n" for n in range(rows))
    # The last is what the server answers.
    labels = [*(f"a_question_on_topic_{n}" for n in range(76)), "card card"]
    path.with_name("labels.txt").write_text("\n".join(labels))


def _same_rows(path: Path, _threads: int) -> None:
    _short_rows(path, 500)


_THREADS = """
import csv, sys
from concurrent.futures import ThreadPoolExecutor
from infer_cli import Session

url, threads, rows = sys.argv[1], int(sys.argv[2]), list(csv.DictReader(open("in.csv")))

def run(n):
    return Session().batch(rows, prompt=f"Question {n}: {{{{ text }}}}", endpoint=url, model="m")

with ThreadPoolExecutor(threads) as pool:
    sys.exit(any(result.succeeded != len(rows) for result in pool.map(run, range(threads))))
"""
_LABELS = (*_FEW_REQUESTS, "--labels", "labels.txt")
_CHUNKS = ("--embed", "{{ text }}", "--chunk", "256")

CASES = {
    "pages": Case(_pages, (100, 1000), "pages", "in.pdf", flags=_CHUNKS),
    "documents": Case(_documents, (1000, 10_000), "documents", "in", flags=_CHUNKS),
    # Exit 3 is the one failed row.
    "pdf": Case(_shapes, (6_000_000, 60_000_000), "shapes", "in.pdf", "out.csv", exits=(3,)),
    "labels": Case(_short_rows, (200_000, 2_000_000), "rows", "in.csv", "out.csv", _LABELS),
    "threads": Case(_same_rows, (2, 20), "prompts", "in.csv", program=_THREADS),
    "strings": Case(_strings, (100_000, 1_000_000), "rows"),
    "categorical": Case(_categorical, (100_000, 1_000_000), "rows"),
    # The last size is over the limit on columns, and is refused.
    "columns": Case(_columns, (800, 8_000, 80_000), "columns", "in.csv", exits=(0, 2)),
    "shared-text": Case(_shared_text, (4_096, 40_960), "rows"),
}


def _temporary_bytes(family: list[psutil.Process], folder: Path) -> int:
    """SQLite deletes its temporary files as it opens them, so open files are counted too."""
    sizes = {}
    open_files = (link for one in family for link in Path(f"/proc/{one.pid}/fd").glob("*"))
    with suppress(OSError):
        for path in (*folder.rglob("*"), *open_files):
            with suppress(OSError):
                if path.resolve().is_relative_to(folder):
                    sizes[path.stat().st_ino] = path.stat().st_size
    return sum(sizes.values())


def measure(case: Case, size: int, url: str, cap_mb: int) -> Usage:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (temporary := folder / "tmp").mkdir()
        # In a child: a process that this one starts inherits its peak of memory.
        writer = multiprocessing.Process(target=case.write, args=(folder / case.source, size))
        writer.start()
        writer.join()
        if writer.exitcode:
            sys.exit("The input could not be written.")
        command = [sys.executable, "-m", "infer_cli.cli", "batch", case.source, "-o", case.output]
        command += [*case.flags, "--endpoint", url, "--model", "m"]
        if case.program:
            command = [sys.executable, "-c", case.program, url, str(size)]
        settings = {"TMPDIR": str(temporary), "INFER_CLI_HOME": str(folder / "home")}
        quiet, memory, disk = subprocess.DEVNULL, 0, 0
        with psutil.Popen(
            command, cwd=folder, env=os.environ | settings, stdout=quiet, stderr=quiet
        ) as batch:
            while not (ended := os.wait4(batch.pid, os.WNOHANG))[0]:
                with suppress(psutil.Error):
                    family = [batch, *batch.children(recursive=True)]
                    memory = max(memory, sum(one.memory_info().rss for one in family))
                    disk = max(disk, _temporary_bytes(family, temporary))
                    if memory > cap_mb * 1e6:
                        for one in family:
                            one.kill()
                time.sleep(0.2)
    _, status, used = ended
    peak = max(memory, used.ru_maxrss * 1024)
    seconds = used.ru_utime + used.ru_stime
    return Usage(seconds, peak / 1e6, disk / 1e6, os.waitstatus_to_exitcode(status))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--cap", type=int, default=1500, metavar="MB")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide sizes by N")
    asked = parser.parse_args()
    if unknown := set(asked.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    targets, failed = [], False
    with batch_server.running() as (url,):
        for name in asked.cases or CASES:
            case, last = CASES[name], None
            for size in (max(size // asked.shrink, 1) for size in case.sizes):
                used, title = measure(case, size, url, asked.cap), f"{name}, {size:,} {case.unit}"
                print(
                    f"{title}: {used.cpu_seconds:.1f} s of CPU, {used.memory_mb:.0f} MB of memory, "
                    f"{used.temporary_mb:.0f} MB of temporary disk, exit {used.exit}",
                    flush=True,
                )
                failed |= used.exit not in case.exits
                if last:
                    targets += [
                        Target(f"{title}, CPU", [used.cpu_seconds], [last.cpu_seconds], 12, True),
                        Target(f"{title}, memory", [used.memory_mb], [last.memory_mb], 2, True),
                    ]
                last = used
    return verdict(targets) or int(failed)


if __name__ == "__main__":
    sys.exit(main())
