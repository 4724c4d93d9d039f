"""The cheap models of --agree, on real llama.cpp."""

import numpy as np
import pytest

from infer_cli import Session
from infer_cli.batch.agree import stage
from infer_cli.batch.spec import CHEAP_MODEL, CHEAP_REVISION
from tests.rig.agree import LABELS, agreement, label_of, read, tickets, write
from tests.rig.engines import files_in
from tests.rig.hub import Hub
from tests.rig.llm import stream

pytestmark = pytest.mark.slow
TEXTS = (
    "My card has not arrived.",
    "Überweisung fehlgeschlagen, bitte prüfen!",
    "我的银行卡还没有到。",
    "لم تصل بطاقتي بعد",
    "मेरा कार्ड अभी तक नहीं आया",
    "카드가 아직 안 왔어요",
    "Two  spaces,\na line, ½ and 🙂",
)


@pytest.fixture(autouse=True)
def large(llm):
    llm.reply = lambda request, prompt: stream(request, label_of(prompt))


def test_the_default_gives_its_makers_vectors_and_learns_a_task(batch, parts, engines, monkeypatch):
    with Hub(files_in(parts.multilingual)) as hub:
        hub.revisions[CHEAP_REVISION] = CHEAP_REVISION
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        write([*tickets(400), long := "word " * 200 + "card card 0"])
        found = batch.run(*LABELS, "--agree", 0.85, "--json").json["agreement"]
        assert (found["unread"], found["asked"] < 300, engines()) == (1, True, [])
        assert agreement(rows := read()) >= 0.85
        assert (rows[-1]["text"], rows[-1]["answered_by"]) == (long, found["large_model"])

        how = {"model": f"{CHEAP_MODEL}@{CHEAP_REVISION}", "local": True}
        done = Session().batch([{"text": text} for text in TEXTS], embed="{{ text }}", **how)
    ours = np.array([row["embedding"] for row in done.records])
    assert (ours * parts.makers_vectors(TEXTS, parts.multilingual)).sum(axis=1).min() > 0.999


def test_a_chat_model_may_be_the_cheap_one(batch, engines, monkeypatch):
    monkeypatch.setattr(stage, "is_too_small", lambda *_: False)  # enough rows would take minutes
    write(tickets(8))
    words = ("--agree", 0.6, "--cheap-model", "smollm2-135m", "--json")
    found = batch.run(*LABELS, *words).json["agreement"]
    assert (found["unread"], found["asked"], engines()) == (0, 8, [])
    assert "did not learn" in found["reason"]
