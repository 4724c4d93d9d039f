"""Saved web pages. Python's own HTML parser is the second reader."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.readers import web_page
from tests.rig.batches import failures_of, prompts_of
from tests.rig.samples.inputs import message
from tests.rig.serving import Server

TAGS = [
    "div",
    "p",
    "b",
    "h2",
    "header",
    "footer",
    "aside",
    "li",
    "pre",
    "figcaption",
    "nav",
    "main",
]
words = st.integers(0, 999).map(lambda n: f" w{n} ")
markup = st.recursive(
    words
    | words.map("<script>'<p>{}'</script>".format)
    | words.map("<style>{}</style>".format)
    | words.map("<!--{}-->".format),
    lambda inner: (
        st.builds("<{0}>{1}{2}</{0}>".format, st.sampled_from(TAGS), inner, inner)
        | st.builds("<table><caption> w5 </caption><tr><td>{}<td>{}</table>".format, inner, inner)
    ),
)


class Visible(HTMLParser):
    text = ""

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


@given(markup)
def test_it_has_the_words_that_another_reader_finds(body):
    (other := Visible()).feed(page := f"<!doctype html><p> w0 </p>{body}</html>")
    ours = web_page.read(page.encode(), None)
    assert sorted(re.findall(r"w\d+", ours)) == sorted(re.findall(r"w\d+", other.text))


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ('<meta charset="koi8-r"><p>Да'.encode("koi8-r"), "Да"),
        ('<meta content="text/html; charset=iso-8859-1"><p>5 €'.encode("cp1252"), "5 €"),
        ('<meta charset="utf-8"><p>Größe'.encode("utf-16"), "Größe"),
        (b'<?xml version="1.0" encoding="UTF-8"?><html><script src="a"/><p>Kept</p>', "Kept"),
        (b"<title>A &amp; B</title><p>One<del>old</del></p>", "A & B\n\nOne[Struck out: old]"),
    ],
)
def test_encodings_xhtml_and_titles(data, text):
    assert web_page.read(data, None).strip() == text


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> dose", "(1)/(2) dose"),
        ("<math><msup><mn>10</mn><mn>3</mn></msup><annotation>10^3</annotation></math>", "10^(3)"),
        ("<svg><text>120</text><text>45</text></svg>", "120 45"),
        ('<b style="display:table-cell">12</b><b style="display:table-cell">34</b>', "12 34"),
        ('<p style="display: flex"><b>12</b><b>34</b>', "12 34"),
        ("<ol type=a><li>Pay<li value=4>Go</ol>", "a. Pay d. Go"),
        ("<ol reversed><li>x<li>y</ol>", "2. x 1. y"),
        ('a<iframe srcdoc="<p>b</p>"></iframe>', "a b"),
        ('<x-a><template shadowrootmode="open">a</template></x-a><template>b</template>', "a"),
        ('<p hidden="until-found">a<p hidden role=tabpanel>b<p hidden>c', "a b"),
    ],
)
def test_numbers_keep_their_meaning_and_folded_text_is_read(page, words):
    assert " ".join(web_page.read(page.encode(), None).split()) == words


def test_an_attached_page_is_read_as_a_saved_one():
    def mail_with(page):
        (mail := message("See this.")).add_attachment(page, "text", "html", filename="a.html")
        Path("in.eml").write_bytes(bytes(mail))
        return "in.eml", "Read {{ text }} {{ attachment_text }}"

    assert "5 €" in prompts_of(*mail_with('<meta charset="iso-8859-15">5 €'.encode("l9")))[0]
    assert "scripts and frames" in failures_of(*mail_with(b"<script>write(5)</script>"))[0]
    assert prompts_of(*mail_with(b"<html><body></body></html>"))[0].strip() == "Read See this."


def test_what_a_browser_saves_beside_a_page_is_no_row():
    Path("in/a_files").mkdir(parents=True)
    for name, text in {"a.html": "Hi", "a_files/b.js": "var b;", "a_files/c.html": "Frame"}.items():
        Path("in", name).write_text(text)
    assert prompts_of("in") == ["Hi", "Frame"]


def test_a_page_is_a_row_and_nothing_is_fetched():
    asked = []
    with Server() as server:
        server.answer = asked.append
        Path("in").mkdir()
        links = f'<link rel="stylesheet" href="{server.url}"><img src="{server.url}">'
        page = f'<!DOCTYPE html SYSTEM "{server.url}">{links}<iframe src="{server.url}"></iframe>Hi'
        Path("in/a.html").write_text(page)
        Path("in/b").write_text(page)
        Path("in/c.htm").write_text("<div id=app></div><script>document.write('x')</script>")
        assert prompts_of("in")[:2] == prompts_of("in/a.html") * 2 == ["Hi", "Hi"]
        assert "scripts and frames are not loaded" in failures_of("in/c.htm")[0]
    assert asked == []
