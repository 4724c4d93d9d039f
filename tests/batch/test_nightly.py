"""A table in S3 that changes, run again and again from machines that have never seen it."""

import json
import os
import random
import signal
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import duckdb
import polars
import pyarrow.dataset
import pytest

from infer_cli import Session
from infer_cli.batch.journal import claims, remote
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.spec import BatchSpec
from infer_cli.errors import InferError
from infer_cli.jobs.store import BatchStore
from infer_cli.reporting import Reporter
from tests.rig.aws import rights
from tests.rig.command import ROOT, Running
from tests.rig.lake import IN, OUT, touched
from tests.rig.llm import Llm, stream

pytestmark = pytest.mark.slow


@pytest.fixture
def night(batch, lake):
    def run(*more, part="", source=IN, output=OUT, code=0, **others):
        lake.new_machine()
        return batch.run(*more, "--json", source=source + part, output=output, code=code, **others)

    return run


def call(llm, source=IN, output=OUT, **more):
    given = {"prompt": "{{ text }}", "endpoint": f"{llm.url}/v1", "model": "m"} | more
    return Session().batch(source, output, **given)


def meanwhile(llm, other):
    """Call `other` while the next request waits. The list gets its result, or its error."""
    ended = []

    def reply(web, text):
        llm.reply = stream
        try:
            ended.append(other())
        except InferError as error:
            ended.append(error)
        stream(web, text)

    llm.reply = reply
    return ended


def test_only_what_changed_is_read_sent_and_written(night, lake, llm):
    for day, texts in {1: "ab", 2: "cd", 3: "e"}.items():
        lake.day(day, texts)
    night()
    lake.day(2, "cD")
    lake.day(4, "f")
    with lake.calls() as calls:
        summary = night().json
    assert (sorted(llm.prompts[5:]), lake.answers()) == (["D", "f"], list("abcDef"))
    assert [summary[name] for name in ("rows", "succeeded", "sent", "reused")] == [6, 6, 2, 4]
    assert [key for key in touched(calls, "") if "day=1" in key or "day=3" in key] == []
    assert [key for action, key in calls if action == "PutObject"][-2] == "out.manifest.json"
    assert lake.manifest["files"] == [f"s3://data/{key}" for key in lake.keys("out/")]
    tag = lake.s3.head_object(Bucket="data", Key="in/day=4/rows.parquet")["ETag"]
    assert lake.manifest["partitions"]["day=4/"]["inputs"] == {"day=4/rows.parquet": tag}

    before = lake.manifest
    with lake.calls() as calls:
        assert night().json["reused"] == 6
        assert night("--dry-run").json["requests"] == 0
    assert touched(calls, "in/") == touched(calls, "out/") == []
    assert lake.manifest == before
    assert call(llm).to_arrow()["answer"].to_pylist() == list("abcDef")

    lake.day(5, "g")
    assert night("--dry-run").json["output_tokens_basis"] == "measured"
    with lake.calls() as calls:
        night(part="day=5/")
    assert [key for key in touched(calls, "") if "day=" in key and "day=5" not in key] == []
    assert (night().json["sent"], lake.answers()) == (0, list("abcDefg"))


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.jsonl", "out.parquet", "out/"])
def test_one_file_is_carried_on_too(night, lake, llm, output):
    places = {"source": "s3://data/in.csv", "output": f"s3://data/{output}"}
    lake["in.csv"] = b"text\na\nsecret\n"
    night(**places)
    with lake.calls() as calls:
        assert night(**places).json["rows"] == 2
    assert [action for action, key in calls if key == "in.csv"] == ["GetObject"] * 2  # two HEADs
    lake["in.csv"] = b"text\nnew\na\n"
    assert night(**places).json["reused"] == 1
    assert (llm.prompts[2:], b"secret" in lake.beside_the_output()) == (["new"], False)


def test_equal_rows_keep_their_own_answers_whichever_partitions_are_run(night, lake, llm):
    numbers = count()
    llm.reply = lambda web, _: stream(web, str(next(numbers)))
    for day in (1, 2, 3):
        lake.day(day, "xx")
    night()
    before = lake.answers()
    lake.day(2, "xx", other=[1, 2])
    night(part="day=2/")
    night()
    assert (lake.answers(), len(set(before)), len(llm.bodies)) == (before, 6, 6)


def test_a_duplicate_outlasts_its_original_and_a_row_may_move(night, lake, llm):
    for day, texts in {1: "xa", 2: "xb", 3: "cd"}.items():
        lake.day(day, texts)
    night("--temperature", 0)
    lake.remove("in/day=1/")
    lake.day(3, "cda")
    night("--temperature", 0)
    lake.day(2, "bx")
    night("--temperature", 0)
    assert (lake.answers(), len(llm.bodies)) == (list("bxcda"), 5)


def test_a_deleted_row_leaves_everything_that_is_stored(night, lake):
    lake.day(1, ["kept", "secret one"])
    lake.day(2, ["secret two"])
    lake.day(3, ["other", "third"])
    night(prompt="old {{ text }}")
    night()
    assert lake.beside_the_output().count(b"secret") == 4
    lake.day(1, ["kept"])
    lake.remove("in/day=2/")
    night()
    assert (lake.answers(), lake.keys("out.journal/rows/day=2")) == (["kept", "other", "third"], [])
    assert [word for word in (b"secret", b"day=2") if word in lake.beside_the_output()] == []


def test_a_table_that_is_suddenly_gone_is_refused(night, lake, llm):
    for day in range(3):
        lake.day(day, [f"text {day}"])
    night()
    lake.remove("in/day=0/")
    lake.remove("in/day=1/")
    assert "has 1 rows, and s3://data/out/ has 3" in night("--yes", code=2).err
    assert len(lake.answers()) == 3
    lake.remove("out/day=0/")
    lake.remove("out/day=1/")
    assert (night().json["sent"], b"text 0" in lake.beside_the_output()) == (0, False)
    lake.remove("in/")
    assert "has 0 rows" in night("--yes", code=2).err
    assert lake.answers() == ["text 2"]


def test_a_partition_that_is_mostly_gone_is_refused(night, lake):
    lake.day(1, "abcde")
    lake.day(2, "fghijklmnop")
    night()
    lake.day(1, "a")
    assert "has 1 rows" in night("--yes", part="day=1/", code=2).err
    assert len(lake.answers()) == 16


def test_a_partition_is_not_mixed_with_those_of_an_unfinished_run(night, lake):
    for day in (1, 2, 3):
        lake.day(day, [f"text {day}"])
    night()
    before = lake["out.manifest.json"]
    night(prompt="new {{ text }}")
    lake["out.manifest.json"] = before  # as if that run had died just before it wrote this
    lake.day(4, "d")
    assert "An unfinished run has written" in night(part="day=4/", code=2).err
    lake.remove("out.manifest.json")
    assert "another --prompt" in night(part="day=4/", code=2).err
    night(part="day=4/", prompt="new {{ text }}")
    assert lake.manifest["unfinished"] == ["day=1/", "day=2/", "day=3/"]
    assert night(prompt="new {{ text }}").json["sent"] == 0
    lake.remove("out/day=3/")
    lake.day(4, "e")
    night(part="day=4/", prompt="new {{ text }}")
    assert lake.manifest["files"] == [f"s3://data/{key}" for key in lake.keys("out/")]
    assert lake.manifest["unfinished"] == []


def test_a_partition_may_not_change_a_columns_type(night, lake):
    lake.day(1, "a", size=[1])
    night()
    lake.day(2, "b", size=[2.5])
    assert "another type than in s3://data/out/day=1/" in night(part="day=2/", code=1).err
    assert (lake.answers(), night().json["sent"]) == (["a"], 0)
    lake.day(3, "c", size=[3.5])
    night(part="day=3/")


def test_a_new_partition_is_not_sent_to_an_unknown_model_at_another_port(night, batch, lake):
    lake.day(1, "a")
    night()
    lake.day(2, "b")
    with Llm() as other, pytest.raises(InferError, match="nothing shows"):
        call(other, f"{IN}day=2/")
    assert other.bodies == []


def test_failed_rows_are_counted_every_night_and_sent_again_on_request(night, lake, llm):
    llm.reply = lambda web, text: stream(web, text, "length" if text == "b" else "stop")
    lake.day(1, "ab")
    lake.day(2, "c")
    night(code=3)
    llm.reply = stream
    assert night(code=3).json["failures"] == {"cut_short": 1}
    assert (night("--retry-failed").json["sent"], night().json["failed"]) == (1, 0)
    assert lake.answers() == list("abc")


def test_another_prompt_or_model_is_counted_first_and_never_mixed_in(night, batch, lake, llm):
    lake.day(1, "ab")
    lake.day(2, "c")
    night()
    assert "another --prompt" in night(part="day=2/", prompt="new {{ text }}", code=2).err
    told = night("--dry-run", prompt="new {{ text }}").err
    assert "3 answered rows will be sent again" in told and "tokens in and 6 out" in told
    batch.target = (*batch.target[:-1], "larger")
    assert "3 answered rows will be sent again" in night().err
    assert [run["model"]["name"] for run in lake.manifest["runs"].values()] == ["larger"]
    assert len(llm.bodies) == 6


def test_bedrock_is_paid_only_for_new_rows_and_quotes_a_new_prompt(night, batch, lake, bedrock):
    batch.target = ("--endpoint", "bedrock", "--model", "gpt-oss-20b", "--yes")
    lake.day(1, "ab")
    first = night().json
    lake.day(2, "c")
    second = night().json
    assert (second["sent"], night().json["sent"]) == (1, 0)
    assert second["usd_total"] == pytest.approx(first["usd"] + second["usd"], abs=2e-6)
    made = [(run["model"]["engine"], run["usd"]) for run in lake.manifest["runs"].values()]
    assert made == [("bedrock", first["usd"]), ("bedrock", second["usd"])]
    assert "3 requests will be sent, for about $" in night("--dry-run", prompt="? {{ text }}").err


def test_vectors_are_carried_on(night, lake, llm):
    for day in (1, 2, 2):
        lake.day(day, ["x" * day])
        night("--embed", "{{ text }}", prompt=None)
    assert [body["input"] for body in llm.bodies] == ["x", "xx"]


def test_two_runs_go_on_if_their_partitions_differ(night, lake, llm, monkeypatch):
    monkeypatch.setattr(claims, "SECONDS", 9)
    lake.day(1, "a")
    lake.day(2, "b")
    ended = meanwhile(llm, lambda: call(llm, f"{IN}day=2/"))
    night(part="day=1/")
    assert (ended[0].sent, lake.answers(), lake.manifest["rows"]) == (1, ["a", "b"], 2)
    lake.day(1, "A")
    ended = meanwhile(llm, lambda: call(llm))
    night(part="day=1/")
    assert "Another batch is writing s3://data/out/day=1/" in str(ended[0])
    assert (lake.answers(), len(llm.bodies)) == (["A", "b"], 3)


def test_a_whole_run_keeps_a_partition_that_came_while_it_read(night, lake, llm, monkeypatch):
    lake.day(1, "a")
    fetch = BatchStore.fetch

    def slowly(*given):
        monkeypatch.setattr(BatchStore, "fetch", fetch)
        lake.day(2, "b")
        call(llm, f"{IN}day=2/")
        fetch(*given)

    monkeypatch.setattr(BatchStore, "fetch", slowly)
    night()
    assert (lake.answers(), len(llm.bodies)) == (["a", "b"], 2)


def test_a_run_that_was_taken_for_dead_writes_nothing_more(night, lake, llm):
    lake.day(1, "a")

    def take_over():
        lake["out.journal/claims"] = b'{"version": 1, "claims": {}}'
        lake.day(1, "b")
        return call(llm)

    meanwhile(llm, take_over)
    assert "another has taken over" in night(code=1).err
    assert (night().json["sent"], lake.answers()) == (0, ["b"])


def test_a_killed_process_loses_only_what_it_had_not_saved(night, batch, lake, llm):
    quick = (
        "import sys; from infer_cli.batch.journal import claims, remote; "
        "from infer_cli.cli.main import run; claims.SECONDS, remote.SAVE_SECONDS = 3, 0; "
        "run(sys.argv[1:])"
    )

    def reply(web, text):
        if text == "e":
            llm.reply = stream
            return os.kill(running.process.pid, signal.SIGKILL)
        return stream(web, text)

    lake.day(1, "abc")
    lake.day(2, "def")
    llm.reply, words = reply, batch.words("--concurrency", 1, source=IN, output=OUT)
    running = Running(*words, program=(sys.executable, "-c", quick))
    running.ends(-signal.SIGKILL)
    night()
    assert (sorted(llm.prompts), lake.answers()) == (list("abcdeef"), list("abcdef"))


@pytest.mark.parametrize(
    "denied", ["PutObject out.manifest", "PutObject out.journal", "DeleteObject"]
)
def test_a_missing_right_is_found_before_anything_is_sent(night, lake, llm, denied):
    lake.day(1, "a")
    with lake.calls(dies_when=lambda seen: " ".join(seen[-1]).startswith(denied)):
        assert "Check" in night(code=2).err
    assert (llm.bodies, lake.keys("out")) == ([], [])


def test_the_manuals_rights_are_enough(night, lake, llm, monkeypatch):
    policy = json.loads((ROOT / "docs/policy-nightly.json").read_text())
    monkeypatch.setattr(rights, "USERS_STATEMENTS", policy["Statement"])
    for day in (1, 2, 3):
        lake.day(day, "a")
    night()
    lake.remove("in/day=1/")
    lake.day(2, "b")
    night(part="day=2/")
    night()
    assert lake.answers() == ["b", "a"]


def test_all_that_is_stored_has_the_outputs_encryption_and_lies_outside_the_table(night, lake):
    key = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "ours"}
    rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": key}]}
    lake.s3.put_bucket_encryption(Bucket="data", ServerSideEncryptionConfiguration=rules)
    lake.day(1, "a")
    night(part="day=1/", output=f"{OUT}day=1/")
    heads = [lake.s3.head_object(Bucket="data", Key=key) for key in lake.keys("out")]
    assert [head["SSEKMSKeyId"] for head in heads] == ["ours"] * 5
    assert lake.keys("out/") == ["out/day=1/part-0.parquet"]


def test_a_damaged_journal_is_named(night, lake):
    lake.day(1, "a")
    night()
    (key,) = lake.keys("out.journal/rows/")
    lake[key] = lake[key][:-20]
    lake.day(1, "ab")
    assert f"{key} is damaged" in night(code=2).err


@pytest.mark.parametrize("output", ["out.csv", "s3://data/out.csv"])
def test_a_blob_reaches_the_next_run(lake, output):
    Path("in.csv").write_text("text\na\n")
    spec, found = BatchSpec(input="in.csv", output=output, prompt="{{ text }}"), []
    for _ in range(2):
        lake.new_machine()
        with prepared(spec, Reporter(), BatchStore(None, None)) as work:
            work.claim()
            found.append(work.journal.blob("learnt"))
            work.journal.keep_blob("learnt", b"\0\xff")
    assert found == [None, b"\0\xff"]


def as_read(folder):
    """The table's columns, types and rows, by three readers."""
    duck = duckdb.sql(f"FROM read_parquet('{folder}/*/*.parquet')")
    frame = polars.read_parquet(f"{folder}/")
    arrow = pyarrow.dataset.dataset(folder, partitioning="hive").to_table()
    return [
        (duck.columns, list(map(str, duck.types)), duck.fetchall()),
        (frame.schema, frame.rows()),
        (arrow.schema.remove_metadata(), arrow.to_pylist()),
    ]


class Table:
    """An input that changes at random. No text comes twice."""

    def __init__(self, lake, chance):
        self.lake, self.chance, self.days, self.wide = lake, chance, {}, set()
        self.texts, self.has_column = (f"text-{n}-" for n in count()), False

    def write(self, day, texts):
        self.days[day] = texts
        more = {"size": list(map(len, texts))} if day in self.wide else {}
        self.lake.day(day, texts, **more)

    def add(self, day, is_wide):
        self.wide |= {day} if is_wide else set()
        self.write(day, [next(self.texts) for _ in range(3)])

    def change(self, night):
        chance, today = self.chance, 100 + 2 * night
        self.add(today, is_wide=night >= 12)
        kind, day = chance.choice(["edit", "erase", "late", "none"]), chance.choice([*self.days])
        if kind == "edit":
            self.write(day, [next(self.texts), *self.days[day][1:]])
        elif kind == "erase":
            self.write(day, self.days[day][:-1])
        elif kind == "late":
            self.add(day - 1, is_wide=False)
        if len(self.days) > 5:
            del self.days[gone := chance.choice(sorted(self.days)[:3])]
            self.lake.remove(f"in/day={gone}/")
        return today


@pytest.mark.parametrize("seed", os.environ.get("NIGHTLY_SEEDS", "0").split())
def test_thirty_nights(night, lake, llm, monkeypatch, seed):
    monkeypatch.setattr(remote, "SAVE_SECONDS", 0)
    chance, seen = random.Random(int(seed)), Counter()
    table, paid = Table(lake, chance), set()
    with Llm() as other_engine:
        for number in range(30):
            today, start, may_lose = table.change(number), len(llm.bodies), 0
            event = chance.choice(["kill", "kill", "overlap", "none"])
            if event == "kill":
                monkeypatch.setattr(claims, "SECONDS", 0.5)
                fatal = chance.randrange(5, 24)

                def dies(calls, fatal=fatal):
                    return sum(action != "GetObject" for action, _ in calls) >= fatal + 8

                lake.new_machine()
                with lake.calls(dies):
                    try:
                        call(llm, concurrency=1)
                    except InferError:
                        may_lose, seen["killed"] = 1, seen["killed"] + 1
                monkeypatch.setattr(claims, "SECONDS", 60)
            elif event == "overlap" and table.days[today]:
                table.add(today + 1, is_wide=number >= 12)
                ended = meanwhile(llm, lambda day=today + 1: call(llm, f"{IN}day={day}/"))
                night(part=f"day={today}/")
                assert ended[0].sent == 3
                seen["overlapped"] += 1
            night()

            texts = {text for texts in table.days.values() for text in texts}
            sent = llm.prompts[start:]
            assert set(sent) == texts - paid, number
            assert len(sent) - len(set(sent)) <= may_lose, number
            stored, paid = lake.beside_the_output(), paid | texts
            assert [text for text in paid - texts if text.encode() in stored] == [], number
            assert lake.manifest["files"] == [f"s3://data/{key}" for key in lake.keys("out/")]
            lake.download("in/")
            lake.download("out/")
            call(other_engine, "in", f"fresh{number}/")
            assert as_read("out") == as_read(f"fresh{number}"), number
    assert seen["killed"] >= 5 and seen["overlapped"] >= 2
