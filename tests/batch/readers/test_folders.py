"""Which files of a folder are rows. Each test runs on this machine and in S3."""

import gzip
from pathlib import Path

import pytest

from tests.rig.batches import prompts_of, refusal, rows_of
from tests.rig.samples.inputs import A, B, parquet

PNG, DOCX = b"\x89PNG", b"PK\x03\x04\0\0word/document.xml"


def lay_out(files):
    for name, data in files.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(data)


@pytest.fixture(params=["here", "s3"])
def run(request, batch):
    """Lay the files out, and run a batch on them or on the part `inside`."""
    s3 = request.getfixturevalue("cloud").aws.s3 if request.param == "s3" else None

    def run(files, *more, inside="", **options):
        if not s3:
            lay_out(files)
            return batch.run(*more, source=f"in/{inside}", **options)
        s3.create_bucket(Bucket="data")
        for name, data in files.items():
            s3.put_object(Bucket="data", Key=f"in/{name}", Body=data)
        return batch.run(*more, source=f"s3://data/in/{inside}", **options)

    return run


def test_data_files_are_known_by_content_and_what_describes_them_is_no_row(run, batch):
    about = [
        "README.md",
        "_SUCCESS",
        "data/_metadata",
        "dataset_infos.json",
        "_schema.json",
        ".a.crc",
    ]
    data = {
        "data/1.parquet.snappy": A,
        "data/20260101_000000_00001_abcde_0": B,
        "data/3-tid-7-x.c000": parquet("c"),
        "data/firehose-1-2026": gzip.compress(b'{"text": "d"}{"text": "e"}'),
        "data/part-00000": b"text\nf\n",
        "data/part-00001": b"",
        "data/part-00002.csv": b"",
        "data/unload.dat": b"id|text\n1|g\n",
        "data/part-00002.csv.metadata": b"\0",
        "LICENSE": b"Anyone may use it.",
        "SHA256SUMS": b"0",
        "data/_started_7": b"",
        "data/_committed_7": b"{}",
    }
    run(dict.fromkeys(about, b'{"text": "no"}') | data)
    assert batch.column("answer") == list("abcdefg")


def test_every_document_has_a_row(run, batch):
    texts = {"README.md": b"a", "_index.md": b"b", "memo": b"c", "part-1.xml": b"<d/>"}
    run(texts | {"x.docx": DOCX, "y.png": PNG}, code=3)
    assert batch.column("answer") == ["a", "b", "c", "<d/>", "", ""]
    assert "not a Word file" in batch.column("error")[4]
    assert "--image file" in batch.column("error")[5]


@pytest.mark.parametrize(
    ("log", "part", "kind"),
    [("_delta_log/0.json", "y=1/m=2", "Delta"), ("metadata/v1.metadata.json", "data", "Iceberg")],
)
def test_a_part_of_a_table_with_a_log_is_refused_too(run, log, part, kind):
    assert kind in run({log: b"{}", f"{part}/a.parquet": A}, inside=part, code=2).err


def test_parts_without_a_suffix_keep_their_partitions(run, batch):
    files = {"day=1/part-0.snappy.parquet": A, "day=2/20260101_000000_00001_abcde_0": B}
    run(
        files
        | {"_SUCCESS": b"", "day=1/.part-0.snappy.parquet.crc": b"crc\0", "day=1_$folder$": b""}
    )
    assert (batch.column("day"), batch.column("answer")) == (["1", "2"], ["a", "b"])


def test_images_that_cells_name_may_lie_beside_their_table():
    lay_out({"metadata.csv": b"file_name,text\na.png,a\nb.png,b\n", "a.png": PNG, "b.png": PNG})
    assert [row.cells[1] for row in rows_of("in", image="file_name")] == ["a", "b"]


def test_another_batchs_output_is_read_only_where_it_must_be_meant():
    lay_out({"done.csv": b"text\na\n", "done.csv.journal": b"\0", "README.md": b"b"})
    assert prompts_of("in") == ["a"]
    lay_out({"memo.txt": b"c"})
    assert prompts_of("in") == ["b", "c"]
    lay_out({"more.csv": b"text\nd\n"})
    assert "the output of another batch (done.csv)" in refusal("in")


def test_one_file_of_a_folder_is_read_again_as_it_was_in_the_folder(batch):
    lay_out({"memo": b"a", "page.xml": b"<b/>"})
    batch.run(source="in")
    lay_out({"memo": b"c"})
    batch.run(source="in/memo")
    assert batch.column("answer") == ["c", "<b/>"]


def test_a_write_that_never_finished_is_refused():
    lay_out({"part-00000.parquet": A, "_temporary/0/part-00001.parquet": B})
    assert "never finished" in refusal("in")
    lay_out({"_SUCCESS": b""})
    assert prompts_of("in") == ["a"]


def test_parts_without_headers_lose_no_first_row():
    lay_out({"part-00000.csv": b"ann,late\nbob,lost\n", "part-00001.csv": b"cy,fine\ndi,good\n"})
    assert "part-00001.csv seems to have no header" in refusal("in", "{{ row }}")
    assert refusal("in").startswith("In part-00000.csv: --prompt uses 'text'")


def test_a_readme_does_not_stand_in_for_data_that_cannot_be_read():
    lay_out({"README.md": b"a", "train.jsonl.zst": b"\x28\xb5\x2f\xfd"})
    assert "has no file that can be read" in refusal("in")


@pytest.mark.parametrize(
    "other", ["notes.txt", "about.pdf", "license_7.pdf", "logo.png", "b.orc", "b.csv.bak"]
)
def test_any_other_mixture_is_refused(other):
    lay_out({"a.parquet": A, other: b"ORC\0" if other == "b.orc" else b"text\nb\n"})
    assert f"files of rows (a.parquet) and other files ({other})" in refusal("in")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        (".hoodie_partition_metadata", "Hudi"),
        ("t/_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-ab.gz.metadata.json", "Iceberg"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark streaming"),
        ("delete_delta_0000002_0000002_0000/bucket_00000", "Hive"),
        ("_started_8", "Databricks"),
    ],
)
def test_a_table_whose_log_names_its_files_is_refused(log, kind):
    lay_out({"part-0-tid-8-a.parquet": A, log: b"{}"})
    assert kind in refusal("in")


def test_a_linked_folder_is_read_once_and_a_broken_link_is_refused():
    lay_out({"t/day=1/a.parquet": A, "elsewhere/b.parquet": B})
    Path("in/t/latest").symlink_to("day=1")
    Path("in/t/day=1/loop").symlink_to("..")
    Path("in/t/day=2").symlink_to("../elsewhere")
    assert prompts_of("in/t") == ["a", "b"]
    Path("in/t/c.parquet").symlink_to("gone")
    assert "c.parquet is a link to nothing" in refusal("in/t")
