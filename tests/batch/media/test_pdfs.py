"""What is read from a PDF. Poppler's pdftotext is the second reader."""

import random
import re
import subprocess

import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from infer_cli.batch.media import pdf
from infer_cli.batch.rows.record import Unreadable
from tests.rig.parts import need_programs
from tests.rig.samples.images import opened
from tests.rig.samples.inputs import CASES
from tests.rig.samples.pdfs import FONTS, Pdf, text

# None is one letter long, since pdftotext takes two such words for one that is spaced out.
WORDS = re.split(
    " ", "Total due 418.20 of an refund Invoice WWW illicit to be paid in May 17 co-op"
)
TURNS = {0: "1 0 0 1 0 0", 90: "0 1 -1 0 792 0", 180: "-1 0 0 -1 792 792", 270: "0 -1 1 0 0 792"}


def read(made, drawn="none", **more):
    return pdf.read(made.saved(**more), drawn)


def poppler(data):
    need_programs("pdftotext")
    words = ["pdftotext", "-layout", "-", "-"]
    return subprocess.run(words, input=data, capture_output=True, check=True).stdout.decode()


def lines(found):
    return [line.split() for line in found.splitlines() if line.strip()]


def drawn_somehow(chance, words, x, y, size):
    """The ways in which programs write the same words."""
    font, kerned = chance.choice(list(FONTS)), ") -330 (".join(words.split())
    letters = " ".join(f"({letter}) Tj" for letter in words)
    return chance.choice(
        [
            text(words, x, y, size, font),
            text(words, x, y, size, font, "0.2 Tc 90 Tz"),
            f"BT /{font} {size} Tf {x} {y} Td [({kerned})] TJ ET\n",
            f"BT /{font} 1 Tf {size} 0 0 {size} {x} {y} Tm {letters} ET\n",
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_tables_and_prose_read_as_pdftotext_lays_them_out(seed):
    chance, made, tables = random.Random(seed), Pdf(), []
    for _ in range(chance.randint(1, 2)):
        size, turn = chance.choice([7, 9, 11]), chance.choice(list(TURNS))
        tables.append(rows := [[f"Head{n}" for n in range(chance.randint(2, 4))]])
        for _ in range(chance.randint(1, 12)):
            cells = (chance.sample(WORDS, chance.randint(0, 2)) for _ in rows[0][1:])
            rows.append(["Row", *map(" ".join, cells)])
        placed = [
            (cell, 40 + 170 * column, 600 - 1.5 * size * line)
            for line, row in enumerate(rows)
            for column, cell in enumerate(row)
            if cell
        ]
        placed += [(" ".join(chance.sample(WORDS, 9)), 40, 700 - 14 * n) for n in range(3)]
        chance.shuffle(placed)
        drawn = "".join(drawn_somehow(chance, *cell, size) for cell in placed)
        made.page(f"{TURNS[turn]} cm {drawn}", more=f"/Rotate {turn}", size="792 792")
    found = read(made)
    assert not found.missing
    assert lines(found.text) == lines(poppler(made.saved()))
    below = iter(line for line in found.text.splitlines() if line.startswith(("Head", "Row")))
    for head, *rows in tables:
        starts = [found.start() for found in re.finditer("Head", next(below))]
        for row, line in zip(rows, below, strict=False):
            cut = [line[a:b].strip() for a, b in zip(starts, [*starts[1:], None], strict=True)]
            assert cut == row, head


@pytest.mark.parametrize("name", ["empty-cells", "turned", "broken-words"])
def test_known_cases_read_as_pdftotext_lays_them_out(name):
    data = (CASES / f"{name}.pdf").read_bytes()
    assert lines(pdf.read(data, "none").text) == lines(poppler(data))


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        (text("418") + text("2", 92, 604, 7), "418 2"),
        (r"BT /T 12 Tf 72 600 Td [(f) -80 (\310) 413 (ur)] TJ ET", "für"),
        (text("km") + text("2", 88, 604, 7), "km2"),
        (text("Bold") + text("Bold", 72.3), "Bold"),
        (text("TITLE", state="3 Tc"), "TITLE"),
        (text("On it") + text("Off it", 900), "On it"),
        (text("Paid") + "0.7 0.7 -0.7 0.7 0 0 cm " + text("COPY", 400, 300, 60), "COPY Paid"),
        (
            text("A long cell that runs over") + text("the next", 120),
            "A long cell that runs over the next",
        ),
    ],
)
def test_awkward_drawing_keeps_its_words(drawn, expected):
    found = read(Pdf().page(drawn)).text
    assert " ".join(sorted(found.split()) if "COPY" in found else found.split()) == expected


def mapped(made, letters):
    """A font that draws these letters for a, b, c and so on."""
    pairs = " ".join(f"<{97 + n:x}> <{c.encode('utf-16-be').hex()}>" for n, c in enumerate(letters))
    table = f"1 begincodespacerange <00> <ff> endcodespacerange {len(letters)} beginbfchar {pairs}"
    table = made.add("", f"begincmap {table} endbfchar endcmap")
    return f"/M << /Type /Font /Subtype /Type1 /BaseFont /Courier /ToUnicode {table} >>"


def test_other_scripts_are_in_reading_order():
    fonts = mapped(made := Pdf(), "שלוםע日本語😀")
    made.page(text("dbce 42 dcba", font="M"), fonts=fonts)
    down = [
        text(c, 300 - 20 * (n // 3), 600 - 12 * (n % 3), font="M") for n, c in enumerate("fghhgf")
    ]
    made.page("".join(down), fonts=fonts).page(text("i", font="M"), fonts=fonts)
    assert lines(read(made).text) == [["שלום", "42", "עולם"], ["日本語"], ["語本日"], ["😀"]]


def test_a_form_has_its_values_in_its_text_and_in_its_picture():
    data = (CASES / "filled-form.pdf").read_bytes()
    found = pdf.read(data, "all")
    assert " ".join(found.text.split()) == "Item: Desk lamp Amount: 418.20 Urgent: [x]"
    page, scale = opened(found.pictures[0].url).convert("L"), 200 / 72
    top = page.height - 170 * scale
    assert page.crop((95 * scale, top, 150 * scale, top + 14 * scale)).getextrema()[0] < 80


def test_every_kind_of_field_and_annotation_is_read():
    made = Pdf()
    font = "/Resources << /Font << /F << /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    look = made.add(f"/Subtype /Form /BBox [0 0 200 20] {font}", text("PAID 3 May", 2, 5))
    over = "/QuadPoints [70 612 105 612 70 596 105 596]"
    kinds = [
        "/Widget /FT /Ch /T (a) /Ff 131072 /Opt [[(fr) (France)] [(de) (Germany)]] /V (de)",
        "/Widget /FT /Tx /T (b) /Ff 4096 /V (One\\rTwo)",
        "/Widget /FT /Tx /T (c) /F 2 /V (Hidden)",
        "/Widget /FT /Btn /T (d) /V /Off /AS /Off",
        "/FreeText /Contents (Typed)",
        f"/Stamp /AP << /N {look} >>",
        "/Text /Contents (Check this)",
        f"/StrikeOut {over}",
    ]
    added = [
        made.add(f"<< /Type /Annot /Rect [72 {500 - 40 * n} 272 {520 - 40 * n}] /Subtype {kind} >>")
        for n, kind in enumerate(kinds)
    ]
    made.page(text("Never") + text("again", 120), more=f"/Annots [{' '.join(added)}]")
    found = read(made, catalog=f"/AcroForm << /Fields [{' '.join(added[:4])}] >>").text
    assert " ".join(found.split()) == (
        "Never again Germany One Two [ ] Typed PAID 3 May [Comment: Check this] "
        '[Struck out: "Never"]'
    )


def test_attached_pdfs_are_read_and_a_portfolio_needs_all_of_its_files():
    assert "Total due: 418.20" in pdf.read((CASES / "portfolio.pdf").read_bytes(), "none").text
    made = Pdf().page(text("Cover"))
    file = made.add(f"<< /F (a.docx) /EF << /F {made.add('', 'PK')} >> >>")
    names = f"/Names << /EmbeddedFiles << /Names [(a.docx) {file}] >> >>"
    assert read(made, catalog=names).text == "Cover\n\n[Attached file: a.docx]"
    with pytest.raises(Unreadable, match=r"in a\.docx"):
        read(made, catalog=f"{names} /Collection << >>")


@pytest.mark.parametrize(("name", "why"), [("no-unicode-map", "font"), ("stamped-scan", "scan")])
def test_unread_writing_is_missing_unless_it_is_shown(name, why):
    data = (CASES / f"{name}.pdf").read_bytes()
    assert why in pdf.read(data, "none").missing
    shown = pdf.read(data, "scans")
    assert (len(shown.pictures), shown.missing) == (1, None)


def test_a_file_that_is_cut_short_is_not_read_in_part():
    whole = Pdf().page(text("One")).page(text("Two")).saved()
    with pytest.raises(Unreadable, match="damaged"):
        pdf.read(whole + b"9 0 obj\n<< /Length 90 >>\nstream\nBT", "none")


@pytest.mark.parametrize("at", [0, 5, 150])
def test_a_damaged_page_is_not_read_as_blank_or_in_part(at):
    drawn = "".join(text(f"Line {n * 7919}", y=700 - 14 * n) for n in range(40))
    data = Pdf().page(text("One")).page(drawn).saved()
    at += data.rindex(b">>\nstream\n") + 10
    with pytest.raises(Unreadable, match="damaged"):
        pdf.read(data[:at] + bytes(20) + data[at + 20 :], "none")


def test_an_emoji_is_read_as_a_browser_prints_it():
    emoji = f"/Span << /ActualText <FEFFD83DDE21> >> BDC {text('a', 105)} EMC "
    found = read(Pdf().page(text("Late") + emoji + text("again", 125)))
    assert lines(found.text) == [["Late", "😡", "again"]]


def test_a_file_that_is_pinned_to_a_page_is_read_and_ink_is_mentioned():
    made = Pdf()
    file = f"<< /F (a.pdf) /EF << /F {made.add('', Pdf().page(text('Inner')).saved())} >> >>"
    notes = f"<< /Subtype /FileAttachment /Rect [9 9 19 19] /FS {file} >>"
    notes += "<< /Subtype /Ink /Rect [9 9 99 99] /InkList [[9 9 99 99]] >>"
    found = read(made.page(text("Cover"), more=f"/Annots [{notes}]"))
    assert found.text == "Cover\n\n[Marks made with a pen]\n\na.pdf:\nInner"


def paper(count=30, size=15, tint="white", ink="black", turn=0):
    draw, chance = ImageDraw.Draw(page := Image.new("RGB", (850, 1100), tint)), random.Random(0)
    for line in range(count):
        words = " ".join(chance.sample(WORDS, 12))
        draw.text((80, 120 + line * size * 1.5), words, ink, ImageFont.load_default(size))
    return page.rotate(turn, Image.Resampling.BICUBIC, fillcolor=tint)


def grainy(page, amount=0.12):
    grain = Image.frombytes("L", page.size, random.Random(0).randbytes(page.width * page.height))
    return Image.blend(page, grain.convert("RGB"), amount).filter(ImageFilter.GaussianBlur(0.6))


def on_a_desk():
    (desk := Image.new("RGB", (850, 1100), "saddlebrown")).paste(
        paper().resize((600, 780)), (99, 99)
    )
    return grainy(desk.rotate(3))


def ruled():
    draw = ImageDraw.Draw(page := paper(8))
    for at in range(110, 800, 45):
        draw.line((70, at, 790, at), "black", 2)
        draw.line((at, 110, at, 790), "black", 2)
    return page


def photograph():
    colours = Image.frombytes("RGB", (12, 16), random.Random(0).randbytes(576))
    return grainy(colours.resize((850, 1100)), 0.3)


def chart():
    draw = ImageDraw.Draw(page := Image.new("RGB", (850, 1100), "white"))
    for n in range(8):
        draw.rectangle((100 + 80 * n, 800 - 70 * n, 150 + 80 * n, 900), "steelblue")
        draw.text((100 + 80 * n, 910), f"Q{n}", "black", ImageFont.load_default(16))
    return page


FOOTER, HALF = text("Scanned by the post room, page 1 of 2. " * 3, 30, 20, 8), "306 0 0 396 99 99"
BODY = "".join(text("An ordinary line of the letter, " * 2, y=600 - 15 * n) for n in range(12))
LAYER = "".join(
    text("The words of the scan, " * 3, y=700 - 16 * n, state="3 Tr") for n in range(30)
)
SCANS = {
    "plain": lambda: {"image": paper()},
    "one line": lambda: {"image": grainy(paper(1))},
    "stamped": lambda: {"image": paper(), "drawn": FOOTER + text("RECEIVED 3 May")},
    "askew and yellow": lambda: {"image": grainy(paper(tint="wheat", turn=2.5))},
    "faint": lambda: {"image": paper(ink="#999")},
    "blue paper": lambda: {"image": paper(6, tint="lightblue", ink="navy")},
    "sideways": lambda: {"image": paper(turn=90, tint="pink")},
    "negative": lambda: {"image": paper(tint="black", ink="white")},
    "photographed": lambda: {"image": on_a_desk()},
    "ruled": lambda: {"image": ruled()},
    "pasted": lambda: {"image": paper(size=22), "at": HALF, "drawn": text("Exhibit A")},
}
ORDINARY = {
    "blank": dict,
    "blank paper": lambda: {"image": grainy(paper(0))},
    "cover": lambda: {"image": photograph()},
    "cover with a title": lambda: {"image": photograph(), "drawn": text("Annual report")},
    "chart": lambda: {"image": chart()},
    "figure": lambda: {"image": chart(), "at": HALF, "drawn": text("Figure 1")},
    "drawing": lambda: {"drawn": "99 99 200 300 re S 200 200 m 400 500 l S"},
    "letterhead": lambda: {"image": paper(2), "drawn": BODY},
    "text layer": lambda: {"image": paper(), "drawn": LAYER},
    "text beneath": lambda: {"image": paper(), "drawn": LAYER.replace("3 Tr", "")},
}


@pytest.mark.parametrize("name", SCANS | ORDINARY)
def test_only_a_page_of_unread_writing_is_a_scan(name):
    found = read(Pdf().page(text("First")).page(**(SCANS | ORDINARY)[name]()))
    assert (found.missing or "").startswith("page 2 of the PDF is a scan") == (name in SCANS)
