import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from hypothesis import settings

from tests.rig import result_types
from tests.rig.aws import memo
from tests.rig.bedrock import Bedrock
from tests.rig.command import ROOT, STARTED, Running
from tests.rig.engines import files_in, link_into_cache
from tests.rig.hub import Hub
from tests.rig.jobs import Crew
from tests.rig.llm import Llm
from tests.rig.parts import CACHE, Parts
from tests.rig.serving import Text, until

NOWHERE = "http://127.0.0.1:9"

# Set at import, so that they hold before any fixture loads boto3 or the CDK.
for name in [
    name
    for name in os.environ
    if name.startswith(("AWS_", "OPENAI_", "INFER_CLI_", "HF_TOKEN"))
    or name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN")
]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL=NOWHERE,
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_MAX_ATTEMPTS="1",
    CDK_DISABLE_CLI_TELEMETRY="true",
    MOTO_EC2_LOAD_DEFAULT_AMIS="false",  # over a thousand, in each region of each test
    NODE_COMPILE_CACHE=str(CACHE / "node"),
    CDK_NOTICES="false",
    CDK_DISABLE_VERSION_CHECK="true",
    HF_ENDPOINT=NOWHERE,
    INFER_CLI_ADDRESS_URL=NOWHERE,
    INFER_CLI_OLLAMA_REGISTRY=NOWHERE,
    INFER_CLI_CONDA_CHANNEL=NOWHERE,
    INFER_CLI_PACKAGE_INDEX=NOWHERE,
    INFER_CLI_HOST_METADATA_URL=NOWHERE,
    INFER_CLI_LLAMA_SOURCES=f"git {NOWHERE} 0",
    # An engine's threads spin while they wait for each other, which takes ages on a busy machine.
    OMP_THREAD_LIMIT="1",
    PYTHONFAULTHANDLER="1",  # so that a command which hangs can be made to say where
    NO_PROXY=",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)
# Under nohup, the commands that we start would inherit deafness to the signals that we send.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

memo.remember()
result_types.check_as_they_are_made()
gc.set_threshold(50_000)  # or the collector keeps searching botocore's large models


def pytest_collection_finish():
    gc.freeze()  # the libraries that are now loaded have millions of objects


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("INFER_CLI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("INFER_CLI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    yield
    while STARTED:
        STARTED.pop().kill()


@pytest.fixture(scope="session")
def parts():
    return Parts()


@pytest.fixture
def cloud(monkeypatch):
    """The emulator, with no host behind its instances."""
    from tests.rig.aws.cloud import Cloud
    from tests.rig.host.hosts import CALLER

    with Cloud() as emulator, Text(f"{CALLER}\n") as lookup:
        monkeypatch.setenv("AWS_ENDPOINT_URL", emulator.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("INFER_CLI_ADDRESS_URL", lookup.url)
        emulator.address_lookup = lookup
        yield emulator
        for stack in (s for region in emulator.in_use() for s in region.formation.stacks):
            stack.aws.cancelled = True
            if stack.worker:
                stack.worker.join()
        assert emulator.denied == []


class Result(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, with no terminal, and check its exit code."""
    from infer_cli.cli.main import run

    def call(*words, code=0):
        capsys.readouterr()
        status = run([str(word) for word in words])
        result = Result(*capsys.readouterr())
        assert status == code, result.err
        return result

    return call


@pytest.fixture
def llm():
    with Llm() as server:
        yield server


@pytest.fixture
def bedrock(monkeypatch):
    """The stand-in for Bedrock, in the user's region. Pauses between tries are short."""
    from infer_cli.batch.send import bedrock as sending

    monkeypatch.setattr(sending, "QUEUE_PAUSES", (0.001,) * 6)
    with Bedrock() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_MANTLE", server.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", server.region)
        yield server


@pytest.fixture
def embedder_hub(parts, monkeypatch):
    with Hub(files_in(parts.embedder)) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture
def cdk(cloud, parts, tmp_path, monkeypatch):
    """The real command, with the project's own cdk.json."""
    monkeypatch.setenv("CDK_HOME", str(tmp_path / "cdk-home"))

    def start(*words):
        # The CDK's own check of the templates takes more than half of the app's time.
        validates = words[0] == "ls" or "--strict" in words
        monkeypatch.setenv("CDK_VALIDATION", str(validates).lower())
        output = ("--output", tmp_path / "cdk.out")
        return Running(*words, *output, "--no-ci", program=parts.cdk, cwd=ROOT)

    return start


@pytest.fixture
def hub(monkeypatch):
    """A hub of tiny files, a one-row in.csv, and short polls of the emulator."""
    from infer_cli.aws import boot, launch, staging, teardown

    for module in (boot, launch, staging, teardown):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.05)
    Path("in.csv").write_text("text\nhello\n")
    with Hub({"m-Q4_0.gguf": b"GGUF", "config.json": b"{}", "m.safetensors": b"weights"}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("INFER_CLI_OLLAMA_REGISTRY", server.url)
        yield server


@pytest.fixture
def up(cli, cloud):
    def start(*words):
        before = len(cloud.running())
        run = cli("up", "--yes", "--no-wait", "--json", *words)
        until(lambda: len(cloud.running()) > before)
        return run

    return start


@pytest.fixture
def crew(cloud, monkeypatch):
    from infer_cli.api.batch import jobs

    monkeypatch.setattr(jobs, "POLL_SECONDS", 0.2)
    return Crew(cloud)


@pytest.fixture
def engines(parts, tmp_path):
    """Lists this test's running engines. The cache holds the model and the prebuilt engine."""
    link_into_cache(tmp_path, parts.model.parent)
    link_into_cache(tmp_path, parts.prebuilt.parents[1])
    Path("in.csv").write_text("country\nFrance\nItaly\n")

    def running():
        listed = psutil.process_iter(["cmdline"])
        return [
            p for p in listed if any(f"{tmp_path}/home" in word for word in p.info["cmdline"] or ())
        ]

    yield running
    for process in running():
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def fast(engines, parts, tmp_path):
    link_into_cache(tmp_path, parts.engine.parent)


@pytest.fixture
def lake(cloud, monkeypatch):
    from tests.rig.lake import Lake

    return Lake(cloud, monkeypatch)
