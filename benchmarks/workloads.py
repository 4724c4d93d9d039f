"""Requests made from the texts of a CSV file, and the two clients that send them."""

import csv
import json
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import httpx

INSTRUCTION = Path(__file__).with_name("instruction.txt").read_text(encoding="utf-8").rstrip()
DOCUMENTS, DOCUMENT_WORDS, OWN_WORDS = 50, 500, 150
MODEL = "m"
Body = dict[str, Any]


def _texts(source: Path) -> list[str]:
    with source.open(encoding="utf-8", newline="") as table:
        return [row["text"] for row in csv.DictReader(table)]


def _body(prompt: str, written: int) -> Body:
    """Every reply is held to the same length."""
    settings = {"model": MODEL, "temperature": 0, "max_tokens": written, "ignore_eos": True}
    return {"messages": [{"role": "user", "content": prompt}], **settings}


def _passages(source: Path, words: int) -> Iterator[str]:
    chance, known = random.Random(0), " ".join(_texts(source)).split()
    while True:
        yield " ".join(chance.choices(known, k=words))


def instruction(source: Path, rows: int) -> list[Body]:
    """About 316 shared and 18 own tokens in, and 32 out."""
    return [_body(f"{INSTRUCTION} {text}", 32) for text in _texts(source)[:rows]]


def unshared(source: Path, rows: int, words: int = OWN_WORDS, written: int = 100) -> list[Body]:
    """By default, about 200 tokens in."""
    return [_body(text, written) for text in islice(_passages(source, words), rows)]


def documents(source: Path, rows: int) -> list[Body]:
    """Short questions about long documents, shuffled."""
    texts, questions = list(islice(_passages(source, DOCUMENT_WORDS), DOCUMENTS)), _texts(source)
    bodies = [_body(f"{texts[n % DOCUMENTS]}\n\n{questions[n]}", 4) for n in range(rows)]
    random.Random(0).shuffle(bodies)
    return bodies


def write_requests(bodies: Iterable[Body], target: Path) -> Path:
    with target.open("w") as requests:
        for number, body in enumerate(bodies):
            line = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions"}
            print(json.dumps(line | {"body": body}), file=requests)
    return target


def batch(requests: Path, *flags: str) -> dict[str, Any]:
    """Run the command afresh. Replies are meant to run into their limit."""
    for old in requests.parent.glob("out.*"):
        old.unlink()
    command = [sys.executable, "-m", "infer_cli.cli", "batch", str(requests), "--json"]
    command += ["-o", str(requests.with_name("out.jsonl")), *flags]
    run = subprocess.run(command, capture_output=True, text=True)
    done: dict[str, Any] = json.loads(run.stdout or sys.exit(run.stderr))
    if set(done["failures"]) - {"cut_short"}:
        sys.exit(f"Rows failed: {done['failures']}")
    return done


def plain(bodies: list[Body], url: str, in_flight: int, key: str = "none") -> float:
    """The rows a second of a plain client, which sends them as they come and streams nothing."""
    waiting, trust = iter(bodies), httpx.create_ssl_context()

    def send() -> None:
        headers = {"Authorization": f"Bearer {key}"}
        with httpx.Client(headers=headers, timeout=3600, trust_env=False, verify=trust) as client:
            for body in waiting:
                client.post(f"{url}/chat/completions", json=body).raise_for_status().json()

    began = time.monotonic()
    with ThreadPoolExecutor(in_flight) as threads:
        for sender in [threads.submit(send) for _ in range(in_flight)]:
            sender.result()
    return len(bodies) / (time.monotonic() - began)
