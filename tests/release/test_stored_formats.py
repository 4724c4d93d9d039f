"""Stored formats that tests/release does not hold: older versions, and what hosts write.

Every later release must open them. Never edit these samples: add new ones.
"""

import gzip
import hashlib
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from infer_cli import InferError
from infer_cli.api.deploy.lookup import Moves
from infer_cli.aws import state
from infer_cli.aws.account import Account
from infer_cli.aws.discovery import find
from infer_cli.batch.writers.report import Report
from infer_cli.deployment.record import DeploymentRecord
from infer_cli.jobs.folder import JobFolder
from infer_cli.jobs.lease import Lease, Message
from infer_cli.runtime.agent import weights
from infer_cli.runtime.limits import GuardState
from tests.rig.guard import config, dead, decide
from tests.rig.samples.records import AWS_RECORD_1, SERVING_1

AWS_RECORD_2 = AWS_RECORD_1 | {
    "version": 2,
    "terms": {
        "lifetime": 3600,
        "idle": 60,
        "budget": 5.0,
        "markup": 1,
        "renewal": 1800,
        "usd_per_host": 0.65,
        "usd_fixed": 0,
        "hosts": 2,
    },
    "extendable": True,
    "fleet": {
        "instance_types": ["c8g.4xlarge"],
        "on_demand": 1,
        "on_demand_percent": 0,
        "fallback": True,
        "certificate_arn": None,
        "domain": None,
    },
    "job": "nightly",
    "cache_weights": False,
}
JOB_1 = {
    "job.json": {
        "version": 1,
        "upload": "u",
        "fingerprint": "f",
        "submitted": 1798200000.0,
        "model_id": "smollm2-135m:Q8_0",
        "output": None,
        "header": ["text"],
        "schema": None,
        "for_excel": False,
        "runs": [[1, 2]],
        "row_seconds": 1.0,
        "options": {"model": "smollm2-135m"},
    },
    "rows/u/0000000": [1, [None, "/v1/chat/completions", {"messages": []}, ["a"], []], None],
    "rows/u/0000001": [2, [None, "/v1/chat/completions", {"messages": []}, ["b"], []], None],
    "work/done/0000000": [1, 200, {"choices": [{"message": {"content": "kept"}}]}, None, ""],
    "work/parts/0000001/x-1": [2, None, None, "no_reply", "lost"],
    "spend/s": {"version": 1, "usd": 1.25, "stopped": "its budget was spent"},
}
LOCAL_RECORD_1 = {
    "version": 1,
    "pid": 2**22,
    "started_at": 1798200000.0,
    "base_url": "http://127.0.0.1:9/v1",
    "serving": SERVING_1,
    "engine_command": ["/opt/llama-server"],
    "cpu_features": ["AVX2"],
    "build": "native",
    "fingerprints": {},
}


def test_aws_record_1():
    record = DeploymentRecord.from_json(json.dumps(AWS_RECORD_1))
    assert (record.serving.model, record.security_group) == ("smollm2-135m", "sg-1")
    assert (record.terms.usd_per_hour, record.terms.lifetime, record.fleet) == (0.65, None, None)
    with pytest.raises(InferError, match="newer infer-cli"):
        DeploymentRecord.from_json(json.dumps(AWS_RECORD_1 | {"version": 99}))


def _serving(copies, cache_tokens):
    return {"serving": AWS_RECORD_2["serving"] | {"copies": copies, "cache_tokens": cache_tokens}}


def test_aws_record_2():
    record = DeploymentRecord.from_json(json.dumps(AWS_RECORD_2))
    assert (record.terms.usd_per_hour, record.fleet.on_demand, record.job) == (1.3, 1, "nightly")
    assert (record.guard_manages_group, record.lifetime_renews) == (False, True)
    migrated = AWS_RECORD_2 | {"version": 3} | _serving(1, None)
    migrated["terms"] = migrated["terms"] | {"usd_paused": 0}
    migrated["fleet"] = migrated["fleet"] | {"least_hosts": None}
    assert migrated.items() <= json.loads(record.to_json()).items()


def test_aws_record_3():
    added = {"prices": {"c8g.4xlarge": 0.65}, "capacity_wait_seconds": 60, "lifetime_renews": False}
    stored = AWS_RECORD_2 | added | {"version": 3, "guard_manages_group": True}
    stored |= _serving(4, 1000) | {"internal": True, "pauses_when_idle": True, "dashboard": "d"}
    stored["schedule"] = "Mon-Fri 08:00-18:00 UTC"
    stored["fleet"] = stored["fleet"] | {"least_hosts": 1}
    stored["terms"] = stored["terms"] | {"usd_paused": 0.01}
    assert json.loads(DeploymentRecord.from_json(json.dumps(stored)).to_json()) == stored


def test_note_of_a_move_1():
    folder = Path("home/moved/us-east-1-74234e98/job")
    folder.mkdir(parents=True)
    note = {"version": 1, "name": "j", "region": "us-west-2", "stack_id": None}
    (folder / "j.json").write_text(json.dumps(note))
    (folder / "damaged.json").write_text("{")
    assert Moves("job", "us-east-1", None).all() == [("j", "us-west-2", None)]


def store_job(cloud, stored):
    bucket = {"Bucket": "infer-cli-123456789012-us-east-1"}
    cloud.aws.s3.create_bucket(**bucket)
    for key, value in stored.items():
        data = json.dumps(value).encode()
        body = gzip.compress(data) if isinstance(value, list) else data
        cloud.aws.s3.put_object(**bucket, Key=f"jobs/old/{key}", Body=body)


@pytest.mark.slow
def test_job_folder_1(cli, cloud):
    store_job(cloud, JOB_1)
    (job,) = cli("jobs", "--json").json
    assert (job["state"], job["rows_done"], job["usd_so_far"]) == ("stopped", 2, 1.25)
    cli("results", "old", "-o", "out.csv", "--partial", code=3)
    assert Path("out.csv").read_text() == "text,answer,error\na,kept,\nb,,no_reply: lost\n"


@pytest.mark.slow
def test_job_folder_2(cli, cloud):
    added = {"version": 2, "output": "s3://mail/out.csv", "flatten": False, "arrow_parts": 0}
    stored = JOB_1 | {
        "job.json": JOB_1["job.json"] | added | {"delivers": True, "replaces": []},
        "work/done/0000001": [2, None, None, "no_reply", "lost"],
        "work/output": {"version": 1, "rows": 2, "failed": 1, "error": None},
    }
    store_job(cloud, stored)
    (job,) = cli("jobs", "--json").json
    assert (job["state"], job["rows_failed"], job["output"]) == ("done", 1, "s3://mail/out.csv")


@pytest.mark.slow
def test_job_folder_3(cli, cloud):
    """The second job ran only the first row."""
    scope = {"root": "s3://mail/in.csv", "part": "", "trial": "", "options": {"prompt": "6938e1b7"}}
    places = gzip.compress(b'[1, "", "2757634b7f53cf25"]\n[2, "", "06393698343e2ba3"]\n')
    job = JOB_1["job.json"] | {"version": 3, "scope": scope, "place_parts": 1}
    bucket = "infer-cli-123456789012-us-east-1"
    trial = {"runs": [[1, 1]], "scope": scope | {"trial": "--limit 1"}}
    for changed, code in (({}, 3), (trial, 0)):
        store_job(cloud, JOB_1 | {"job.json": job | changed})
        if changed:
            cloud.aws.s3.delete_object(Bucket=bucket, Key="jobs/old/work/parts/0000001/x-1")
        cloud.aws.s3.put_object(Bucket=bucket, Key="jobs/old/rows/u/places/0000000", Body=places)
        cli("results", "old", "-o", "out.csv", "--partial", code=code)
        assert Path("out.csv").read_text() == "text,answer,error\na,kept,\nb,,no_reply: lost\n"


JOURNAL_2 = """
PRAGMA application_id = 1229866578;
PRAGMA user_version = 2;
CREATE TABLE results (
    model TEXT, digest BLOB, occurrence INTEGER, status INTEGER, body TEXT, code TEXT, reason TEXT,
    recipe INTEGER, file BLOB, ordinal INTEGER, cells BLOB, PRIMARY KEY (model, digest, occurrence)
);
CREATE TABLE outputs (sha256 TEXT PRIMARY KEY);
CREATE TABLE recipes (id INTEGER PRIMARY KEY, recipe TEXT);
CREATE TABLE versions (
    id INTEGER PRIMARY KEY, partition BLOB, mark TEXT, making TEXT, UNIQUE (partition, mark)
);
CREATE TABLE lines (
    version INTEGER, position INTEGER, file BLOB, ordinal INTEGER, cells BLOB, answered INTEGER,
    PRIMARY KEY (version, position)
) WITHOUT ROWID;
CREATE TABLE servers (
    name TEXT, address TEXT, listing TEXT, model TEXT, is_same INTEGER,
    PRIMARY KEY (name, address, listing, model)
);
INSERT INTO results VALUES (
    'served:m http://127.0.0.1:1 8d9d6965',
    x'F7E8CD919617EDD6F3F637E15E8D63B744E46E41B1EF1558B57C88915CB8475A', 1, 200,
    '{"choices": [{"finish_reason": "stop", "message": {"content": "a"}}]}', NULL, '""',
    211685400016378, x'', 1, x'2757634B7F53CF25'
);
INSERT INTO outputs VALUES ('067b18a401380b8e0ed97cc34c90c96a6a36a77ab1c03ee6dd9cfc4d5f8c0c7f');
INSERT INTO recipes VALUES (
    211685400016378, '{"model": "served:m http://127.0.0.1:1 8d9d6965", "prompt": "6938e1b7"}'
);
INSERT INTO versions VALUES (
    1, x'', '067b18a401380b8e0ed97cc34c90c96a6a36a77ab1c03ee6dd9cfc4d5f8c0c7f',
    '[["/moved/in.csv", "in.csv"],
      {"model": "served:m http://127.0.0.1:1 8d9d6965", "prompt": "6938e1b7"}, null]'
);
INSERT INTO lines VALUES
    (1, 0, x'', 1, x'2757634B7F53CF25', 1), (1, 1, x'', 2, x'06393698343E2BA3', 1);
INSERT INTO servers VALUES (
    'm', 'http://127.0.0.1:1', '8d9d6965', 'served:m http://127.0.0.1:1 8d9d6965', 1
);
"""


def test_journal_2(cli, llm):
    with closing(sqlite3.connect("out.csv.journal")) as db:
        db.executescript(JOURNAL_2)
    Path("in.csv").write_text("text\na\nb\n")
    Path("out.csv").write_bytes(whole := b"text,answer,error\r\na,a,\r\nb,b,\r\n")
    words = ("batch", "in.csv", "-o", "out.csv", "--endpoint", f"{llm.url}/v1", "--model", "m")
    assert cli(*words, "--prompt", "{{ text }}", "--limit", 1, "--json").json["reused"] == 1
    assert Path("out.csv").read_bytes() == whole


def test_stamp_of_a_report_1():
    digest = hashlib.sha256(b"<p>Old").hexdigest()
    stamp = f"<!-- Written by infer-cli. Its SHA-256 up to here: {digest} -->\n"
    Path("r.html").write_bytes(f"<p>Old{stamp}".encode())
    Report("r.html", "report").write("<p>New")
    assert Path("r.html").read_text().startswith("<p>New")


def test_local_record_1(cli):
    Path("home/local/a").mkdir(parents=True)
    Path("home/local/a/record.json").write_text(json.dumps(LOCAL_RECORD_1))
    status = cli("status", "a", "--json").json
    assert (status["model"], status["cpu_features"]) == ("smollm2-135m", ["AVX2"])


STACK_TAGS_1 = {"infer-cli:name": "a", "infer-cli:format": "1"}
HOST_TAGS_1 = {
    "infer-cli:ready": "true",
    "infer-cli:active": "4102444800",
    "infer-cli:ssh-key": "ssh-ed25519 AAAA",
}
FACTS_1 = {
    "version": 1,
    "repo": "org/repo",
    "revision": "c" * 40,
    "engine_command": ["/opt/infer/llama/llama-server"],
    "cpu_features": ["SVE"],
}
LIMITS_1 = {"version": 1, "of": "5e54c244", "lifetime": None, "idle": 600, "budget": 50.0}
GUARD_1 = {"version": 1, "recipe": "a", "last_good": 5.0, "unready": {"i-1": 9.0}, "stopped": None}
METERED_GUARD_1 = GUARD_1 | {
    "active": 90,
    "used": 90,
    "wanted": 1,
    "short_since": False,
    "spent": 12.5,
    "at": 4102444800.0,
}
BOOT_EVENTS_1 = [
    {"version": 1, "stage": "build", "status": "started"},
    {"version": 1, "stage": "build", "status": "running", "seconds": 30, "lines": ["[ 9%]"]},
    {"version": 1, "stage": "build", "status": "done", "seconds": 45, "lines": []},
    {"version": 1, "stage": "load", "status": "failed", "seconds": 2, "lines": ["no memory"]},
]
GUARDS_LAST_LINES_1 = {
    "Stopping infer-cli-a: it was idle.": ("it was idle", None),
    "Stopping infer-cli-a: it was idle. About $1.50 in all.": ("it was idle", 1.5),
}
CERTIFICATE_1 = {"version": 1, "certificate": "PUBLIC", "private_key": "PRIVATE"}
WEIGHTS = b"GGUF"
WEIGHTS_CACHE_1 = {
    f"weights/org/repo/{'c' * 40}/Q4_0/files.json": json.dumps(
        {"version": 1, "files": [["Q4_0/m.gguf", "", 4, hashlib.sha256(WEIGHTS).hexdigest(), ""]]}
    ).encode(),
    f"weights/org/repo/{'c' * 40}/Q4_0/m.gguf": WEIGHTS,
}
CLAIM_1 = {"deaths": 1, "row": 7, "strikes": 1, "token": "t"}


def as_tags(pairs):
    return [{"Key": key, "Value": value} for key, value in pairs.items()]


@pytest.mark.slow
def test_a_deployments_state_1_and_tags_1(cli, cloud, up):
    up("--name", "a", "--skip-check", "weights")
    aws, (host,) = cloud.aws, cloud.running()
    (stack,) = cloud.formation.stacks
    stack.tags = [tag for tag in stack.tags if ":started-" not in tag["Key"]]  # as releases left it
    assert stack.tags == as_tags(dict(sorted(STACK_TAGS_1.items())))
    aws.ec2.create_tags(Resources=[host["InstanceId"]], Tags=as_tags(HOST_TAGS_1))
    for name, value in {"facts": FACTS_1, "limits": LIMITS_1, "guard": METERED_GUARD_1}.items():
        aws.ssm.put_parameter(Name=f"/infer-cli/a/{name}", Value=json.dumps(value), Overwrite=True)
    record = json.loads(aws.ssm.get_parameter(Name="/infer-cli/a/record")["Parameter"]["Value"])
    aws.secretsmanager.put_secret_value(
        SecretId=record["certificate_secret"], SecretString=json.dumps(CERTIFICATE_1)
    )
    status = cli("status", "--json").json
    assert (status["cpu_features"], status["hosts"][0]["stage"]) == (["SVE"], "ready")
    assert (status["usd_so_far"], status["budget_usd"], status["idle_seconds"]) == (12.5, 50, 600)
    found = find(Account(None, None), "a")
    assert found.endpoint().certificate == "PUBLIC"
    assert found.remote.instances()[0].ssh_key == "ssh-ed25519 AAAA"
    cloud.tick(4102444800 + 599)
    assert cloud.running()
    cloud.tick(4102444800 + 600)
    assert not cloud.running()


@pytest.mark.parametrize(("stored", "spent"), [(GUARD_1, 0.15), (METERED_GUARD_1, 12.5)])
def test_guard_state_1(stored, spent):
    after = decide(0, 100, config(), 1, [dead(20), dead(30)], GuardState.from_stored(stored)).state
    assert (after.stopped, after.spent) == ("3 boots failed in a row", spent)


def test_boot_events_1_and_the_guards_last_line():
    logged = [
        {"timestamp": 0, "logStreamName": "i-1", "message": json.dumps(event)}
        for event in BOOT_EVENTS_1
    ]
    assert state.current_stage(map(state.boot_event, logged)) == "load"
    assert state.boot_event(logged[1]) == ("i-1", "build", "running", 30, ["[ 9%]"])
    for line, meaning in GUARDS_LAST_LINES_1.items():
        lines = state.log_lines([*logged, {"timestamp": 1, "message": line}])
        assert state.last_words(lines) == meaning


def test_weights_cache_1():
    def copy(source, target):
        data = WEIGHTS_CACHE_1[source.removeprefix("s3://b/")]
        return data.decode() if target == "-" else target.write_bytes(data)

    config = {"bucket": "b", "repo": "org/repo", "label": "Q4_0", "models": "models", "s3": None}
    config |= {"projector": False, "token_secret": None, "hub_url": "http://127.0.0.1:9"}
    weights.fetch(SimpleNamespace(config=config, facts=lambda: FACTS_1, copy=copy))
    assert Path("models/model.env").read_text() == "MODEL_FILE=models/m.gguf\n"
    assert Path("models/m.gguf").read_bytes() == WEIGHTS


def test_a_shards_claim_1():
    rows = gzip.compress(json.dumps(JOB_1["rows/u/0000000"]).encode())
    stale = {"LastModified": datetime.fromtimestamp(0, UTC), "ETag": "e"}
    held = {
        "jobs/j/job.json": (json.dumps(JOB_1["job.json"]).encode(), {}),
        "jobs/j/rows/u/0000000": (rows, {}),
        "jobs/j/work/claims/0000000": (json.dumps(CLAIM_1).encode(), stale),
    }
    bucket = SimpleNamespace(get=held.get, put=lambda *_, **__: "f", listing=lambda _: [])
    folder = JobFolder(bucket, "j")
    lease = Lease(folder, SimpleNamespace(lease_seconds=120), Message(0, ""))
    assert lease.take(folder.manifest())
    assert lease.claim == (2, 7, 1)
