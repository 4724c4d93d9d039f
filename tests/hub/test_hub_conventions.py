"""Offline mode, revisions and the token's places, as huggingface_hub has them."""

import json
from pathlib import Path

import pytest

from infer_cli import BadInput, InferError, Options, make_plan, paths
from infer_cli.hub import repos
from infer_cli.model_files import on_hub
from infer_cli.model_files.fetch import model_file
from infer_cli.reporting import Reporter
from tests.rig.hub import COMMIT, Hub
from tests.rig.samples import ggufs
from tests.rig.samples.adapters import peft
from tests.rig.samples.models import MODEL

GGUF, OTHER_COMMIT = ggufs.made(), "2" * 40
OUTAGES = {
    "error": lambda request: request.send(503),
    "rate limit": lambda request: request.send(429, Retry_After=300),
    "web page": lambda request: request.send(200, "<html>Sign in to the hotel's network"),
    "no answer": lambda request: None,
}


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(repos, "PAUSES", ())
    with Hub({"m-Q8_0.gguf": GGUF, "m-Q4_0.gguf": ggufs.made(file_type=2)}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def planned(model="org/m:Q8_0", **options):
    return make_plan(Options(model=model, **options))


def fetched(model="org/m:Q8_0"):
    plan = planned(model, local=True)
    return plan, model_file(plan, Reporter())


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_cached_model_works_at_once_while_the_hub_is_down(hub, monkeypatch, outage):
    before, asked = fetched(), []
    monkeypatch.setattr(repos, "PAUSES", (0, 0))
    hub.answer = lambda request: asked.append(OUTAGES[outage](request))
    assert fetched() == before
    assert len(asked) <= 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("HF_HUB_OFFLINE", "1"), ("HF_HUB_OFFLINE", "true"), ("TRANSFORMERS_OFFLINE", "ON")],
)
def test_offline_mode_asks_nothing_and_names_itself_for_what_is_missing(
    hub, monkeypatch, name, value
):
    before, asked = fetched(), []
    monkeypatch.setenv(name, value)
    hub.answer = asked.append
    assert fetched() == before
    for missing in ("org/other", "org/m:Q4_0", "smollm2-135m", "r1-distill-1.5b"):
        with pytest.raises(InferError, match=f"not in the cache, and {name}"):
            fetched(missing)
    assert asked == []


def test_a_hub_that_answers_is_believed_before_the_cache(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    fetched()
    hub.put("m-Q8_0.gguf", GGUF + b"\0")
    assert fetched()[1].read_bytes() == GGUF + b"\0"
    hub.answer = lambda request: request.send(404, X_Error_Code="RevisionNotFound")
    with pytest.raises(BadInput, match="no such revision"):
        fetched()


@pytest.mark.parametrize("damage", [b"", b"\xff", b'{"version": 1}', b'{"version": 2}'])
def test_the_cache_holds_no_token_and_may_be_damaged(hub, monkeypatch, damage):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    before = fetched()
    for file in (kept := list((paths.cache() / "hub").iterdir())):
        assert b"hf_secret" not in file.read_bytes()
        file.write_bytes(damage)
    assert kept
    assert fetched() == before


def test_a_cached_adapter_needs_no_hub(hub, monkeypatch):
    for file in Path(peft(Path("tuned"))).iterdir():
        hub.put(file.name, file.read_bytes())
    before = planned(MODEL, lora="org/tuned/tree/refs%2Fpr%2F1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert planned(MODEL, lora="org/tuned/tree/refs/pr/1").weights == before.weights


def test_weights_cached_in_s3_pass_the_check_while_the_hub_is_down(hub, cli, cloud):
    def check(*words, code=0):
        found = cli(
            "doctor",
            "--model",
            "r1-distill-8b",
            "--host",
            "graviton",
            "--revision",
            "refs/pr/1",
            *words,
            code=code,
        )
        return found.out + found.err

    hub.revisions["refs/pr/1"] = OTHER_COMMIT
    assert "at 2222222" in check()
    hub.answer = OUTAGES["error"]
    assert "The hub does not answer" in check("--cache-weights", code=2)
    bucket = cli("cache", "--create", "--json").json["bucket"]
    repo = planned("r1-distill-8b", host="graviton").weights.repo
    key = f"weights/{repo}/{OTHER_COMMIT}/Q4_0/files.json"
    cloud.aws.s3.put_object(Bucket=bucket, Key=key, Body=json.dumps({"version": 1}))
    assert "at 2222222" in check("--cache-weights")
    assert "The hub does not answer" in check(code=2)


@pytest.mark.parametrize("revision", ["refs/pr/1", "refs/convert/gguf", "fix/eos", "v1.0+fp8"])
def test_a_revision_may_have_slashes(hub, revision):
    hub.revisions[revision] = OTHER_COMMIT
    assert planned(revision=revision).weights.revision == OTHER_COMMIT
    assert repos.resolve(hub.url, "org/m", revision) == OTHER_COMMIT  # as a host does
    assert planned().weights.revision == COMMIT


@pytest.mark.parametrize("revision", ["..", "a/../b", "/main", "a//b", "a b", "a?b", "{{x}}"])
def test_what_git_would_refuse_is_no_revision(cli, revision):
    assert "not well formed" in cli("up", "--dry-run", "--revision", revision, code=2).err


@pytest.mark.parametrize(
    "model",
    [
        "https://huggingface.co/org/m/blob/refs%2Fpr%2F1/m-Q8_0.gguf",
        "https://huggingface.co/org/m/resolve/refs/pr/1/m-Q8_0.gguf?download=true",
        "hf.co/org/m/tree/refs%2Fpr%2F1",
        "hf://org/m@refs/pr/1/m-Q8_0.gguf",
        "org/m@refs/pr/1:Q8_0",
    ],
)
def test_the_hubs_addresses_name_a_revision(hub, model):
    hub.revisions["refs/pr/1"] = OTHER_COMMIT
    assert planned(model, local=True).weights.revision == OTHER_COMMIT


@pytest.mark.parametrize(
    ("name", "value", "file"),
    [
        ("HF_HOME", "a", "a/token"),
        ("XDG_CACHE_HOME", "b", "b/huggingface/token"),
        ("HF_TOKEN_PATH", "c/mine", "c/mine"),
    ],
)
def test_the_token_is_found_where_the_hubs_own_command_left_it(monkeypatch, name, value, file):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv(name, value)
    paths.write_private(Path(file), "hf_mine\n")
    assert on_hub.token() == "hf_mine"
