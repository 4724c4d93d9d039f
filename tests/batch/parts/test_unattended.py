"""--chunk in detached jobs and nightly runs, against the emulator."""

import io
import json
import random
import signal
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.rig.jobs import SUBMIT, read
from tests.rig.lake import IN, OUT
from tests.rig.reader import paragraphs, vector

pytestmark = pytest.mark.slow
SCHEMA = json.dumps({"properties": {"price": {"type": "integer"}}, "required": ["price"]})


def text_of(seed, length=12):
    return "\n\n".join(paragraphs(random.Random(seed), length))


def write(*texts):
    Path("in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


@pytest.fixture
def crew(crew, reader, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    crew.port, reader.window = reader.server_port, 8192
    return crew


def test_a_job_settles_on_its_hosts_and_keeps_its_parts_through_a_notice(cli, crew, reader):
    write(
        f"<price>=1; {text_of(1, 60)} Now <price>=2;", "<price>=3;", f"{text_of(2)} Bad <price>=4;"
    )
    words = ("batch", "in.jsonl", *SUBMIT[2:], "--schema", SCHEMA, "--chunk", 200, "-o", "out.csv")
    words += ("--skip-check", "weights")
    cli(*words, "--job-name", "j")
    first, stopped = crew.worker(), threading.Event()

    def refuses(text):
        if len(reader.bodies) > 8 and not stopped.is_set():
            first.send_signal(signal.SIGUSR1)
            stopped.wait(60)
        return "Bad" in text

    reader.refuses = refuses
    assert first.wait(60) == 0
    stopped.set()
    assert crew.worker().wait(120) == 0
    cli("results", "j", code=3)
    assert [(row["price"], row["parts"] == "1") for row in read()] == [
        ("2", False),
        ("3", True),
        ("", False),
    ]
    sent = reader.texts
    assert len(sent) <= len(set(sent)) + 6  # only those in flight were sent twice

    reader.refuses = lambda text: False
    cli(*words, "--job-name", "again", "--retry-failed")
    assert crew.worker("again").wait(120) == 0
    cli("results", "again")
    assert [row["price"] for row in read()] == ["2", "3", "4"]
    assert ["Bad" in text for text in reader.texts] == [True]


def chunks_in(lake):
    tables = (pq.read_table(io.BytesIO(lake[key])) for key in lake.keys("out/"))
    rows = [row for table in tables for row in table.to_pylist()]
    assert all(row["embedding"] == vector(row["chunk"]) and "text" not in row for row in rows)
    return [row["chunk"] for row in rows]


def test_a_jobs_hosts_write_the_chunks(cli, crew, reader, lake):
    lake.day(1, [text_of(1), "Short."], id=[1, 2])
    words = ("--embed", "{{ text }}", "--chunk", 200, "--model", "qwen3-embedding-0.6b")
    cli(
        "batch",
        IN,
        "-o",
        OUT,
        *words,
        "--detach",
        "--yes",
        "--job-name",
        "j",
        "--skip-check",
        "weights",
    )
    assert crew.worker().wait(120) == 0
    assert sorted(chunks_in(lake)) == sorted(reader.texts)
    assert len(chunks_in(lake)) > 4


def test_nights_send_only_changed_chunks_and_erase_those_that_left(batch, reader, lake):
    def night(part=""):
        lake.new_machine()
        words = ("--embed", "{{ text }}", "--chunk", 100)
        batch.run(*words, prompt=None, source=IN + part, output=OUT)
        return reader.texts

    shared, gone = text_of(1), text_of(2)
    lake.day(1, [shared, gone])
    lake.day(2, [shared, text_of(3)])
    night()
    before = chunks_in(lake)
    secret = json.dumps(vector(next(chunk for chunk in before if chunk in gone))).encode()
    assert secret in lake.beside_the_output()
    assert night() == []
    lake.day(1, ["Only this."])
    assert night() == ["Only this."]
    assert secret not in lake.beside_the_output()
    lake.day(2, [shared.replace(".", ". One more.", 1), text_of(3)])
    assert 1 <= len(night("day=2/")) <= 3
    assert set(chunks_in(lake)) > {chunk for chunk in before if chunk in text_of(3)}
    assert {run["chunk"]["tokens"] for run in lake.manifest["runs"].values()} == {"counted"}
