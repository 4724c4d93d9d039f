"""Submit detached jobs, and run their workers as processes."""

import csv
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

from tests.rig.command import ROOT, STARTED
from tests.rig.serving import until

BUCKET = "infer-cli-123456789012-us-east-1"
SUBMIT = (
    "batch",
    "in.csv",
    "--prompt",
    "{{ text }}",
    "--model",
    "r1-distill-8b",
    "--host",
    "graviton",
    "--detach",
    "--yes",
)


def write(texts):
    Path("in.csv").write_text("text\n" + "".join(f"{text}\n" for text in texts))


def read(name="out.csv"):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def _part(*words, **variables):
    command = [sys.executable, ROOT / "benchmarks/job_parts.py", *map(str, words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    STARTED.append(process := subprocess.Popen(command, env=os.environ | variables, **pipes))
    return process


class Crew:
    """Real workers with the queue and role of a job's stack, and a stand-in engine."""

    def __init__(self, cloud):
        self.cloud, self.port = cloud, None

    def start_engine(self, seconds=0):
        self.port = int(_part("engine", seconds, 1000).stdout.readline())

    @property
    def queue(self):
        return until(lambda: self.cloud.formation.stacks[-1].values.get("Shards"))

    def worker(self, job="j", **variables):
        if not self.port:
            self.start_engine()
        role = until(lambda: self.cloud.formation.stacks[-1].values.get("HostRole"))
        key, variables["INFER_CLI_HOME"] = (
            self.cloud.key_for(role),
            tempfile.mkdtemp(dir=Path.cwd()),
        )
        return _part("worker", job, self.queue, self.port, AWS_ACCESS_KEY_ID=key, **variables)

    @property
    def requests(self):
        return json.load(urlopen(f"http://127.0.0.1:{self.port}/"))["requests"]


class Topic:
    """An SNS topic, with a queue that keeps what it is told."""

    def __init__(self, cloud):
        self.sqs, sns = cloud.aws.sqs, cloud.aws.sns
        self.arn = sns.create_topic(Name="jobs")["TopicArn"]
        self.queue = self.sqs.create_queue(QueueName="told")["QueueUrl"]
        sns.subscribe(TopicArn=self.arn, Protocol="sqs", Endpoint=cloud.aws.arn("sqs", "told"))

    def told(self):
        asked = {"QueueUrl": self.queue, "MaxNumberOfMessages": 10, "WaitTimeSeconds": 1}
        found = self.sqs.receive_message(**asked).get("Messages", ())
        return [json.loads(json.loads(message["Body"])["Message"]) for message in found]


SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'


def disturb_a_job(cli, cloud, crew, rows):
    """Run a job through kills, notices and duplicate messages. Gives the rows sent twice."""
    texts = [f"row {n}" for n in range(rows)]
    write(texts)
    fleet = ("--hosts", 8, "--host", "gpu", "--parallel", 6)
    cli(*SUBMIT, "--job-name", "j", *fleet, "--max-tokens", 20, "--skip-check", "weights")
    workers, chance = [crew.worker() for _ in range(8)], random.Random(7)
    for turn in range(10):
        until(lambda: crew.requests > 0.07 * rows * (turn + 1), 600)  # noqa: B023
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
    assert cloud.everything() == []
    return crew.requests - rows
