import gzip
import io
import os
import re
import struct
import subprocess
import sys
import zlib
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infer_cli.batch.media import pdf, pictures, process
from infer_cli.batch.protocol.request import failure_of
from infer_cli.batch.rows.record import Unreadable
from tests.rig.batches import prompts_of, refusal, rows_of
from tests.rig.command import ROOT
from tests.rig.llm import stream
from tests.rig.samples.images import image_of, opened, pdf_of
from tests.rig.samples.inputs import CASES
from tests.rig.samples.pdfs import Pdf, shapes

# The standard security handler, with a user password that is not the empty one.
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >>"


def folder_of(**files):
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", name.replace("_", ".")).write_bytes(data)


@pytest.fixture
def seeing(llm):
    """It answers with the text and the size of each image."""

    def describe(request, content):
        words, *images = [{"text": content}] if isinstance(content, str) else content
        sizes = [opened(part["image_url"]["url"]).size for part in images]
        return stream(request, f"{words['text']} {sizes}")

    llm.reply = describe


def test_a_pdf_that_cannot_be_read_fails_its_row_and_is_never_sent(batch, llm):
    folder_of(
        a_pdf=pdf_of("One", "", "Two"),
        b_pdf=pdf_of(None),
        c_pdf=pdf_of("Secret", trailer=LOCK),
        d_pdf=b"<html>Not found",
        e_pdf=Pdf().page().saved().replace(b"/Count 1", b"/Count 2001"),
        f_pdf=pdf_of("Cover", None),
        g_txt=b"Plain",
    )
    for more in ((), ("--retry-failed",)):
        done = batch.run("--json", *more, source="in", code=3)
        assert done.json["failures"] == {"unreadable": 5}
    assert sorted(llm.prompts) == ["One\n\nTwo", "Plain"]
    reasons = [
        "",
        "a scan with no text",
        "encrypted",
        "damaged",
        "the limit is 2,000",
        "page 2",
        "",
    ]
    assert all(map(str.__contains__, batch.column("error"), reasons))
    assert "5 of the rows, first at b.pdf" in done.err


def test_a_folder_of_tables_is_not_taken_over_by_a_pdf_or_a_logo():
    folder_of(rows_csv=b"text\na\n", about_pdf=pdf_of("About"), logo_png=image_of())
    assert "other files (about.pdf, logo.png)" in refusal("in")


def test_only_the_pages_that_the_prompt_lacks_are_shown(batch, seeing):
    Path("in.pdf").write_bytes(pdf_of("Cover", None))
    batch.run("--image", "file", source="in.pdf")
    assert batch.column("answer") == ["Cover [(556, 556)]"]
    batch.run("--image", "file", source="in.pdf", prompt="Read")
    assert batch.column("answer") == ["Read [(556, 556), (556, 556)]"]


def test_a_folder_of_images_goes_upright_and_within_the_limits(batch, seeing):
    (turned := Image.Exif())[0x0112] = 6
    two = {"save_all": True, "append_images": [Image.new("RGB", (3, 3))]}
    folder_of(
        a_jpg=image_of(kind="JPEG", exif=turned),
        b_png=image_of((4000, 2000)),
        c_tif=image_of(kind="TIFF", **two),
        d_png=image_of((9000, 9000), "1", 1),
        e_png=image_of((400, 400))[:200],
        README_md=b"About",
    )
    batch.run(source="in", prompt="See", code=3)
    sizes = ["[(20, 40)]", "[(2000, 1000)]", "[(40, 20), (3, 3)]"]
    assert batch.column("answer") == [*(f"See {size}" for size in sizes), "", ""]
    assert re.search("the limit is 64,000,000.*damaged", str(batch.column("error")))


@pytest.mark.parametrize(("mode", "colour", "seen"), [("RGBA", 0, 255), ("I;16", 32768, 128)])
def test_transparent_and_deep_images_keep_their_look(mode, colour, seen):
    (found,) = pictures.of_image(image_of(mode=mode, colour=colour))
    assert opened(found.url).getpixel((0, 0)) == (seen,) * 3


@pytest.mark.parametrize("name", ["twelve-bit.png", "white-on-clear.png"])
def test_a_picture_with_something_on_it_is_never_sent_blank(name):
    (found,) = pictures.of_image((CASES / name).read_bytes())
    darkest, lightest = opened(found.url).convert("L").getextrema()
    assert lightest - darkest > 128


@pytest.mark.parametrize(
    ("mode", "ground", "ink", "kind"),
    [
        ("RGBA", (0, 0, 0, 0), "black", "PNG"),
        ("RGBA", (255, 255, 255, 0), (255, 255, 255, 160), "WEBP"),
        ("LA", (255, 0), (255, 255), "PNG"),
        ("I;16", 1000, 20, "TIFF"),
        ("I", -2000, 900, "TIFF"),
        ("F", 0.9, 0.1, "TIFF"),
        ("CMYK", (0, 0, 0, 0), (0, 0, 0, 255), "JPEG"),
    ],
)
def test_ink_stands_out_in_every_kind_of_image(mode, ground, ink, kind):
    (image := Image.new(mode, (64, 64), ground)).paste(Image.new(mode, (32, 32), ink), (16, 16))
    image.save(held := io.BytesIO(), kind)
    seen = opened(pictures.of_image(held.getvalue())[0].url).convert("L")
    assert abs(seen.getpixel((2, 2)) - seen.getpixel((32, 32))) > 128


def deep_png(*levels):
    """A row of grey pixels, with 16 bits for each colour. Pillow cannot write that."""
    head = struct.pack(">2I5B", len(levels), 1, 16, 2, 0, 0, 0)
    row = b"\0" + b"".join(level.to_bytes(2) * 3 for level in levels)
    chunks = b"IHDR" + head, b"IDAT" + zlib.compress(row), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def test_twelve_bits_of_colour_are_not_sent_as_black():
    for white in (4095, 65535):
        (found,) = pictures.of_image(deep_png(*[0] * 8, *[white] * 8))
        assert opened(found.url).convert("L").getextrema() == (0, 255)
    with pytest.raises(Unreadable, match="shows as black"):
        pictures.of_image(deep_png(0, 255))


def test_every_frame_of_an_animation_is_shown():
    more = {"save_all": True, "append_images": [Image.new("RGB", (40, 20), "blue")]}
    for kind in ("GIF", "PNG"):
        assert len(pictures.of_image(image_of(kind=kind, **more))) == 2


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [("MAX_MEMORY_BYTES", 200 << 20, "200 MiB of memory"), ("MAX_SECONDS", 0.01, "0.01 seconds")],
)
def test_a_file_over_a_limit_is_one_failed_row(monkeypatch, limit, value, reason):
    monkeypatch.setattr(process, limit, value)
    before = psutil.Process().children()
    folder_of(a_pdf=shapes(3_000_000), b_txt=b"Plain")
    assert [reason in str(failure_of(row.request.body)) for row in rows_of("in")] == [True, False]
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize("trial", [{"limit": 2}, {"sample": 2}])
@pytest.mark.parametrize("kind", ["pdf", "pdf.gz", "eml", "png", "column"])
def test_a_trial_opens_only_its_own_documents(monkeypatch, trial, kind):
    calls = []

    def run(_, function, *args):
        calls.append(function)
        return function(*args)

    monkeypatch.setattr(process.LimitedProcess, "run", run)
    Path("in").mkdir()
    for n in range(6):
        (message := EmailMessage()).add_attachment(data := pdf_of(f"No{n}"), "application", "pdf")
        made = {"pdf": data, "pdf.gz": gzip.compress(data), "eml": bytes(message)}
        Path("in", f"No{n}.{kind.replace('column', 'png')}").write_bytes(made.get(kind, image_of()))
    if kind == "column":
        Path("in.csv").write_text("photo\n" + "".join(f"in/No{n}.png\n" for n in range(6)))
        rows = rows_of("in.csv", "See", image="photo", **trial)
    else:
        prompt = {"eml": "{{ attachment_text }}", "png": "See"}.get(kind, "{{ text }}")
        rows = rows_of("in", prompt, **trial)
    assert [failure_of(row.request.body) for row in rows] == [None] * len(calls) == [None] * 2
    if kind in made:  # each has its own text, though all were unpacked in one place
        assert all(row.cells[-1].endswith(row.cells[0][:3]) for row in rows)


def test_one_worker_reads_every_file_and_is_replaced_after_a_crash():
    with closing(process.LimitedProcess()) as reader:
        assert reader.run(os.getpid) == reader.run(os.getpid) != os.getpid()
        with pytest.raises(Unreadable, match="crashed"):
            reader.run(os._exit, 139)
        assert reader.run(pdf.read, pdf_of("One"), "none").text == "One"


def test_a_script_needs_no_main_guard_and_runs_once():
    Path("in.pdf").write_bytes(pdf_of("One"))
    Path("psutil.py").write_text("raise SystemExit('a file in the current folder was imported')")
    (script := Path("bin/job.py")).parent.mkdir()
    script.write_text("from tests.rig.batches import prompts_of\nprint(prompts_of('in.pdf'))")
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, script], env=settings) == b"['One']\n"


def test_a_column_holds_paths_beside_the_input_or_the_images_themselves(batch, seeing):
    folder_of(a_png=image_of(), rows_csv=b"photo\na.png\nb.png\nhttp://127.0.0.1:9/a.png\n")
    batch.run("--image", "photo", source="in/rows.csv", prompt="See", code=3)
    assert batch.column("answer")[0] == "See [(40, 20)]"
    assert re.search("no file b.png.*not fetched", str(batch.column("error")))
    pq.write_table(pa.table({"photo": [{"bytes": image_of(), "path": "x"}, None]}), "in.parquet")
    batch.run("--image", "photo", source="in.parquet", prompt="See", code=3)
    assert batch.column("error") == ["", "unreadable: it has no image"]
    assert "no column 'foto'" in refusal("in.parquet", "See", image="foto")


def test_attachments_are_read_only_when_asked_for(batch, seeing):
    for name, attached in (("in.eml", pdf_of("Total 9")), ("scan.eml", pdf_of(None))):
        (message := EmailMessage()).set_content("Hello")
        message.add_attachment(attached, "application", "octet-stream", filename="bill.pdf")
        message.add_attachment("é", filename="note.txt")
        message.add_attachment(image_of(), "image", "png", filename="photo.png")
        Path(name).write_bytes(bytes(message))
    assert "Total" not in prompts_of("in.eml", "{{ row }}")[0]
    batch.run("--image", "attachments", source="in.eml", prompt="{{ attachment_text }}")
    assert batch.column("answer") == ["bill.pdf:\nTotal 9\n\nnote.txt:\né [(40, 20)]"]
    Path("out.csv").unlink()
    batch.run(source="scan.eml", prompt="{{ attachment_text }}", code=3)
    assert "in bill.pdf, page 1 of the PDF is a scan" in batch.column("error")[0]
    batch.run("--image", "attachments", source="scan.eml")
    assert batch.column("answer") == ["Hello [(556, 556), (40, 20)]"]


@pytest.mark.parametrize("spelling", [b"base64  ", b"BASE64 (as sent)", b"\n base64"])
def test_a_mails_parts_are_decoded_however_their_encoding_is_spelt(spelling):
    (message := EmailMessage()).set_content("Hello", cte="base64")
    message.add_attachment(pdf_of("Total 9"), "application", "pdf", filename="bill.pdf")
    Path("in.eml").write_bytes(bytes(message).replace(b"base64", spelling))
    assert prompts_of("in.eml", "{{ text }} {{ attachment_text }}") == ["Hello bill.pdf:\nTotal 9"]


def test_the_planner_counts_images_and_refuses_a_model_that_cannot_see(cli):
    folder_of(a_png=image_of((1024, 1024)))
    words = ("batch", "in", "--prompt", "See", "--dry-run", "--json", "--model")
    assert "reads only text" in cli(*words, "r1-distill-8b", code=2).err
    for host in ("gpu", "graviton"):
        assert cli(*words, "qwen3-vl-8b", "--host", host).json["input_tokens"] == 1030


@given(st.sampled_from([pdf_of("One", None), image_of(), image_of(kind="TIFF")]), st.data())
def test_damage_gives_a_reason_or_some_content(whole, data):
    at = data.draw(st.integers(6, len(whole)))
    damaged = whole[:at] + data.draw(st.binary(max_size=4)) + whole[at + 4 :]
    try:
        found = pdf.read(damaged, "all") if whole[:1] == b"%" else [pictures.of_image(damaged)]
    except Unreadable as error:
        found = [str(error)]
    assert any(found)


def test_a_trial_with_images_refuses_a_misspelt_key(cli, llm):
    Image.new("RGB", (8, 8), "red").save("a.png")
    Path("in.jsonl").write_text('{"photo": "a.png", "shop": {"city": "Oslo"}}\n' * 2)
    job = ("in.jsonl", "-o", "out.csv", "--image", "photo", "--prompt", "In {{ shop.ctiy }}?")
    said = cli("batch", *job, "--limit", 1, "--endpoint", llm.url, "--model", "m", code=2).err
    assert ("which no record in this trial has" in said, llm.bodies) == (True, [])
