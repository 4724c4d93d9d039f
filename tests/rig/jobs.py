"""Submit detached jobs, and run their workers as processes."""

import csv
import json
import os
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
