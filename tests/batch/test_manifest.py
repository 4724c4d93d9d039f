"""Every output has a manifest, and a whole run of a folder mirrors it."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import Session
from infer_cli.batch import manifest
from infer_cli.errors import BadInput
from tests.rig.batches import answers_in
from tests.rig.llm import stream
from tests.rig.samples.inputs import write_input

FOLDERS = {"source": "in", "output": "out/"}


def read(name="out.manifest.json"):
    return json.loads(Path(name).read_text())


def test_it_says_how_the_output_was_made_and_holds_no_key_or_row(batch, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-in-the-environment")
    llm.reply, llm.owner = lambda web, _: stream(web, "yes"), "vllm"
    batch.write("private one", "private two")
    Path("in.csv").chmod(0o600)
    extra = {"top_k": 3, "api_key": "hunter2", "more": {"access_token": "hunter2"}}
    words = ("--labels", "yes,no", "--max-tokens", 9, "--extra-body", json.dumps(extra), "--json")
    name = batch.run(*words, prompt="Is it late? {{ text }}").json["manifest"]
    made = read(name)
    (run,), (task,) = made["runs"].values(), made["tasks"].values()
    assert (name, made["version"], made["files"]) == ("out.csv.manifest.json", 1, ["out.csv"])
    assert (made["rows"], made["failed"], run["sent"], run["output_tokens"]) == (2, 0, 2, 4)
    assert (run["model"]["name"], run["model"]["engine"]) == ("m", "vllm")
    assert (run["infer_cli"], run["input"]) == (version("infer-cli"), str(Path("in.csv").resolve()))
    assert (task["prompt"], list(task["labels"])) == ("Is it late? {{ text }}", ["yes", "no"])
    sampling = task["sampling"]
    assert (sampling["temperature"], sampling["max_tokens"]) == (0, 9)
    assert sampling["extra_body"]["top_k"] == 3
    assert made["partitions"][""]["inputs"][""].startswith(f"{Path('in.csv').stat().st_size} bytes")
    assert [word for word in ("private", "hunter2") if word in Path(name).read_text()] == []
    assert Path(name).stat().st_mode & 0o777 == 0o600


def test_each_partition_names_the_runs_that_made_it(batch):
    write_input({1: ["a"], 2: ["b"]})
    batch.run(**FOLDERS)
    write_input({2: ["b", "c"]})
    batch.run(source="in/day=2", output="out/")
    made = read()
    sent = {
        p: [made["runs"][r]["sent"] for r in one["runs"]] for p, one in made["partitions"].items()
    }
    assert sent == {"day=1/": [2], "day=2/": [2, 1]}
    assert made["files"] == ["out/day=1/part-0.parquet", "out/day=2/part-0.parquet"]
    first = Path(made["files"][0]).stat()
    for _ in range(3):
        batch.run(**FOLDERS)
    assert (len(read()["runs"]), Path(made["files"][0]).stat().st_ino) == (3, first.st_ino)
    batch.run(**FOLDERS, prompt="new {{ text }}")
    assert [task["prompt"] for task in read()["tasks"].values()] == ["new {{ text }}"]


def test_rows_with_no_output_have_none(llm):
    rows, url = [{"text": "a"}], f"{llm.url}/v1"
    assert Session().batch(rows, prompt="{{ text }}", endpoint=url, model="m").manifest is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"mine": 1}', "not a manifest"),
        ('{"format": "infer-cli manifest", "version": 2}', "newer"),
    ],
)
def test_another_file_in_its_place_is_refused_before_anything_is_sent(batch, llm, text, said):
    batch.write("a")
    Path("out.csv.manifest.json").write_text(text)
    assert said in batch.run(code=2).err
    assert (llm.bodies, Path("out.csv.manifest.json").read_text()) == ([], text)


def test_a_damaged_one_is_refused_or_read_whole(batch):
    write_input({1: ["a"]})
    batch.run(**FOLDERS)
    whole = Path("out.manifest.json").read_text()

    @given(st.data())
    def check(data):
        inner = made = json.loads(whole)
        while isinstance(inner, dict) and inner:
            parent, key = inner, data.draw(st.sampled_from(sorted(inner)))
            inner = inner[key] if data.draw(st.integers(0, 3)) else None
        del parent[key]
        try:
            found = manifest.parsed(json.dumps(made).encode(), "m")
        except BadInput:
            return
        assert all(manifest.recipe_of(found, name)["model"] for name in found["partitions"])

    check()


def test_it_is_no_input_when_the_output_lies_among_the_documents(batch):
    Path("docs").mkdir()
    Path("docs/a.txt").write_text("a")
    for output in ("docs/one.csv", "docs/one.csv", "docs/two.csv"):
        assert batch.run("--json", source="docs", output=output).json["rows"] == 1


def test_a_deleted_row_leaves_the_journal_on_this_machine(batch, llm):
    write_input({1: ["kept", "someone's secret"], 2: ["other"]})
    for prompt in ("old {{ text }}", "{{ text }}"):
        batch.run(**FOLDERS, prompt=prompt)
    assert b"secret" in Path("out.journal").read_bytes()
    write_input({1: ["kept"]})
    batch.run(**FOLDERS)
    assert [path for path in Path().glob("out.*") if b"secret" in path.read_bytes()] == []
    batch.run(**FOLDERS, prompt="old {{ text }}")
    assert (answers_in("out/"), len(llm.bodies)) == (["old kept", "old other"], 6)


def test_a_document_keeps_the_answer_that_it_shared_with_a_deleted_one(batch, llm):
    Path("in").mkdir()
    for name in "abc":
        Path(f"in/{name}.txt").write_text("the same")
    batch.run("--temperature", 0, source="in")
    Path("in/a.txt").unlink()
    for _ in range(2):
        batch.run("--temperature", 0, source="in")
    assert (batch.column("file"), len(llm.bodies)) == (["b.txt", "c.txt"], 1)


def test_a_folder_that_is_mostly_gone_is_refused_until_its_output_is_too(batch, llm):
    write_input({1: ["a", "b"], 2: ["c", "d"], 3: ["e"]})
    batch.run(**FOLDERS)
    for day in (1, 2):
        shutil.rmtree(f"in/day={day}")
    assert "delete those rows' partitions" in batch.run("--yes", **FOLDERS, code=2).err
    assert answers_in("out/") == list("abcde")
    shutil.rmtree("out")
    batch.run(**FOLDERS)
    assert (answers_in("out/"), len(llm.bodies), read()["rows"]) == (["e"], 5, 1)
    shutil.rmtree("in/day=3")
    assert "out.journal and out.manifest.json" in batch.run("--yes", **FOLDERS, code=2).err
