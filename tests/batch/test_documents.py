import base64
import io
import re
from email.message import EmailMessage
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from infer_cli.batch import pdf, pictures
from infer_cli.batch.record import Unreadable
from tests.batch.conftest import Notes, prompts_of, refusal
from tests.rig.llm import stream

SCAN = "q 200 0 0 200 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID 0 EI Q"
# The standard security handler, with a user password that is not the empty one.
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >>"


def pdf_of(*pages, trailer=""):
    """A page is its text, or None for a scan."""
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
    ]
    for n, text in enumerate(pages):
        drawn = SCAN if text is None else f"BT /F 12 Tf 9 99 Td ({text}) Tj ET" * bool(text)
        about = f"/Parent 2 0 R /MediaBox [0 0 200 200] /Resources {font}"
        objects.append(f"<< /Type /Page {about} /Contents {4 + 2 * n} 0 R >>")
        objects.append(f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream")
    body = "".join(f"{n} 0 obj\n{text}\nendobj\n" for n, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R {trailer} >>\n%%EOF".encode()


def image_of(size=(40, 20), mode="RGB", colour="red", kind="PNG", **more):
    Image.new(mode, size, colour).save(held := io.BytesIO(), kind, **more)
    return held.getvalue()


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def folder_of(**files):
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", name.replace("_", ".")).write_bytes(data)


@pytest.fixture
def seeing(llm):
    """It answers with the text and the size of each image."""

    def describe(request, content):
        text, *images = [{"text": content}] if isinstance(content, str) else content
        sizes = [opened(part["image_url"]["url"]).size for part in images]
        return stream(request, f"{text['text']} {sizes}")

    llm.reply = describe


def test_a_pdf_that_cannot_be_read_fails_its_row_and_is_never_sent(batch, llm, monkeypatch):
    monkeypatch.setattr(pdf, "MAX_PAGES", 3)
    folder_of(
        a_pdf=pdf_of("One", "", "Two"),
        b_pdf=pdf_of(None),
        c_pdf=pdf_of("Secret", trailer=LOCK),
        d_pdf=b"<html>Not found",
        e_pdf=pdf_of(*"abcd"),
        f_pdf=pdf_of("Cover", None),
        g_txt=b"Plain",
    )
    for more in ((), ("--retry-failed",)):
        done = batch.run("--json", *more, source="in", code=3)
        assert done.json["failures"] == {"unreadable": 4}
    assert sorted(llm.prompts) == ["Cover", "One\n\nTwo", "Plain"]
    reasons = ["", "a scan with no text", "encrypted", "damaged", "the limit is 3", "", ""]
    assert all(map(str.__contains__, batch.column("error"), reasons))
    assert "first at f.pdf, have scanned pages" in done.err


def test_a_folder_of_tables_is_not_taken_over_by_a_pdf_or_a_logo():
    folder_of(rows_csv=b"text\na\n", about_pdf=pdf_of("About"), logo_png=image_of())
    assert prompts_of("in") == ["a"]


def test_only_the_pages_that_the_prompt_lacks_are_shown(batch, seeing):
    Path("in.pdf").write_bytes(pdf_of("Cover", None))
    batch.run("--image", "file", source="in.pdf")
    assert batch.column("answer") == ["Cover [(556, 556)]"]
    batch.run("--image", "file", source="in.pdf", prompt="Read")
    assert batch.column("answer") == ["Read [(556, 556), (556, 556)]"]


def test_a_folder_of_images_goes_upright_and_within_the_limits(batch, seeing, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 9_000_000)
    (turned := Image.Exif())[0x0112] = 6
    two = {"save_all": True, "append_images": [Image.new("RGB", (3, 3))]}
    folder_of(
        a_jpg=image_of(kind="JPEG", exif=turned),
        b_png=image_of((4000, 2000)),
        c_tif=image_of(kind="TIFF", **two),
        d_png=image_of((4000, 4000), "1", 1),
        e_png=image_of((400, 400))[:200],
        README_md=b"About",
    )
    batch.run(source="in", prompt="See", code=3)
    sizes = ["[(20, 40)]", "[(2000, 1000)]", "[(40, 20), (3, 3)]"]
    assert batch.column("answer") == [*(f"See {size}" for size in sizes), "", ""]
    assert re.search("the limit is 9,000,000.*damaged", str(batch.column("error")))


@pytest.mark.parametrize(("mode", "colour", "seen"), [("RGBA", 0, 255), ("I;16", 32768, 128)])
def test_transparent_and_deep_images_keep_their_look(mode, colour, seen):
    (found,) = pictures.of_image(image_of(mode=mode, colour=colour))
    assert opened(found.url).getpixel((0, 0)) == (seen,) * 3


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
    found = prompts_of("in.eml", "{{ attachment_text }}", notes := Notes())
    assert found == ["bill.pdf:\nTotal 9\n\nnote.txt:\né"]
    assert "a kind that is not read" in notes.said
    batch.run(source="scan.eml", prompt="{{ attachment_text }}", code=3)
    assert "in bill.pdf, the PDF is a scan" in batch.column("error")[0]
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
