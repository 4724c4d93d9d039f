import random
from itertools import pairwise

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.parts.split import split
from tests.rig.reader import count, paragraphs
from tests.rig.samples.long_texts import KINDS

PIECES = [
    *"ab. \n\n|,。中",
    "\r\n",
    "\t",
    "# T\n",
    "The end. ",
    "👩‍👩‍👧",
    "e\u0301",
    "\ud800",
    " " * 50,
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=30), max_size=300).map("".join)


def uneven(text):
    """Pieces count for more together than apart, as they may under a real tokenizer."""
    return len(text) + 3 * text.count(". ") + 5 * text.count("\n\n")


def check(text, spans, limit, counter):
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(counter(text[start:end]) <= limit for start, end in spans)
    for (start, end), (next_start, next_end) in pairwise(spans):
        assert start < next_start <= end < next_end
    assert all(one[1] <= other[0] for one, other in zip(spans, spans[2:], strict=False))


@given(texts, st.integers(16, 120), st.sampled_from([count, uneven]))
def test_spans_cover_any_text_and_fit(text, limit, counter):
    check(text, split(text, limit, counter), limit, counter)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_text_is_cut_into_well_filled_overlapping_spans(kind):
    text = KINDS[kind](random.Random(1), 20_000)
    spans = split(text, 200, count)
    check(text, spans, 200, count)
    assert count(text) / len(spans) > 80
    assert sum(one[1] > other[0] for one, other in pairwise(spans)) >= 0.9 * (len(spans) - 1)
    assert sum(end - start for start, end in spans) < 1.4 * len(text)
    edges = {found.end() for found in regex.finditer(r"\X", text)} | {0}
    assert edges.issuperset(at for span in spans for at in span)


@pytest.mark.parametrize(
    ("kind", "ends"), [("prose", "."), ("chinese", "。"), ("hindi", "।"), ("table", "|")]
)
def test_a_cut_follows_a_sentence_or_a_row(kind, ends):
    text = KINDS[kind](random.Random(2), 8000)
    for span in split(text, 200, count)[1:-1]:
        assert all(text[:at].rstrip().endswith(ends) for at in span)


@pytest.mark.parametrize("title", ["## Section {}", "{}. Terms of payment"])
def test_sections_are_cut_before_their_headings(title):
    chance = random.Random(3)
    sections = ["\n\n".join([title.format(n), *paragraphs(chance, 2)]) for n in range(30)]
    text = "\n\n".join(sections)
    starts = {text.index(section) for section in sections}
    spans = split(text, max(map(count, sections)) * 8 // 7 + 4, count)
    assert len(spans) > 10
    assert starts.issuperset(end for _, end in spans[:-1])


@pytest.mark.parametrize("kind", ["prose", "chinese", "table", "no spaces"])
def test_an_edit_changes_only_the_chunks_near_it(kind):
    chance = random.Random(4)
    text = KINDS[kind](chance, 20_000)
    before = {text[start:end] for start, end in split(text, 150, count)}
    for at in chance.sample(range(len(text)), 8):
        edited = text[:at] + KINDS[kind](chance, 90)[:90] + text[at:]
        new = [span for span in split(edited, 150, count) if edited[slice(*span)] not in before]
        assert 1 <= len(new) <= 6


@pytest.mark.parametrize("unit", ["a", "a ", "\n", " ", ".", "| ", "A\n\n"])
def test_a_text_that_repeats_itself_is_counted_only_a_few_times_over(unit):
    text, counted = unit * 10_000, []
    spans = split(text, 100, lambda piece: counted.append(len(piece)) or len(piece))
    check(text, spans, 100, len)
    assert sum(counted) < 12 * len(text)
