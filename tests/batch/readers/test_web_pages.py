"""Saved web pages. Python's own HTML parser is the second reader."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.readers import web_page
from tests.rig.batches import failures_of, prompts_of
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
