"""Plant passages in long texts, and see whether real models find them through --chunk.

usage: python benchmarks/long_documents.py search
       python benchmarks/long_documents.py facts [--model NAME] [--context N] [--documents N]

The texts around them are Python's own help topics. Both run their model on this machine.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from targets import Target, verdict

from infer_cli import Session
from infer_cli.batch.parts.split import split
from infer_cli.config.options import Options
from infer_cli.model_files import tokenizer
from infer_cli.model_files.lookup import look_up

MINI, CHUNK = "sentence-transformers/all-MiniLM-L6-v2", 200
# Each passage, and a question that shares few of its words.
PASSAGES = {
    "Descale the kettle monthly by boiling white vinegar in it.": "How do I remove limescale?",
    "Tenants must give sixty days' notice before moving out.": (
        "When must I tell my landlord that I am leaving?"
    ),
    "The ferry to the island stops running in high winds.": "Does bad weather cancel the boat?",
    "Store the vaccine between two and eight degrees.": "How cold should the medicine be kept?",
    "Prune the apple trees in late winter, before the buds swell.": (
        "When do I cut back an orchard?"
    ),
    "Employees earn two days of paid leave for each month worked.": (
        "How much holiday do staff get?"
    ),
    "The warranty is void if the battery has been in water.": "Is a wet device still guaranteed?",
    "Dogs are allowed on the beach only from October to March.": (
        "Can I take my pet to the seaside?"
    ),
    "Knead the dough for ten minutes and let it rise overnight.": "How is the bread prepared?",
    "Late invoices bear interest of four percent a year.": (
        "What is the penalty for an overdue bill?"
    ),
    "Change the engine oil every ten thousand kilometres.": (
        "How often does the car need servicing?"
    ),
    "The museum is free to enter on the first Sunday of a month.": (
        "When does the gallery cost nothing?"
    ),
    "In a fire, take the stairs and gather in the car park.": "Where do we go in an evacuation?",
    "The violin was made in Cremona and restored in Paris.": "Where does the instrument come from?",
    "Cabin bags may weigh no more than seven kilograms.": "What is the limit for hand luggage?",
    "Disputes go to arbitration in Geneva under Swiss law.": (
        "Where are legal disagreements settled?"
    ),
    "Bees are fed sugar syrup when the autumn flowers fail.": (
        "What does a hive eat without nectar?"
    ),
    "Wash the sweater by hand and dry it flat, in the shade.": "How do I clean woollen clothes?",
    "The summit is a six-hour climb from the last hut.": "How long is the hike up the mountain?",
    "Students who fail an exam may sit it again in August.": "Can a pupil retake a test?",
}
NAMES = "Okafor Lindqvist Tanaka Moreau Petrov Alvarez Brennan Haddad Kowalski Nguyen Rossi Weber"
TOWNS = "Oslo Lisbon Krakow Nairobi Osaka Quito Perth Tampere Leeds Graz Cork Porto"
PROMPT = (
    "{{ text }}\n\nWho is the buyer, to which town do the goods go, and what is the order number?"
)
FIELDS = {"buyer": "string", "town": "string", "order_number": "integer"}


def counter_for(name: str) -> Callable[[str], int]:
    model = look_up(Options(model=name, local=True)).found
    return tokenizer.counter(model, model.any_weights) or sys.exit("It has no tokenizer here.")


def filler(chance: random.Random, characters: int) -> list[str]:
    """Take paragraphs that follow each other, from a random place."""
    found = [" ".join(p.split()) for p in "\n\n".join(dict.fromkeys(topics.values())).split("\n\n")]
    prose, taken = [p for p in found if len(p) > 80 and p.endswith(".")], list[str]()
    at = chance.randrange(len(prose))
    while sum(map(len, taken)) < characters:
        taken.append(prose[(at + len(taken)) % len(prose)])
    return taken


def search(session: Session) -> list[Target]:
    from semantic_text_splitter import TextSplitter

    def embedded(texts: list[str], **more: Any) -> list[dict[str, Any]]:
        rows = [{"text": text} for text in texts]
        done = session.batch(rows, embed="{{ text }}", model=MINI, local=True, **more)
        assert done.records and not done.failed
        return list(done.records)

    count, asked = (
        counter_for(MINI),
        np.array([r["embedding"] for r in embedded([*PASSAGES.values()])]),
    )
    other = TextSplitter.from_callback(count, CHUNK - 2, overlap=CHUNK // 8)
    splitters: dict[str, Callable[[str], list[str]]] = {
        "--chunk": lambda text: [text[start:end] for start, end in split(text, CHUNK - 2, count)],
        "semantic-text-splitter": other.chunks,
    }
    hits, sizes, resent = ({name: list[int]() for name in splitters} for _ in range(3))
    for seed in range(30):
        found = filler(chance := random.Random(seed), 30_000)
        for passage, at in zip(
            PASSAGES, chance.sample(range(len(found)), len(PASSAGES)), strict=True
        ):
            sentences = re.split(r"(?<=\.) ", found[at])
            sentences.insert(chance.randint(0, len(sentences)), passage)
            found[at] = " ".join(sentences)
        text = "\n\n".join(found)
        theirs = embedded(cut := other.chunks(text))
        theirs = [row | {"chunk": chunk} for row, chunk in zip(theirs, cut, strict=True)]
        for name, rows in zip(splitters, (embedded([text], chunk=CHUNK), theirs), strict=True):
            best = (asked @ np.array([row["embedding"] for row in rows]).T).argmax(axis=1)
            hits[name] += [p in rows[at]["chunk"] for p, at in zip(PASSAGES, best, strict=True)]
            sizes[name].append(len(rows))
            before = set(splitters[name](text))
            for at in chance.sample(range(len(found)), 5):
                edited = "\n\n".join(
                    [*found[:at], f"{found[at]} {found[0][:200]}", *found[at + 1 :]]
                )
                resent[name].append(len(set(splitters[name](edited)) - before))
    for name in splitters:
        print(
            f"{name}: the first hit is right for {sum(hits[name])} of {len(hits[name])} questions, "
            f"among {sum(sizes[name])} chunks. An edit changes {np.mean(resent[name]):.1f}, and at "
            f"most {max(resent[name])}."
        )
    ours, others = ([float(sum(one))] for one in hits.values())
    return [Target("Right first hits, against the other splitter", ours, others, 0.95)]


def facts(session: Session, model: str, context: int, documents: int) -> list[Target]:
    count, rows, wanted = counter_for(model), [], []
    for seed in range(documents):
        chance = random.Random(seed)
        values = (
            chance.choice(NAMES.split()),
            chance.choice(TOWNS.split()),
            chance.randrange(10**4, 10**5),
        )
        planted = ["The buyer is {}.", "The goods go to the town of {}.", "The order number is {}."]
        planted = [words.format(value) for words, value in zip(planted, values, strict=True)]
        found = filler(chance, 50 * context)
        assert count(" ".join(found)) >= 10 * context
        rows.append({"text": " ".join([found[0], *planted])})
        for at, words in zip(
            (len(found), len(found) // 2, 0), chance.sample(planted, 3), strict=True
        ):
            found.insert(at, words)
        rows.append({"text": "\n\n".join(found)})
        wanted.append(dict(zip(FIELDS, values, strict=True)))
    properties = {name: {"type": kind} for name, kind in FIELDS.items()}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*FIELDS],
        "additionalProperties": False,
    }
    how: dict[str, Any] = {"model": model, "local": True, "context": context, "max_tokens": 60}
    done = session.batch(rows, prompt=PROMPT, schema=schema, chunk="auto", **how)
    in_short = in_both = 0
    records = done.records or []
    for right, short, long in zip(wanted, records[::2], records[1::2], strict=True):
        print(
            json.dumps(
                [
                    right,
                    *(
                        {name: row[name] for name in (*right, "parts", "error")}
                        for row in (short, long)
                    ),
                ]
            )
        )
        known = [name for name in right if short[name] == right[name]]
        in_short, in_both = in_short + len(known), in_both + sum(long[n] == right[n] for n in known)
    print(f"{model} finds {in_both} of the {in_short} facts that it finds in a short text.")
    return [Target("Facts found in long texts", [in_both], [max(in_short, 1)], 0.95)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=("search", "facts"))
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--context", type=int, default=768)
    parser.add_argument("--documents", type=int, default=14)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["INFER_CLI_HOME"] = home  # the usual one would give an earlier run's answers
        if asked.which == "search":
            return verdict(search(Session()))
        return verdict(facts(Session(), asked.model, asked.context, asked.documents))


if __name__ == "__main__":
    sys.exit(main())
