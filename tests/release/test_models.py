"""A journal files each answer under a model's id. If that id changed, users would pay again."""

import os
from pathlib import Path

import pytest

from infer_cli.catalog.models import models
from tests.release.scenes import MODIFIED
from tests.release.stored import cases, contents, each_case, each_release, unpack
from tests.rig.hub import Hub

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def inputs(release, monkeypatch):
    unpack(release, "models", "inputs")
    for file in Path().glob("*.gguf"):
        os.utime(file, (MODIFIED, MODIFIED))
    with Hub({"m-Q8_0.gguf": Path("m-Q8_0.gguf").read_bytes()}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield


def as_then(case):
    """Give a batch's command, with the flags that choose what was then the default."""
    words, (model, quant, *_) = case["words"], case["id"].split(":")
    if model not in models() or "--local" in words or "--quant" in words or "ollama" in words:
        return words
    return [*words, "--quant", quant]


@each_release
def test_only_wrong_answers_are_sent_again(cli, monkeypatch, release):
    """Those are Ollama's, which had a repeat penalty, and a BERT model's on llama.cpp."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    lost = set()
    for name, case in cases(release, "models").items():
        unpack(release, "models", name)
        forecast = cli(*as_then(case), "--dry-run", "--json").json
        if (forecast["rows"], forecast["requests"]) != (1, 0):
            lost.add(name)
    wrong = {n for n in cases(release, "models") if "ollama" in n or n == "local-embedding-model"}
    assert lost == wrong


@each_case("models", "r1-distill-70b-llama.cpp")
def test_the_notice_names_the_quant_that_keeps_the_answers(cli, monkeypatch, release, name, case):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    unpack(release, "models", name)
    said = cli(*case["words"], "--quant", "Q8_0", "--dry-run").err
    assert f"To reuse them, add --quant {case['id'].split(':')[1]}" in said


@each_case("models", "r1-distill-70b-llama.cpp", "embeddings", "local")
def test_a_finished_batch_starts_nothing(cli, cloud, release, name, case):
    unpack(release, "models", name)
    expected = contents("out.csv")
    Path("out.csv").unlink()
    assert cli(*as_then(case), "--json").json["sent"] == 0
    assert contents("out.csv") == expected
    assert cloud.everything() == []
