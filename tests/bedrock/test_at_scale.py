"""A long run through throttling, a quota's cuts, logins that expire, and kill -9."""

import csv
import random
from pathlib import Path

import pytest

from tests.rig.command import Running, infer
from tests.rig.serving import until

ROWS, MOST_IN_FLIGHT = 20_000, 256
FAULTS = {429: 0.02, 503: 0.01, "cut": 0.005, "default": 0.02, None: 0.945}


@pytest.mark.slow
def test_every_row_is_answered_once_and_the_dollars_match_the_meter(bedrock, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{bedrock.url}/login")
    Path("in.csv").write_text("text\n" + "".join(f"row {n:05}\n" for n in range(ROWS)))
    chance, expiries = random.Random(0), list(range(2500, ROWS, 2500))

    def fault(_):
        with bedrock.lock:
            if expiries and len(bedrock.bodies) >= expiries[0]:
                del expiries[0]
                bedrock.expire_logins()
            return chance.choices(list(FAULTS), list(FAULTS.values()))[0]

    bedrock.fault, bedrock.write = fault, lambda prompt: f"{prompt} {'word ' * 60}".strip()
    words = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", "--yes", "--json")
    words += ("--model", "gpt-oss-20b", "--endpoint", "bedrock")
    first = Running(*words)
    until(lambda: len(bedrock.bodies) > ROWS * 0.4 or first.process.poll() is not None, 600)
    first.process.kill()
    first.ends(-9)
    result = infer(*words).json

    with Path("out.csv").open(newline="") as file:
        rows = [(row["text"], row["answer"]) for row in csv.DictReader(file)]
    assert rows == [(text := f"row {n:05}", bedrock.write(text)) for n in range(ROWS)]
    assert result["sent"] + result["reused"] == ROWS
    assert min(result["reused"], *(bedrock.refusals[status] for status in (401, 429, 503))) > 0
    twice = bedrock.answered.total() - ROWS
    assert twice <= MOST_IN_FLIGHT
    assert max(bedrock.answered.values()) <= 2
    # A row in flight at the kill was answered unseen, or was waiting after a cut.
    unseen, a_row = bedrock.usd - result["usd_total"], bedrock.usd / ROWS
    assert 0.9 * twice * a_row - 1e-6 <= unseen <= (1.2 * twice + 10) * a_row
    print(f"{twice} twice; ${result['usd_total']} of ${bedrock.usd:.6f}; {bedrock.refusals}")
