"""Tickets whose label a stand-in large model knows, and a stand-in for the cheap model's engine."""

import csv
import random
import zlib
from pathlib import Path

import numpy as np

from infer_cli.api.batch import agree
from infer_cli.batch.protocol.reply import Outcome
from infer_cli.http.replies import Reply

WORDS = {
    "card": ["card", "pin", "chip", "contactless"],
    "loan": ["loan", "mortgage", "interest", "borrow"],
    "fraud": ["stolen", "scam", "fraud", "thief"],
}
LABELS = ("--labels", ",".join(WORDS))
FILLERS = ["please help with", "a question on", "about my", "urgent:", "hello,", "tell me of"]


def tickets(count, start=0):
    """One in five mixes two topics, and only its number says which counts."""
    found = []
    for number in range(start, start + count):
        chance = random.Random(number)
        own, other = (WORDS[name] for name in chance.sample([*WORDS], 2))
        words = [chance.choice(own), chance.choice(other if chance.random() < 0.2 else own)]
        found.append(f"{chance.choice(FILLERS)} {' '.join(words)} {number}")
    return found


def label_of(prompt):
    *_, one, other, number = prompt.split()
    word = (one, other)[zlib.crc32(number.encode()) % 2]
    return next(label for label, words in WORDS.items() if word in words)


def write(texts, name="in.csv"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(zip(["text", *texts]))


def read(name="out.csv"):
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def agreement(rows):
    return sum(row["label"] == label_of(row["text"]) for row in rows) / len(rows)


class BagOfWords:
    """Takes the place of the local engine, which tests/batch/agree/test_real_models.py runs."""

    embeds, model_id = True, "bag-of-words"

    def __init__(self, monkeypatch):
        self.texts, self.on_read = [], lambda: None
        monkeypatch.setattr(agree, "LocalModel", lambda *_: self)

    def _outcome(self, text):
        self.texts.append(text)
        if len(text) > 500:
            return Outcome(None, "too_long", "input is too large to process")
        marks = [zlib.crc32(word.encode()) % 61 for word in text.split() if not word.isdecimal()]
        vector = np.bincount(marks, minlength=61).tolist()
        return Outcome(Reply(200, {"data": [{"embedding": vector}]}))

    def read(self, owner, tasks, count, keep):
        self.on_read()
        keep([(task.number, self._outcome(task.request.body["input"])) for task in tasks])
