"""Random sequences of runs into one output, against a simple model of what it should hold."""

import csv
import random
from pathlib import Path

import pytest

from infer_cli.batch.pipeline import sample
from tests.rig.batches import answers_in
from tests.rig.llm import stream
from tests.rig.samples.inputs import write_input

OUTPUTS = ["out.csv", "out.xlsx", "out.jsonl", "out.parquet", "out/"]
DAYS = (1, 2, 3)


class Model:
    """`held` has the output's rows by day and place, each as its text and its answer."""

    def __init__(self):
        self.held, self.recipe, self.trial, self.paid = {}, None, None, set()

    def staying(self, taken, day, trial, recipe):
        if trial and (day, trial) == self.trial and recipe != self.recipe:
            return {}
        if trial:
            return {place: row for place, row in self.held.items() if place not in taken}
        return {place: row for place, row in self.held.items() if day not in (None, place[0])}

    def is_in_doubt(self, taken, day, texts):
        """Whether a trial takes a row of this day that may be an edit of one that would stay."""
        held = {at: text for (d, at), (text, _) in self.held.items() if d == day}
        gone = {at for at, text in held.items() if text not in texts}
        new = {at for (d, at), text in taken.items() if d == day and held.get(at) != text}
        if 2 * len(gone) <= len(held) or gone <= new:  # then its place tells which row it is
            gone, new = {at for at in gone if at >= len(texts)}, new - gone
        return bool(gone and new)

    def write(self, taken, staying, trial, recipe):
        start = "".join(recipe)
        fresh = {p: (t, start + t if start + t in self.paid else None) for p, t in taken.items()}
        rows = staying | fresh
        stopped = not all(answer for _, answer in fresh.values())
        if stopped and not {row for row in self.held.values() if row[1]} <= set(rows.values()):
            return
        self.held, self.recipe, self.trial = rows, recipe, None if staying else trial


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("output", OUTPUTS)
def test_random_runs_into_one_output(batch, llm, output, seed):
    chance, model = random.Random(f"{output}{seed}"), Model()
    fresh = (f"t{n}" for n in range(1000))
    days = {day: [next(fresh) for _ in range(3)] for day in DAYS}
    recipe, allowed, sent = ("m", "a"), 0, []

    def reply(web, text):
        if len(sent) == allowed:
            return web.send(401, {"error": {"message": "stopped"}})
        sent.append(recipe[0] + text)
        return stream(web, sent[-1])

    llm.reply = reply
    for step in range(14):
        texts = days[chance.choice(DAYS)]
        change = chance.choice(["none", "none", "edit", "add", "delete", "recipe"])
        if change == "edit":
            texts[chance.randrange(len(texts))] = next(fresh)
        elif change == "add":
            texts.append(next(fresh))
        elif change == "delete" and len(texts) > 1:
            texts.pop()
        elif change == "recipe":
            recipe = chance.choice("mn"), chance.choice("ab")
        write_input(days)
        day = chance.choice([None, None, *DAYS])
        trial = chance.choice([(), (), ("--limit", 2), ("--limit", 4), ("--sample", 2)])
        rows = [((d, at), t) for d in DAYS if day in (None, d) for at, t in enumerate(days[d])]
        if trial:
            rows = rows[: trial[1]] if trial[0] == "--limit" else sample(rows, trial[1])
        taken = dict(rows)
        staying = model.staying(taken, day, trial, recipe)
        unpaid = {"".join(recipe) + text for text in taken.values()} - model.paid
        allowed = chance.choice([100, 100, 1, 2])
        in_doubt = trial and any(model.is_in_doubt(taken, d, days[d]) for d in DAYS)
        refused = bool(staying and (in_doubt or recipe != model.recipe))
        sent.clear()
        batch.target = (*batch.target[:-1], recipe[0])
        run = batch.run(
            *trial,
            "--concurrency=1",
            source=f"in/day={day}/" if day else "in",
            output=output,
            prompt=recipe[1] + "{{ text }}",
            code=2 if refused else int(len(unpaid) > allowed),
        )
        if refused:
            assert (sent, "another --output" in run.err) == ([], True)
        else:
            assert set(sent) <= unpaid
            model.paid |= set(sent)
            model.write(taken, staying, trial and (day, trial), recipe)
        expected = [answer for _, (_, answer) in sorted(model.held.items())]
        assert answers_in(output) == expected, (step, change, day, trial, allowed)


def change_table(chance, columns, rows, fresh):
    """One change, as a person makes it in a spreadsheet. `key` keeps its values, and `text` too
    unless it is edited."""
    kinds = ["shuffle", "insert", "delete", "edit", "add", "remove", "rename", "reorder"]
    kind, extra = chance.choice(kinds), [name for name in columns if name not in ("key", "text")]
    if kind == "shuffle":
        chance.shuffle(rows)
    elif kind == "insert":
        rows.insert(chance.randrange(len(rows)), {name: next(fresh) for name in columns})
    elif kind == "delete" and len(rows) > 3:
        rows.remove(chance.choice(rows))
    elif kind == "edit":
        chance.choice(rows)["text"] = next(fresh)
    elif kind == "add":
        columns.insert(chance.randrange(len(columns) + 1), name := next(fresh))
        for row in rows:
            row[name] = chance.choice("xy")
    elif kind == "remove" and extra:
        columns.remove(chance.choice(extra))
    elif kind == "rename" and extra:
        columns[columns.index(extra[0])] = name = next(fresh)
        for row in rows:
            row[name] = row[extra[0]]
    elif kind == "reorder":
        chance.shuffle(columns)


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_to_rows_and_columns_lose_and_double_no_row(batch, seed):
    chance, fresh = random.Random(seed), (f"v{n}" for n in range(1000))
    columns = ["key", "text", "note"]
    rows = [{"key": next(fresh), "text": text, "note": "x"} for text in "abacdb"]
    held = {}
    for step in range(12):
        for _ in range(3):
            change_table(chance, columns, rows, fresh)
        with Path("in.csv").open("w", newline="") as file:
            csv.writer(file).writerows([columns, *([row[c] for c in columns] for row in rows)])
        trial = chance.choice([(), ("--limit", 2), ("--limit", 3), ("--sample", 2)]) if step else ()
        taken = rows
        if trial:
            taken = rows[: trial[1]] if trial[0] == "--limit" else sample(rows, trial[1])
        answers = {row["key"]: row["text"] for row in taken}
        # A new row might be one that is gone, with every cell changed. A trial may be refused.
        in_doubt = answers.keys() - held.keys() and held.keys() - {row["key"] for row in rows}
        if trial and in_doubt:
            trial, answers = (), {row["key"]: row["text"] for row in rows}
        batch.run(*trial)
        held = (held if trial else {}) | answers
        found = zip(batch.column("key"), batch.column("answer"), strict=True)
        assert sorted(found) == sorted(held.items()), (step, trial)
