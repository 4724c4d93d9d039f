import gzip
import shutil
from pathlib import Path

import pytest

from infer_cli.aws.objects import Objects
from infer_cli.errors import InferError
from tests.rig.batches import answers_in
from tests.rig.llm import stream
from tests.rig.samples.inputs import write_input

pytestmark = pytest.mark.slow
OUT = "s3://data/out.csv"


class Bucket:
    def __init__(self, s3):
        self.s3 = s3
        s3.create_bucket(Bucket="data")

    def __setitem__(self, key, content):
        self.s3.put_object(Bucket="data", Key=key, Body=content)

    def __getitem__(self, key):
        return self.s3.get_object(Bucket="data", Key=key)["Body"].read()


@pytest.fixture
def bucket(cloud, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    made = Bucket(cloud.aws.s3)
    yield made
    assert "Uploads" not in made.s3.list_multipart_uploads(Bucket="data")


def test_a_trial_and_the_full_run_from_s3_to_s3(batch, llm, bucket):
    bucket["in.csv.gz"] = gzip.compress(b"text\na\nb\n")
    batch.run("--limit", "1", source="s3://data/in.csv.gz", output=OUT)
    summary = batch.run("--json", source="s3://data/in.csv.gz", output=OUT).json
    assert bucket["out.csv"] == b"text,answer,error\r\na,a,\r\nb,b,\r\n"
    assert (llm.prompts, summary["output"]) == (["a", "b"], OUT)
    assert (summary["journal"], summary["manifest"]) == (f"{OUT}.journal/", f"{OUT}.manifest.json")
    assert not Path("home/journals").exists()


def test_a_prefix_is_a_folder(batch, bucket):
    for key in ("notes/", "notes/b.txt", "notes/a/c.txt", "notes-old/d.txt"):
        bucket[key] = key.encode()
    batch.run(source="s3://data/notes")
    assert batch.column("answer") == ["notes/a/c.txt", "notes/b.txt"]
    assert "does not exist" in batch.run(source="s3://data/none.csv", code=2).err


def test_an_output_that_cannot_be_written_is_refused_before_anything_is_sent(batch, llm, bucket):
    batch.write("a")
    bucket["out.csv"] = b"mine"
    assert "did not write it" in batch.run(output=OUT, code=2).err
    assert "cannot be written" in batch.run(output="s3://absent/out.csv", code=2).err
    assert (llm.bodies, bucket["out.csv"]) == ([], b"mine")


def test_an_object_that_appears_meanwhile_is_kept_and_so_are_the_answers(batch, llm, bucket):
    def reply(web, text):
        bucket["out.csv"] = b"mine"
        stream(web, text)

    llm.reply = reply
    batch.write("a")
    assert "Finished rows are kept" in batch.run(output=OUT, code=1).err
    with pytest.raises(InferError, match="PreconditionFailed"):
        Objects(None, None).put(OUT, Path("in.csv"), "0", replacing=None)
    assert bucket["out.csv"] == b"mine"
    bucket.s3.delete_object(Bucket="data", Key="out.csv")
    batch.run(output=OUT)
    assert (llm.prompts, bucket["out.csv"]) == (["a"], b"text,answer,error\r\na,a,\r\n")


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out/"])
def test_a_narrower_run_leaves_the_other_rows(batch, llm, bucket, output):
    def upload(days):
        write_input(days)
        for path in Path("in").rglob("*.parquet"):
            bucket[path.as_posix()] = path.read_bytes()

    def answers():
        shutil.rmtree("out", ignore_errors=True)
        for found in bucket.s3.list_objects_v2(Bucket="data", Prefix=output)["Contents"]:
            Path(found["Key"]).parent.mkdir(parents=True, exist_ok=True)
            Path(found["Key"]).write_bytes(bucket[found["Key"]])
        return "".join(answers_in(output))

    def run(part, *more, **others):
        return batch.run(
            *more, source=f"s3://data/in/{part}", output=f"s3://data/{output}", **others
        )

    upload({1: ["a", "b"], 2: ["c"], 3: ["d", "e"]})
    run("")
    upload({1: ["A", "b"], 3: ["f"]})
    run("day=3/")
    assert answers() == "abcf"
    run("", "--limit", 1)
    assert "another --output" in run("day=2", prompt="new {{ text }}", code=2).err
    assert (answers(), len(llm.bodies)) == ("Abcf", 7)
    bucket.s3.delete_object(Bucket="data", Key="in/day=2/rows.parquet")
    run("")
    assert answers() == "Abf"
