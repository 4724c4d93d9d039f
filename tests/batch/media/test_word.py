"""Word files. mammoth is the second reader."""

import html
import io
import re
from pathlib import Path

import docx
import mammoth
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infer_cli.batch.media import word
from infer_cli.batch.rows.record import Unreadable
from tests.rig.batches import failures_of, prompts_of
from tests.rig.samples.inputs import message
from tests.rig.samples.word_files import paragraph, run, table, text_box, word_file

BY = 'w:id="9" w:author="A"'
NOTE = '<w:r><w:footnoteReference w:id="{}"/></w:r>'
WRAPPERS = [
    f"<w:ins {BY}>{{}}</w:ins>",
    f"<w:del {BY}>{{}}</w:del>",
    f"<w:moveFrom {BY}>{{}}</w:moveFrom>",
    f"<w:moveTo {BY}>{{}}</w:moveTo>",
    "<w:sdt><w:sdtContent>{}</w:sdtContent></w:sdt>",
    "<w:smartTag>{}</w:smartTag>",
    '<w:hyperlink w:anchor="a">{}</w:hyperlink>',
]
words = st.integers(0, 999).map(lambda n: f"w{n} ")
inline = st.recursive(
    words.map(run) | words.map(text_box),
    lambda inner: st.builds(str.format, st.sampled_from(WRAPPERS), inner),
    max_leaves=3,
)
blocks = st.recursive(
    st.lists(inline, min_size=1, max_size=3).map(lambda some: paragraph(*some)),
    lambda inner: (
        st.lists(st.tuples(inner, inner), min_size=1, max_size=2).map(lambda rows: table(*rows))
        | inner.map(WRAPPERS[4].format)
    ),
    max_leaves=5,
)


def by_mammoth(data):
    return html.unescape(re.sub("<[^>]*>", " ", mammoth.convert_to_html(io.BytesIO(data)).value))


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(blocks, min_size=4, max_size=8))
def test_it_has_the_words_that_another_reader_finds(body):
    data = word_file(paragraph("w0 ", NOTE.format(2)), *body, footnotes=["w1 w2"])
    ours, theirs = (
        sorted(re.findall(r"w\d+", text)) for text in (word.read(data), by_mammoth(data))
    )
    assert ours == theirs


def test_a_contract_as_word_shows_it_with_its_changes_accepted():
    gone = f"<w:del {BY}><w:r><w:delText>30</w:delText></w:r></w:del>"
    hidden = "<w:r><w:rPr><w:vanish/></w:rPr><w:t>secret</w:t></w:r>"
    field = f'<w:fldSimple w:instr="DATE">{run("1 May")}</w:fldSimple>'
    half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    wide = f'<w:tcPr><w:gridSpan w:val="2"/></w:tcPr>{paragraph("Total")}'
    rows = table(["Item", "In", "Out"], ["Lamp", "", "7"], [wide, "9"], ["Old", "1", "2"])
    rows = f"<w:tr><w:trPr><w:del {BY}/></w:trPr>".join(rows.rsplit("<w:tr>", 1))
    data = word_file(
        paragraph('<w:pPr><w:pStyle w:val="Heading2"/></w:pPr>', "Terms"),
        paragraph("Pay in ", gone, WRAPPERS[0].format(run("45")), " days", hidden, NOTE.format(3)),
        paragraph(f"<w:pPr><w:rPr><w:del {BY}/></w:rPr></w:pPr>", "From "),
        paragraph(field, "<w:r><w:tab/><w:t>A</w:t><w:noBreakHyphen/><w:t>1 </w:t></w:r>", half),
        rows,
        paragraph(text_box("Keep dry")),
        header="Acme",
        footer="Page",
        footnotes=["Unused", "Working days."],
    )
    assert word.read(data).split("\n\n") == [
        *("Acme", "## Terms", "Pay in 45 days[Footnote 1]", "From 1 May\tA-1 (1)/(2)"),
        *("Item | In | Out\nLamp |  | 7\nTotal |  | 9", "Keep dry"),
        *("[Footnote 1] Working days.", "Page"),
    ]


def in_font(font, text):
    return f'<w:r><w:rPr><w:rFonts w:ascii="{font}"/></w:rPr><w:t>{text}</w:t></w:r>'


def complex_field(code, shown):
    mark = '<w:r><w:fldChar w:fldCharType="{}"/></w:r>'.format
    return f"{mark('begin')}{code}{mark('separate')}{run(shown)}{mark('end')}"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (paragraph("5 ", in_font("Symbol", "m"), "g"), "5 \u03bcg"),
        (paragraph('<w:r><w:sym w:font="Wingdings 2" w:char="F052"/></w:r>'), "\u2611"),
        (paragraph("2", "<m:d><m:e><m:r><m:t>3+4</m:t></m:r></m:e></m:d>"), "2(3+4)"),
        (paragraph("Dear ", complex_field(complex_field("", "F"), "Ms")), "Dear Ms"),
        (table(["a", table(["1", "2"]), "c"]), "a | 1; 2 | c"),
    ],
)
def test_it_reads_what_word_shows(body, text):
    assert word.read(word_file(body)) == text


@pytest.mark.parametrize(("is_on", "text"), [(True, "First\n\nBody"), (False, "Body")])
def test_a_header_that_is_switched_off_is_not_read(is_on, text):
    (made := docx.Document()).add_paragraph("Body")
    made.sections[0].first_page_header.paragraphs[0].text = "First"
    made.sections[0].different_first_page_header_footer = is_on
    made.save(saved := io.BytesIO())
    assert word.read(saved.getvalue()) == text


def test_clauses_have_their_numbers():
    forms = [("upperRoman", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{form}"/>'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for at, (form, text) in enumerate(forms)
    )
    again = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
    lists = f'<w:abstractNum w:abstractNumId="70">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{key}"><w:abstractNumId w:val="70"/>{more}</w:num>'
        for key, more in ((71, ""), (72, again))
    )
    listed = '<w:pPr><w:numPr><w:ilvl w:val="{}"/><w:numId w:val="{}"/></w:numPr></w:pPr>'
    body = [paragraph(listed.format(at, 71), "x") for at in (0, 1, 2, 2, 1, 2, 0, 1)]
    body += [paragraph(listed.format(0, 72), "x")] * 2
    body += [paragraph('<w:pPr><w:pStyle w:val="ListBullet"/></w:pPr>', "x")]
    numbers = word.read(word_file(*body, numbering=lists)).split()[::2]
    assert " ".join(numbers) == "I. I.1 (a) (b) I.2 (a) II. II.1 IX. X. -"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (paragraph("a") + "<w:altChunk/>", "another document"),
        (paragraph("a", NOTE.format(5)), "footnote is missing"),
        (paragraph("a", "<w:r><w:object><v:OLEObject/></w:object></w:r>"), "embeds another"),
        (paragraph('<w:r><w:sym w:font="Odd" w:char="F041"/></w:r>'), "only the font Odd"),
        (paragraph(), "has no text"),
    ],
)
def test_a_file_that_cannot_be_read_whole_fails(body, reason):
    with pytest.raises(Unreadable, match=reason):
        word.read(word_file(body, header="Acme"))


def test_a_file_is_a_row_alone_in_a_folder_and_in_mail():
    Path("in").mkdir()
    data, old = word_file(paragraph("Hello")), word.OLE + b"\xa1\xb1\x1a\xe1" + bytes(600)
    files = {
        "a.docx": data,
        "b": data,
        "c.doc": old,
        "d.docx": old + "EncryptedPackage".encode("utf-16-le"),
        "e.docx": data[:-200],
    }
    for name, content in files.items():
        Path("in", name).write_bytes(content)
    assert prompts_of("in")[:2] == ["Hello", "Hello"]
    for reason, said in zip(
        failures_of("in")[2:], ["older .doc", "encrypted", "cut short"], strict=True
    ):
        assert said in reason
    assert prompts_of("in/a.docx") == ["Hello"]
    assert "older .doc" in failures_of("in/c.doc")[0]
    (mail := message("See this.")).add_attachment(
        data, "application", "octet-stream", filename="a.docx"
    )
    Path("in.eml").write_bytes(bytes(mail))
    assert prompts_of("in.eml", "{{ attachment_text }}") == ["a.docx:\nHello"]
