"""A release's local deployment, with real llama.cpp, and what its `bench` and `tune` saved."""

import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.release.scenes import batch_deployment_name
from tests.release.stored import cases, each_case, each_release, files, same_fields, unpack
from tests.rig.command import STARTED
from tests.rig.serving import until

BATCH = ("batch", "in.csv", "-o", "out.csv", "--prompt", "What is the capital of {{ country }}?")
SHORT = ("--max-tokens", 24, "--temperature", 0)


@pytest.fixture
def start(cli, parts, release):
    """Run the command line in the release's record, and store the record as the release did."""

    def run(name):
        folder = Path(os.environ["INFER_CLI_HOME"], "local", name)
        folder.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        text = files(release, "local", "deployment")["record.json"].decode()
        places = {"ENGINE": parts.prebuilt, "MODEL": parts.model, "FOLDER": folder, "PORT": port}
        for mark, place in places.items():
            text = text.replace(f"@{mark}@", str(place))
        record = json.loads(text)
        (folder / "key").write_text("a-key-for-this-test\n")
        with (folder / "engine.log").open("wb") as log:
            process = subprocess.Popen(
                record["engine_command"], stdout=log, stderr=log, start_new_session=True
            )
        STARTED.append(process)
        threading.Thread(target=process.wait, daemon=True).start()
        (folder / "record.json").write_text(json.dumps(record | {"pid": process.pid}))
        until(lambda: cli("status", name, "--local", "--json").json["state"] == "ready")
        return process

    Path("in.csv").write_text("country\nFrance\n")
    return run


@pytest.mark.slow
@each_case("local", "deployment")
def test_a_local_deployment_is_listed_used_and_removed(cli, start, release, name, case):
    released = case["status"]
    process = start(released["name"])
    (listed,) = cli("ls", "--local", "--json").json
    for shown in (listed, cli(*case["words"], "--json").json):
        assert same_fields(shown, released) == released
        assert shown["engine_command"] == process.args
    assert "Paris" in cli("chat", "--local", "-m", "What is the capital of France?", *SHORT).out
    cli(*BATCH, *SHORT, "--model", released["model"], "--local")
    assert "Paris" in Path("out.csv").read_text()
    assert process.poll() is None
    assert cli("down", "--local", "--json").json["removed"] == [released["name"]]
    assert process.wait(60) is not None
    assert list(Path("home/local").glob("*/*")) == []


@pytest.mark.slow
@each_case("local", "deployment")
def test_a_batch_removes_the_engine_that_its_killed_run_left(
    cli, start, same_machine, release, name, case
):
    process = start(batch_deployment_name("out.csv"))
    cli(*BATCH, "--temperature", 0, "--model", case["status"]["model"], "--local")
    assert "Paris" in Path("out.csv").read_text()
    assert cli("ls", "--local", "--json").json == []
    assert process.wait(60) is not None


@pytest.mark.slow
@each_case("local", "deployment")
def test_a_new_deployment_gets_the_tuned_settings(cli, parts, release, name, case):
    unpack(release, "local", "home", to="home")
    for folder in (parts.model.parent, parts.prebuilt.parents[1]):
        link = Path("cache", folder.parent.name, folder.name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
    tuned = json.loads(files(release, "local", "deployment")["record.json"])["tuned"]
    try:
        command = cli(*case["words"], "--json").json["engine_command"]
    finally:
        cli("down", "--local")
    assert tuned
    assert command[-len(tuned) :] == tuned


@each_release
def test_plans_use_the_measured_speeds(cli, release):
    unpack(release, "local", "home", to="home")
    for line, released in cases(release, "local")["plans"].items():
        options = cli("plan", *line.split(), "--json").json["options"]
        (measured,) = (option for option in options if option["basis"] == "measured")
        assert same_fields(measured, released) == released
