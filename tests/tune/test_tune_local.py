"""`bench` and `tune` with real llama.cpp on this machine."""

import json
import signal
from pathlib import Path

import pytest

from infer_cli.deployment.base import DidNotStart
from infer_cli.engines import ENGINES
from infer_cli.engines.llamacpp import tuning
from infer_cli.local import deployment
from infer_cli.local.deployment import LocalEngine
from infer_cli.tune.trials import Trials
from tests.rig.command import Running, infer
from tests.rig.engines import link_into_cache

pytestmark = pytest.mark.slow
SMALL = ("--model", "smollm2-135m", "--local", "--context", 512)
WORK = ("--local", "--input-tokens", 60, "--output-tokens", 8)


@pytest.fixture
def native(parts, tmp_path):
    link_into_cache(tmp_path, parts.model.parent)
    link_into_cache(tmp_path, parts.engine.parent)
    yield
    infer("down", "--all", "--local", "--yes")


def command():
    status = infer("status", "local", "--local", "--json").json
    assert status["state"] == "ready"
    return status["engine_command"]


def test_lengths_are_held_and_two_deployments_share_a_table(native):
    infer("up", *SMALL, "--parallel", 2)
    infer("up", *SMALL, "--name", "other")
    both = ("--name", "local", "--name", "other", "--usd-per-hour", 1, "--concurrency", "1,2")
    words = ("--local", "--input-tokens", 150, "--output-tokens", 12, "--report", "r.html")
    runs = infer("bench", *both, *words, "--json").json["runs"]
    assert [run["deployment"] for run in runs] == ["local", "local", "other", "other"]
    for run in runs:
        assert (
            run["results_number_output_tokens_min"] == run["results_number_output_tokens_max"] == 12
        )
        assert run["results_number_input_tokens_mean"] == pytest.approx(150, abs=3)
        assert run["cached_share"] < 0.2  # the chat template's own words
    assert "$/1000 REQ" in Path("r.html").read_text(encoding="utf-8")
    assert infer("plan", *SMALL, "--json").json["options"][0]["basis"] == "measured"
    assert (
        "does not fit" in infer("bench", "--name", "local", "--local", "--suite", "gpu", code=2).err
    )


def test_restarts_always_leave_an_engine_that_answers(native):
    infer("up", *SMALL, "--parallel", 1)
    first = command()
    engine = LocalEngine(deployment.find("local"), ENGINES["llama.cpp"].tuning)
    with pytest.raises(DidNotStart, match="--no-such-flag"):
        engine.restart(["--no-such-flag"])
    assert command() == first

    runs = infer("bench", "--local", "--suite", "epyc", "--requests", 1, "--json").json["runs"]
    assert (runs[0]["threads"], runs[-1]["threads"]) == (1, engine.started().cores)
    assert command() == first

    tuning = Running("tune", *WORK).says("parallel=2")
    tuning.process.send_signal(signal.SIGINT)
    assert "Going back" in tuning.ends(130).err
    assert command() == first

    long = ("--local", "--input-tokens", 40, "--output-tokens", 350, "--time-limit", "0.6s")
    assert "Not one run" in infer("tune", *long, code=1).err
    assert command() == first


def test_the_winner_is_applied_and_remembered_until_it_is_reset(native, cli, monkeypatch):
    """Restarts are real, and the speeds are ours: they grow until there are two slots."""
    monkeypatch.setattr(Trials, "_timed", lambda self, shape, callers, until: min(callers, 2))
    monkeypatch.setitem(tuning._ORDER, "throughput", "parallel flash-attn kv-unified")
    infer("up", *SMALL, "--parallel", 1)
    found = cli("tune", *WORK, "--json").json
    assert (found["tuned"], found["gain"], found["failed"]) == ("parallel=2", 2, [])
    assert len(found["trials"]) == 5
    assert command()[-4:] == ["--parallel", "2", "--ctx-size", "1024"]
    infer("down", "--local")
    assert infer("up", *SMALL, "--json").json["parallel"] == 2
    infer("tune", "--local", "--reset")
    infer("down", "--local")
    assert infer("up", *SMALL, "--json").json["parallel"] == 32


def test_a_batch_s_instruction_is_read_once_for_all_slots(native):
    Path("in.csv").write_text("country\n" + "France\nItaly\nSpain\nPeru\n" * 4)
    instruction = "Answer with one short sentence. " * 20
    words = ("--prompt", instruction + "What is the capital of {{ country }}?", "--temperature", 0)
    infer("batch", "in.csv", "-o", "out.jsonl", *words, "--max-tokens", 12, *SMALL, "--parallel", 8)
    lines = Path("out.jsonl").read_text().splitlines()
    replies = [json.loads(line)["response"]["body"] for line in lines]
    sent = replies[:4]  # the other rows repeat these, and share their replies
    cached = sorted(r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in sent)
    assert cached[0] < 120 < cached[1]
    answers = [reply["choices"][0]["message"]["content"] for reply in replies]
    for answer, capital in zip(answers, ["Paris", "Rome", "Madrid", "Lima"] * 4, strict=True):
        assert capital in answer
