"""A release's batches resume with nothing sent again, and end in the same output."""

import csv
import hashlib
import io
import json
import shutil
from pathlib import Path

import pytest

from infer_cli.batch.storage import sha256_of
from tests.release.engine import REFUSED
from tests.release.stored import cases, contents, each_case, each_release, unpack

# The releases answered the last row of these, whose text is blank. That row now fails.
ENDS_BLANK = ("tsv-gzip", "xlsx", "xlsx-row")
READ_DIFFERENTLY = ["mbox", "jsonl-filters"]


@pytest.fixture
def resume(cli, engine):
    def run(case, *more):
        target = ("--endpoint", f"{engine.url}/v1")
        return cli(*case["words"], *target, *more, "--json", code=3 if case["failures"] else 0).json

    return run


def sampled(case):
    """Releases left --schema to sampling, and their answers are reused only with these words."""
    words = case["words"]
    if "--schema" not in words or "--temperature" in words:
        return []
    given = json.loads(words[words.index("--extra-body") + 1]) if "--extra-body" in words else {}
    return ["--extra-body", json.dumps(given | {"temperature": None})]


def restore(release, name, case, state):
    """Lay out a batch's files as the release left them, and return its finished output."""
    unpack(release, "journals", "inputs")
    unpack(release, "journals", f"{name}/{state}")
    unpack(release, "journals", f"{name}/whole", to="finished")
    # A setting that the releases ignored is now refused, so the user takes it out.
    if (bedrock := Path("bedrock.jsonl")).exists():
        bedrock.write_bytes(bedrock.read_bytes().replace(b', "other": 1', b""))
    return answered(name, Path("finished", case["output"]))


def answered(name, output):
    found = contents(output)
    if name not in ENDS_BLANK:
        return found
    if isinstance(found, dict):
        return found["Results"][:-1]
    if Path(output).suffix == ".csv":
        return list(csv.reader(io.StringIO(found)))[:-1]
    return found.splitlines()[:-1]


def as_of_today(name, case):
    if name not in ENDS_BLANK:
        return case
    failures = case["failures"] | {"unreadable": 1}
    return case | {"failures": failures, "requests": case["requests"][:-1]}


def set_aside():
    return [*Path().glob("*.bak*"), *Path().glob("*damaged*")]


@each_case("journals", but=READ_DIFFERENTLY)
def test_a_finished_batch_sends_nothing(engine, resume, release, name, case):
    expected = restore(release, name, case := as_of_today(name, case), "whole")
    resume(case, *sampled(case))
    assert engine.requests == []
    assert set_aside() == []
    (shutil.rmtree if Path(case["output"]).is_dir() else Path.unlink)(Path(case["output"]))
    summary = resume(case, *sampled(case))
    assert answered(name, case["output"]) == expected
    assert (summary["sent"], summary["rows"]) == (0, case["rows"])
    assert summary["failures"] == case["failures"]


@each_case("journals", having="half", but=READ_DIFFERENTLY)
def test_a_stopped_batch_sends_only_the_rest(engine, resume, release, name, case):
    """Ctrl-C stopped some of these and left a partial output. SIGKILL stopped the others."""
    expected = restore(release, name, case := as_of_today(name, case), "half")
    resume(case, *sampled(case))
    rest = case["requests"][case["answered_at_half"] :]
    if "--temperature 0 " in " ".join(
        case["words"]
    ):  # at 0, a request that was sent before is not repeated
        rest = [
            request
            for request in rest
            if case["requests"].index(request) >= case["answered_at_half"]
        ]
    # The other routes and this field ask for truer confidences, and change no label.
    sent = [request for request in engine.requests if request[0].startswith("/v1/")]
    for _, body in sent:
        body.pop("response_fields", None)
    assert sent == rest
    if name == "labels":  # the stand-in cannot give a true confidence, so the new row has none
        expected = expected.removesuffix("0.852,\r\n") + ",\r\n"
    if name == "openai-every-option":  # the error of its row that is too long now names a flag
        hint = " (--chunk sends a long text in parts of a size that you choose)"
        expected = expected.removesuffix("\r\n") + hint + "\r\n"
    assert answered(name, case["output"]) == expected
    assert set_aside() == []


@pytest.mark.parametrize(("state", "unanswered"), [("whole", 0), ("half", 1)])
@each_case("journals", "mbox")
def test_only_a_message_that_is_now_read_differently_is_sent_again(
    cli, engine, release, name, case, state, unanswered
):
    """Its HTML has a list, which now keeps its bullets."""
    restore(release, name, case, state)
    told = cli(*case["words"], "--endpoint", f"{engine.url}/v1").err
    assert "Up to 1 answered rows will be sent again" in told
    changed, *rest = engine.requests
    assert "  * One\n  * Two" in changed[1]["messages"][0]["content"]
    assert rest == case["requests"][case["rows"] - unanswered :]
    assert set_aside() == []


@each_case("journals", "jsonl-filters")
def test_only_what_took_a_number_for_text_has_changed(cli, engine, release, name, case):
    """`tojson` quoted numbers, and neither `id == 7` nor `note is none` was ever true."""

    def others(requests):
        parts = (body["messages"][0]["content"].split("|") for _, body in requests)
        return [[*part[4:7], part[8], *part[10:]] for part in parts]

    restore(release, name, case, "whole")
    told = cli(*case["words"], "--endpoint", f"{engine.url}/v1").err
    assert "5 answered rows will be sent again" in told
    assert others(engine.requests) == others(case["requests"])
    assert engine.requests[0][1]["messages"][0]["content"].startswith("1.10|true|null|")
    assert set_aside() == []


@each_case("journals", "schema", "parquet")
def test_sampled_answers_are_counted_before_they_are_replaced(cli, engine, release, name, case):
    restore(release, name, case, "whole")
    told = cli(*case["words"], "--endpoint", f"{engine.url}/v1", "--dry-run").err
    answered = case["rows"] - sum(case["failures"].values())
    assert (
        int(told.partition(" answered rows will be sent again: their answers were")[0]) <= answered
    )
    assert sampled(case)[1] in told


@each_case("journals", "csv", "xlsx", "openai", "partitions")
def test_a_narrower_run_leaves_a_releases_output_whole(cli, engine, release, name, case):
    restore(release, name, case, "whole")
    expected = contents(case["output"])
    words = (*case["words"], "--endpoint", f"{engine.url}/v1", "--limit", "1")
    assert "another --output" in cli(*words, "--max-tokens", "3", code=2).err
    cli(*words)
    assert (contents(case["output"]), engine.requests) == (expected, [])


@each_release
def test_only_the_failed_row_is_retried(engine, resume, release):
    case = cases(release, "journals")["csv"]
    restore(release, "csv", case, "whole")
    resume(case, "--retry-failed")
    (refused,) = (request for request in case["requests"] if REFUSED in str(request))
    assert engine.requests == [refused]


def move_to_s3(lake, output):
    """Lay an output out as the releases did in S3: marked with its hash, its journal at home."""
    url, mark = f"s3://data/{output}", {"infer-cli-sha256": sha256_of(Path(output))}
    for file in [Path(output)] if Path(output).is_file() else Path(output).rglob("*.parquet"):
        lake.s3.put_object(Bucket="data", Key=str(file), Body=file.read_bytes(), Metadata=mark)
    name = hashlib.sha256(url.encode()).hexdigest()[:16]
    Path("home/journals").mkdir(parents=True)
    Path(f"{Path(output)}.journal").rename(f"home/journals/{name}.journal")
    return url


@pytest.mark.slow
@each_case("journals", "csv", "partitions", "schema")
def test_the_journal_of_an_output_in_s3_moves_there(cli, engine, lake, release, name, case):
    expected = restore(release, name, case, "whole")
    url, code = move_to_s3(lake, case["output"]), 3 if case["failures"] else 0
    words = (*case["words"], "-o", url, "--endpoint", f"{engine.url}/v1")
    told = cli(*words, "--dry-run").err
    assert ("answered rows will be sent again" in told) == (name == "schema")
    assert "another --output" in cli(*words, "--limit", 1, "--max-tokens", 3, code=2).err
    assert list(Path("home/journals").iterdir()) == []
    for _ in range(2):
        lake.new_machine()
        cli(*words, *sampled(case), code=code)
    lake.download(case["output"].rstrip("/") + "/" * (name == "partitions"))
    assert (contents(case["output"]), engine.requests) == (expected, [])
