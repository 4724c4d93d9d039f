import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from infer_cli import Options, make_plan
from infer_cli.userdata.files import host_files
from tests.rig import llm as fake
from tests.rig.parts import EMBEDDER
from tests.rig.samples.models import reference

EMBED = ("--embed", "{{ text }}")


def test_texts_share_requests_and_only_the_long_one_fails(batch, llm, monkeypatch):
    def backwards(request, given):
        texts = [given] if isinstance(given, str) else given
        if "long" in texts:
            said = "input (900 tokens) is too large to process. increase the physical batch size"
            return request.send(500, {"error": {"message": said}})
        data = [{"index": at, "embedding": [int(text), 0.5]} for at, text in enumerate(texts)]
        return request.send(200, {"data": data[::-1], "usage": {"prompt_tokens": 7 * len(data)}})

    monkeypatch.setattr(fake, "embed", backwards)
    rows = [{"id": n, "text": text} for n, text in enumerate([*map(str, range(200)), "long", " "])]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = {"source": "in.jsonl", "prompt": None, "code": 3}
    done = batch.run(*EMBED, "--json", output="out.parquet", **files).json
    assert (done["failures"], done["input_tokens"]) == ({"too_long": 1, "unreadable": 1}, 1400)
    assert len(llm.bodies) < 20
    assert all(body.keys() == {"input", "model"} for body in llm.bodies)
    table = pq.read_table("out.parquet")
    assert str(table["embedding"].type.value_type) == "float"
    assert table["embedding"].to_pylist() == [*([n, 0.5] for n in range(200)), None, None]
    assert batch.run(*EMBED, "--json", output="out.jsonl", **files).json["sent"] == 0
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == table.to_pylist()


def test_mistakes_name_the_flag_that_was_given(batch):
    batch.write("a")
    assert "--embed uses 'txt'" in batch.run("--embed", "{{ txt }}", prompt=None, code=2).err
    assert "not both" in batch.run(*EMBED, code=2).err


def test_a_gpu_host_pools_as_the_model_does():
    plan = make_plan(Options(model="qwen3-embedding-8b", host="gpu"))
    (unit,) = (file.text for file in host_files(plan) if file.path.endswith("engine.service"))
    assert plan.engine_args[:2] == ("--runner", "pooling")
    assert ("LAST" in unit, "generation-config" in unit) == (True, False)


@pytest.mark.slow
def test_a_real_model_gives_its_makers_vectors(batch, cli, parts, embedder_hub, monkeypatch):
    monkeypatch.delenv("INFER_CLI_LLAMA_SOURCES")
    Path("cache").mkdir()
    Path("cache/engines").symlink_to(parts.engine.parents[1])
    batch.write(*(texts := ["My card is lost", "where is the money ?"]), "word " * 300)
    cli("batch", "in.csv", "-o", "out.parquet", *EMBED, "--model", EMBEDDER, "--local", code=3)
    *good, long = pq.read_table("out.parquet").to_pylist()
    for text, row in zip(texts, good, strict=True):
        assert reference(parts.embedder, text) @ row["embedding"] > 0.999
    assert (long["embedding"], long["error"][:9]) == (None, "too_long:")
