"""--chunk on real llama.cpp, whose own count of tokens is the judge."""

import json
import random
import re
import shlex
from contextlib import closing
from pathlib import Path

import pytest

from infer_cli import Session
from infer_cli.batch.parts.document import cautious_count
from infer_cli.batch.parts.split import split
from infer_cli.catalog.models import models
from infer_cli.config.options import Options
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.model_files import tokenizer
from infer_cli.model_files.lookup import look_up
from tests.rig.command import ROOT
from tests.rig.engines import files_in
from tests.rig.hub import Hub
from tests.rig.reader import paragraphs
from tests.rig.samples.long_texts import KINDS
from tests.rig.samples.models import SMALL

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("engines")]
MINI = ("--model", "sentence-transformers/all-MiniLM-L6-v2", "--local")


def client_of(cli):
    found = cli("env", "--local", "--json").json
    return closing(Client(Endpoint(found["OPENAI_BASE_URL"], found["OPENAI_API_KEY"], None)))


def counter_for(name):
    model = look_up(Options(model=str(name))).found
    return tokenizer.counter(model, model.any_weights)


def test_a_chat_models_tokens_are_counted_as_its_engine_counts_them(cli, parts, monkeypatch):
    with Hub(files_in(parts.safetensors)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        model = models()["smollm2-135m"]
        counters = tokenizer.counter(model, model.any_weights), counter_for(parts.model)
        assert {name for name, _ in hub.served} == {"tokenizer.json"}
        cli("up", *SMALL, "--context", 512)
        try:
            with client_of(cli) as client:
                for seed, make in enumerate(KINDS.values()):
                    text = make(random.Random(seed), 1500)
                    for span in split(text, 100, counters[0]):
                        asked = {"content": (chunk := text[slice(*span)])}
                        real = len(client.look_up("/tokenize", asked).body["tokens"])
                        assert [count(chunk) for count in counters] == [real, real]
                        assert real <= min(100, cautious_count(chunk))
            # The running deployment's context counts, and not the one that a new one would get.
            Path("in.txt").write_text(
                json.dumps({"text": " ".join(paragraphs(random.Random(0), 14))})
            )
            words = ("--prompt", "{{ text }}", "--labels", "nature,sport", "--chunk", "auto")
            done = cli("batch", "in.txt", "-o", "out.csv", *words, *SMALL, "--json").json
            assert done["parts"] > 1
        finally:
            cli("down", "local", "--local")


def test_no_chunk_passes_an_embedding_models_window(cli, embedder_hub, tmp_path, monkeypatch):
    rows = [{"text": make(random.Random(n), 1200)} for n, make in enumerate(KINDS.values())]
    rows.append({"text": "Ｆｕｌｌ ﬁ café cafe\u0301 İ ½ a\u00adb x\u200by €5 ©™ " * 30})  # noqa: RUF001
    cli("up", *MINI)
    try:
        found = cli("env", "--local", "--json").json
        monkeypatch.setenv("OPENAI_API_KEY", found["OPENAI_API_KEY"])
        made = next((tmp_path / "cache/models").glob("*MiniLM*/*.gguf"))
        from_file, from_hub = counter_for(made), counter_for(MINI[1])
        assert [from_file(row["text"]) for row in rows] == [from_hub(row["text"]) for row in rows]
        for where in (
            {"endpoint": found["OPENAI_BASE_URL"], "model": "m"},
            {"model": MINI[1], "local": True},
        ):
            done = Session().batch(rows, embed="{{ text }}", chunk="auto", **where)
            assert (done.failed, done.parts > 2 * len(rows)) == (0, True)
    finally:
        cli("down", "local", "--local")


def test_the_manuals_search_index_finds_a_planted_passage(cli, embedder_hub, capsys):
    page = (ROOT / "docs/long-documents.md").read_text()
    command = re.search(r"infer-cli (batch manuals/ .*?)\n```", page, re.S)[1]
    found = paragraphs(random.Random(0), 30)
    found[17] = (
        "To descale the kettle, fill it with vinegar and boil it twice. Pour that away, and "
        "rinse the inside well. Wipe the outside with a damp cloth, and never use a scourer."
    )
    Path("manuals").mkdir()
    Path("manuals/a.txt").write_text("\n\n".join(found))
    Path("manuals/b.html").write_text("<p>Charge the drill for two hours.")
    cli(*shlex.split(command.replace("\\\n", "")))
    exec(re.search(r"```python\n(import lancedb.*?)```", page, re.S)[1], {})
    assert "descale the kettle" in capsys.readouterr().out
