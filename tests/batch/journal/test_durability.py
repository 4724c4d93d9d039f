"""Kills, full disks and torn journals lose no row, and resend only what was in flight."""

import random
import resource
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from infer_cli.api.batch import endpoint
from infer_cli.batch.send import runner
from tests.rig.command import PROGRAM, Running
from tests.rig.llm import stream
from tests.rig.serving import until

ROWS = [f"row {n}" for n in range(300)]
FLYING = 6
FAULTS = [
    lambda web: web.send(503, "busy", Retry_After="0"),
    lambda web: web.send(429, {}, Retry_After="0.02"),
    lambda web: stream(web, "half", finish=None),
    lambda web: None,
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_random_kills_against_a_faulty_server(batch, llm, seed):
    chance, answered, lock = random.Random(seed), Counter(), threading.Lock()
    faults = {text: chance.sample(FAULTS, chance.choice([0] * 8 + [1, 2])) for text in ROWS}
    kills, runs = sorted(chance.sample(range(1, len(ROWS) + 1), 6)), []

    def reply(web, text):
        with lock:
            if faults[text]:
                faults[text].pop()(web)
                return
            answered[text] += 1
            stream(web, text)
            if len(answered) in kills:
                kills.remove(len(answered))
                runs[-1].process.kill()

    llm.reply = reply
    batch.write(*ROWS)
    while not runs or runs[-1].process.wait(120) == -9:
        runs.append(Running(*batch.words("--concurrency", FLYING)))
    runs[-1].ends(0)
    assert (kills, batch.column("answer")) == ([], ROWS)
    assert answered.total() - len(ROWS) <= FLYING * (len(runs) - 1)


LIMITED = f"""import os, resource, sys
resource.setrlimit({resource.RLIMIT_FSIZE}, (int(sys.argv[1]),) * 2)
os.execv(sys.argv[2], sys.argv[2:])"""


def with_room_for(size, words):
    """No file can grow past `size`, as if the disk were full."""
    return Running(*words, program=(sys.executable, "-c", LIMITED, str(size), PROGRAM))


@pytest.mark.slow
def test_a_disk_that_fills_under_the_journal(batch, llm):
    batch.write(*ROWS)
    told = with_room_for(200_000, batch.words("--concurrency", FLYING)).ends(1).err
    assert "the same command resumes" in told
    assert 0 < len(llm.bodies) < len(ROWS)
    batch.run()
    assert batch.column("answer") == ROWS
    assert len(llm.bodies) <= len(ROWS) + FLYING


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
def test_a_disk_that_fills_under_the_output_keeps_the_old_one(batch, llm, output):
    Path("in.csv").write_text("text,notes\n" + f"a,{'x' * 30_000}\n" * 20)
    batch.run("--limit", "1", output=output)
    before = Path(output).read_bytes()
    assert "was not written" in with_room_for(400_000, batch.words(output=output)).ends(1).err
    assert Path(output).read_bytes() == before
    batch.run(output=output)
    assert (len(llm.bodies), list(Path().glob("*.tmp"))) == (20, [])


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_write_costs_only_that_write(batch, llm):
    hold = threading.Event()
    llm.reply = lambda web, text: stream(web, text) if text != ROWS[20] else hold.wait(60)
    batch.write(*ROWS[:30])
    first = Running(*batch.words("--concurrency", "1"))
    until(lambda: len(llm.bodies) == 21)
    first.process.kill()
    first.ends(-9)
    hold.set()
    log = Path("out.csv.journal-wal")
    log.write_bytes(log.read_bytes()[:-100])
    llm.bodies, llm.reply = [], stream
    batch.run()
    assert (sorted(llm.prompts), batch.column("answer")) == (sorted(ROWS[19:30]), ROWS[:30])


@pytest.mark.parametrize(
    ("tear", "most_lost"),
    [
        (lambda whole: whole[:-100], 15),
        (lambda whole: whole[:-4096], 15),
        (lambda whole: whole[:-8192] + bytes(4096) + whole[-4096:], 15),
        (lambda whole: whole + b"torn", 0),
        (lambda whole: whole[:50], 60),
    ],
)
def test_a_torn_journal_gives_up_what_is_whole(batch, llm, tear, most_lost):
    batch.write(*ROWS[:60])
    batch.run("--concurrency", "1")
    journal, llm.bodies = Path("out.csv.journal"), []
    journal.write_bytes(tear(journal.read_bytes()))
    assert "was damaged" in batch.run().err
    assert batch.column("answer") == ROWS[:60]
    assert len(llm.bodies) <= most_lost


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(batch, llm, monkeypatch, status):
    pauses, asked = [], ["Fri, 01 Jan 2100 00:00:00 GMT", "7"]
    monkeypatch.setattr(runner.Runner, "_pause", lambda self, seconds: pauses.append(seconds))
    llm.reply = lambda web, text: (
        web.send(status, {}, Retry_After=asked.pop()) if asked else stream(web, text)
    )
    batch.write("a")
    batch.run()
    assert pauses[0] == 7
    assert pauses[1] > 86400


def test_a_server_that_lists_models_and_answers_nothing_stops_the_run(batch, llm, monkeypatch):
    monkeypatch.setattr(endpoint, "URL_PATIENCE_SECONDS", 0.02)
    monkeypatch.setattr(runner, "SUSPECT_AFTER", 2)
    llm.reply = lambda web, text: web.send(500, {"error": "broken"})
    batch.write(*ROWS[:5])
    assert "stopped answering" in batch.run("--concurrency", "1", code=1).err
    assert [error[:4] for error in batch.column("error")] == ["http"] * 2 + ["not_"] * 3
    llm.reply = lambda web, text: web.send(500, {}) if "row" in text else stream(web, text)
    assert batch.run("--concurrency", "1", "--json", code=3).json["failures"] == {"http_500": 5}
