import gzip
import io
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.readers.message import Mail
from tests.rig.batches import Notes, prompts_of, refusal, rows_of
from tests.rig.samples.inputs import CELLS, DATE, TEXT, message

HEAD = f"From: Zoë <z@example.com>\nTo: a@example.com\nSubject: Café\nDate: {DATE}\n"


def alternatives():
    made = message("<p>Other</p>", subtype="html")
    made.add_alternative(TEXT)
    return made


SAVED = {
    "base64": bytes(message(cte="base64")),
    "quoted latin-1": bytes(message(cte="quoted-printable", charset="iso-8859-1")),
    "html": bytes(message("<style>p{}</style>H&eacute;llo,<br>From here\non, £5.", subtype="html")),
    "alternatives": bytes(alternatives()),
    "unlabelled": f"{HEAD}\n{TEXT}".encode(),
    "mislabelled": f"{HEAD}Content-Type: text/plain; charset=what\n\n{TEXT}".encode("cp1252"),
    "notepad": f"{HEAD}\n{TEXT}".replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": f"{HEAD}\n{TEXT}".encode("utf-16"),
    "mbox": f"From z@example.com Mon Mar  4 10:00:00 2024\n{HEAD}\n{TEXT}\n".encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_message_reads_the_same_however_it_was_saved(saved):
    Path("in").write_bytes(saved)
    assert [row.cells for row in rows_of("in")] == [CELLS]


@given(st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=90))
def test_any_subject_and_text_are_decoded(text):
    cells = Mail(bytes(message(text, subject=text, cte="base64"))).cells
    assert (cells[0], cells[4]) == (text, text)


def test_attachments_are_named_and_forwarded_mail_is_read():
    made = message("See below.")
    made.add_attachment(b"%PDF", "application", "pdf", filename="reçu.pdf")
    made.add_attachment(message("Inner."))
    *_, text, attachments = Mail(bytes(made)).cells
    head = f"From: {CELLS[1]}\nTo: {CELLS[2]}\nDate: {DATE}\nSubject: Café"
    assert text == f"See below.\n\n{head}\n\nInner."
    assert attachments == "reçu.pdf"


def test_an_mbox_is_split_only_at_its_envelopes():
    envelopes = ("From - Mon Mar 04 10:00:00 2024", "From 17@xxx Mon Mar 04 10:00:00 +0000 2024")
    one = f"{HEAD}\nFrom now on\nFrom the bus at 10:30\n>From x\n\n"
    Path("in.mbox.gz").write_bytes(
        gzip.compress("".join(f"{e}\n{one}" for e in envelopes).encode())
    )
    assert prompts_of("in.mbox.gz") == ["From now on\nFrom the bus at 10:30\nFrom x"] * 2


def test_an_mbox_with_odd_envelopes_is_never_one_long_message():
    Path("in.mbox").write_text(f"From me 2024-03-04\n{HEAD}\nHi\n\n" * 2)
    assert prompts_of("in.mbox") == ["Hi", "Hi"]
    Path("in.mbox").write_text(f"{HEAD}\nHi\n\n" * 2)
    assert "is not an mbox" in refusal("in.mbox")


def fill(**files):
    for name, content in files.items():
        path = Path("in", name.replace("__", "/").replace("_", "."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def test_a_folder_gives_a_row_for_each_document_and_may_hold_the_output(batch):
    fill(b_TXT="é\r\n".encode("utf-16"), a_txt_gz=gzip.compress(b"{a, b}"), m__c_eml=SAVED["html"])
    fill(_DS=b"\0")
    for _ in range(2):
        told = batch.run(source="in", output="in/out.jsonl").err
        assert "Leaving out 1 hidden" in told
    records = map(json.loads, Path("in/out.jsonl").read_text().splitlines())
    assert [record["custom_id"] for record in records] == ["a.txt.gz", "b.TXT", "m/c.eml"]
    assert prompts_of("in", "{{ file }}: {{ text }}")[:2] == ["a.txt.gz: {a, b}", "b.TXT: é"]


def test_a_folder_of_tables_is_read_as_one():
    fill(a_csv=b"id,text\n1,a\n", b_jsonl=b'{"text": "b", "id": 2}\n')
    assert [row.cells for row in rows_of("in", notes=Notes())] == [["1", "a"], ["2", "b"]]
    fill(c_jsonl=b'{"text": "c"}\n{oops\n')
    assert "c.jsonl, line 2:" in refusal("in")


def test_odd_names_touch_no_other_file(batch):
    batch.write("a")
    assert "INPUT is empty" in refusal("")
    batch.run(output="file:q?.csv")
    assert {path.name for path in Path().iterdir()} == {
        "in.csv",
        "file:q?.csv",
        "file:q?.csv.journal",
        "file:q?.csv.manifest.json",
    }


def test_stdin_runs_and_resumes(batch, llm, monkeypatch):
    for _ in range(2):
        piped = io.BytesIO(gzip.compress(b"text\ta\n007\t\n"))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
        batch.run(source="-")
    assert llm.prompts == batch.column("answer") == ["007"]


def test_quotes_are_text_in_a_tsv_that_does_not_quote():
    Path("in.tsv").write_text('id\ttext\n1\t"Hi," she said\n2\t"open\n3\tlast\n')
    assert prompts_of("in.tsv") == ['"Hi," she said', '"open', "last"]


def test_gzip_that_is_a_bomb_or_cut_short_is_refused():
    Path("in.csv.gz").write_bytes(gzip.compress(b"a" * (1 << 20)) * 2000)
    assert "over 500 times its size" in refusal("in.csv.gz")
    Path("in.csv.gz").write_bytes(gzip.compress(b"text\na\n")[:-4])
    assert "damaged or incomplete" in refusal("in.csv.gz")
