"""Real worker processes on the emulator's S3 and SQS."""

import random
import signal

import pytest

from tests.rig.jobs import SUBMIT, read, write
from tests.rig.serving import until

pytestmark = pytest.mark.slow


def test_100000_rows_come_out_once_through_kills_notices_and_duplicates(cli, cloud, crew):
    texts = [f"row {n}" for n in range(100_000)]
    write(texts)
    cli(
        *SUBMIT,
        "--job-name",
        "j",
        "--hosts",
        8,
        "--host",
        "gpu",
        "--max-tokens",
        20,
        "--skip-check",
        "weights",
    )
    workers, chance = [crew.worker() for _ in range(8)], random.Random(7)
    for turn in range(10):
        until(lambda: crew.requests > 8000 * (turn + 1), 600)  # noqa: B023
        victim = workers.pop(0)
        victim.send_signal(signal.SIGUSR1 if turn % 2 else signal.SIGKILL)
        assert victim.wait(120) == (0 if turn % 2 else -9)
        workers.append(crew.worker())
        for shard in chance.sample(range(60), 5):
            cloud.aws.sqs.send_message(QueueUrl=crew.queue, MessageBody=str(shard))
        if turn == 5:  # as if every message had expired
            cloud.aws.sqs.purge_queue(QueueUrl=crew.queue)
    assert [worker.wait(900) for worker in workers] == [0] * 8
    assert cli("results", "j", "-o", "out.csv", "--json").json["succeeded"] == len(texts)
    assert [(row["text"], row["answer"]) for row in read()] == [(text, text) for text in texts]
    print(f"{crew.requests - len(texts)} rows were repeated")
    assert crew.requests < len(texts) * 1.02
    assert cloud.everything() == []


def test_a_row_that_kills_its_engine_or_its_host_fails_alone(cli, crew, monkeypatch):
    monkeypatch.setenv("LEASE_SECONDS", "3")
    texts = [f"row {n}" for n in range(40)]
    texts[2], texts[23] = "kill engine", "kill host"
    write(texts)
    cli(*SUBMIT, "--job-name", "j")
    crew.start_engine(seconds=0.2)
    deaths = next(n for n in range(12) if crew.worker().wait(120) == 0)
    assert 2 < deaths < 8
    assert cli("results", "j", "-o", "out.csv", "--json", code=3).json["failures"] == {
        "no_reply": 2
    }
    assert [row["text"] for row in read() if row["answer"] != row["text"]] == [
        "kill engine",
        "kill host",
    ]
