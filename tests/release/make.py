"""Make one release's folder of fixtures, by running that release's own code.

usage: CHECKOUT/.venv/bin/python tests/release/make.py CHECKOUT NAME [PART...]

CHECKOUT is the release's commit, with its development packages installed. It is only read. NAME
is the folder's, which starts with the release's version. Each part is PART.json, which has the
commands and what they gave, and PART.tar.xz, which has the files that they read and wrote. Most
cases that an earlier release's folder already covers are left out. Nothing reaches AWS: the
release's own test rig stands in for it.

This script imports the internal modules of commit 1ed8c3e, so another release may need changes.
"""

# ruff: noqa: E402
import contextlib
import gzip
import io
import json
import os
import shlex
import shutil
import signal
import socket
import sqlite3
import sys
import tarfile
import tempfile
import time
import zipfile
from datetime import date
from pathlib import Path
from types import SimpleNamespace

CHECKOUT = Path(sys.argv[1]).resolve()
FOLDER = Path(__file__).resolve().with_name(sys.argv[2])
sys.dont_write_bytecode = True
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
sys.path.insert(1, str(CHECKOUT))

# The release's conftest sets dummy credentials, and points every outside address at loopback.
import tests.conftest  # noqa: F401, I001

import infer_cli.stacks  # before aws_cdk, which then needs no Node of the machine's

import aws_cdk as cdk
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aws_cdk import aws_ec2 as ec2
from engine import EMBEDDED, REFUSED, HashingEngine
from scenes import (
    BUCKET,
    HOSTNAME,
    MODIFIED,
    batch_deployment_name,
    boot,
    create_stack,
    lasting_resources,
)

from infer_cli import Options
from infer_cli.api import detach
from infer_cli.api.targets import Connection, ModelTarget
from infer_cli.aws.account import Account
from infer_cli.aws.bucket import Bucket
from infer_cli.cli.main import run
from infer_cli.http.client import Endpoint
from infer_cli.http.direct import client_for
from infer_cli.jobs.delivery import deliver
from infer_cli.jobs.folder import JobFolder
from infer_cli.jobs.lease import Queue
from infer_cli.jobs.worker import Pace, Worker
from infer_cli.planning import planner, results_store
from infer_cli.planning.measured import Measurement, Subject
from infer_cli.reporting import Reporter
from tests.batch.test_documents import image_of, pdf_of
from tests.jobs.conftest import _part
from tests.rig import ggufs
from tests.rig.cloud import RIG, Cloud
from tests.rig.command import Running, infer
from tests.rig.hosts import CALLER
from tests.rig.hub import Hub
from tests.rig.parts import Parts
from tests.rig.serving import Text, until
from tests.test_local import link_into_cache


def cli(*words, codes=(0,)):
    """Run a command of the release, and return its JSON."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        code = run([*map(str, words), "--json"])
    assert code in codes, words
    return json.loads(out.getvalue() or "null")


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def some(found, keys):
    return {key: found[key] for key in keys.split()}


def is_covered(part, name, case, *keys):
    """Whether an earlier release's case has the same values, so that this one would add nothing."""
    stored = (file for file in FOLDER.parent.glob(f"*/{part}.json") if file.parent != FOLDER)
    earlier = (json.loads(file.read_text()).get(name) for file in stored)
    return any(old and all(old[key] == case[key] for key in keys) for old in earlier)


@contextlib.contextmanager
def emulator(hub_files=None):
    weights = hub_files or {"m-Q4_0.gguf": b"GGUF"}
    with (
        Cloud() as cloud,
        Text(f"{CALLER}\n") as lookup,
        Hub(weights) as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", cloud.url)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("INFER_CLI_ADDRESS_URL", lookup.url)
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setattr(socket, "gethostname", lambda: HOSTNAME)
        cloud.before_imports = lambda stack: keep_assets(cloud, stack)
        yield cloud
        for stack in (s for region in cloud.in_use() for s in region.formation.stacks):
            stack.aws.cancelled = True
            stack.worker.join()


@contextlib.contextmanager
def without_a_host():
    """A batch with --model plans as usual, and then sends its rows to the stand-in engine."""
    with HashingEngine() as engine, pytest.MonkeyPatch.context() as patch:
        connection = Connection(Endpoint(f"{engine.url}/v1", "", "m"), 1, bool)
        patch.setattr(ModelTarget, "connect", lambda _: connection)
        yield


def keep_assets(cloud, stack):
    """Only the guard's code is ever read again. The other objects are left out, for their size."""
    stack.staged = {}
    if bucket := stack.formation.exports().get("infer-cli-staging-bucket"):
        s3, guard = cloud.caller(stack.aws.region).s3, guard_key(stack.template)
        for key in (item["Key"] for item in s3.list_objects_v2(Bucket=bucket)["Contents"]):
            data = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
            stack.staged[key] = data if key == guard else b"left out"
        stack.staging = stack.formation.staging[-1]


def guard_key(template):
    codes = (made["Properties"] for made in template["Resources"].values() if "Properties" in made)
    (key,) = (properties["Code"]["S3Key"] for properties in codes if "Code" in properties)
    return key


def keep_stack(stack, folder):
    write(folder / "template.json", stack.body)
    write(folder / "stack.json", json.dumps({"StackName": stack.name, "Tags": stack.tags}))
    if stack.staged:
        keep_stack(stack.staging, folder / "staging")
    for key, data in stack.staged.items():
        write(folder / "assets" / key, data)


def files_in(folder):
    found = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


# Journals

TABLE = f"""id,Customer name,text,amount
007,Zoë,"My card, the new one, is ""lost"".",1.10
008,José,"Two
lines",12345678901234567890
007,Zoë,"My card, the new one, is ""lost"".",1.10
009,Ann,{REFUSED},
010,Bo,  =1+1 {{{{ text }}}} ,-0
007,Zoë,"My card, the new one, is ""lost"".",1.10
011,李,Où est mon reçu ? 🙂,1e3
"""
WESTERN = (
    "id;text\r\n1;Où est mon reçu ? J\u2019ai payé 12,50 € à la caisse.\r\n"
    "2;Die Gebühr für die Überweisung ist zu groß.\r\n3;“Señor” \u2013 ¿dónde está mi tarjeta?\r\n"
    "4;The café charged me £5 twice…\r\n"
)
RECORDS = [
    '{"id": 1.10, "ok": true, "note": null, "order": {"items": [{"name": "é", "price": 2.50}]}}',
    '{"id": 12345678901234567890, "ok": false, "note": "", "order": {"items": [{"name": null}]}}',
    '{"id": 1E3, "ok": 0, "note": [1.0, true, null, "a\\"b"], "order": {"items": [{"name": -0}]}}',
    '{"ok": 0.0, "id": 7, "order": {"items": [{"name": {"a": [], "b": {}}}]}, "more": "x"}',
    '{"id": "007", "ok": "no", "note": 0.1, "order": {"items": [{"name": false}], "total": 1e-7}}',
]
NESTED = (
    "{{ id }}|{{ ok }}|{{ note }}|{{ order }}|{{ order.items[0].name }}|"
    "{% if ok %}yes{% else %}no{% endif %}"
)
FILTERS = (
    "{{ id | tojson }}|{{ ok | tojson }}|{{ note | tojson }}|{{ order | tojson }}|"
    "{{ id ~ ok ~ note }}|{{ id | length }}|{{ id == '7' }}|{{ id == 7 }}|{{ ok | upper }}|"
    "{{ note is none }}|{{ note or 'none' }}|{{ note | join('+') }}|{{ id | float * 2 }}"
)
MAILS = [
    "From: Zoe <zoe@example.com>\nTo: help@example.com\nSubject: =?utf-8?q?Re=C3=A7u?=\n"
    "Date: Tue, 05 Mar 2024 14:07:09 +0100\nContent-Type: text/plain; charset=iso-8859-1\n"
    "Content-Transfer-Encoding: quoted-printable\n\nO=F9 est mon re=E7u ?\n\nMerci\n",
    "From: bo@example.com\nSubject: Fees\nContent-Type: text/html; charset=utf-8\n\n"
    "<style>p {}</style><p>Fees &amp; <b>charges</b></p><ul><li>One</li><li>Two</li></ul>\n",
    "From: ann@example.com\nSubject: Fwd: Invoice\nContent-Type: multipart/mixed; boundary=b\n\n"
    "--b\nContent-Type: text/plain\n\nSee below.\n--b\nContent-Type: application/pdf\n"
    'Content-Disposition: attachment; filename="invoice.pdf"\n\n%PDF\n'
    "--b\nContent-Type: message/rfc822\n\nFrom: li@example.com\nSubject: Invoice\n\nPay.\n--b--\n",
]
SCHEMA = {
    "type": "object",
    "required": ["topic"],
    "properties": {"topic": {"type": "string"}, "score": {"type": "number", "maximum": 1.5}},
}


def workbook():
    book = openpyxl.Workbook()
    book.active.title = "Tickets"
    book.active.append(["Monthly report"])
    book.active.append(["id", "text"])
    cells = [(1.1, "0.00"), (7, "000"), (date(2024, 3, 5), "mm-dd-yy"), (True, "General")]
    cells += [(0.256, "0.0%"), (0.1 + 0.2, "General"), ("Où\nça", "General"), (None, "General")]
    for number, (value, number_format) in enumerate(cells, 1):
        book.active.append([number, value])
        book.active.cell(number + 2, 2).number_format = number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def openai_requests():
    def user(content):
        return {"role": "user", "content": content}

    system, parts = {"role": "system", "content": "Its own."}, [{"type": "text", "text": "A part"}]
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
    bodies = [
        {"model": "gpt", "messages": [user("é")], "top_p": 0.5},
        {"temperature": 1, "max_completion_tokens": 50, "messages": [system, user(parts)]},
        {"max_tokens": 70, "messages": [user("Tools")], "tools": [tool], "stop": None},
        {"messages": [user(REFUSED)], "reasoning_budget_tokens": 5, "logprobs": False},
    ]
    requests = [
        {"custom_id": f"é-{number}", "method": "POST", "url": "/v1/chat/completions", "body": body}
        for number, body in enumerate(bodies)
    ]
    return lines(*requests).replace("0.5", "0.50")


def bedrock_requests():
    typed, plain = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}], {"text": "é"}
    anthropic = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 50, "system": "Be brief."}
    converse = {"system": [plain], "inferenceConfig": {"maxTokens": 9, "topP": 0.9, "other": 1}}
    bodies = [
        anthropic | {"messages": [{"role": "user", "content": typed}], "stop_sequences": ["x"]},
        converse | {"messages": [{"role": "user", "content": [plain]}]},
        {"messages": [{"role": "user", "content": typed}], "max_completion_tokens": 20},
    ]
    named = ({"recordId": name, "modelInput": b} for name, b in zip(("A", 2), bodies, strict=False))
    return lines(*named, {"modelInput": bodies[2]})


def requests_to(route, key, *values):
    return lines(
        *({"custom_id": f"r{n}", "url": route, "body": {key: v}} for n, v in enumerate(values))
    )


def parquet(**columns):
    pq.write_table(pa.table(columns), saved := io.BytesIO())
    return saved.getvalue()


def inputs():
    mbox = "".join(f"From a@example.com Tue Mar  5 14:07:09 2024\n{mail}\n" for mail in MAILS)
    return {
        "table.csv": TABLE,
        "excel.csv": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        "utf-16.csv": TABLE.replace("\n", "\r\n").encode("utf-16"),
        "windows-1252.csv": WESTERN.encode("cp1252"),
        "one-accent.csv": "text\r\nMy card is lost.\r\nThe café is shut.\r\n£5\r\n".encode(
            "cp1252"
        ),
        "windows-1251.csv": "text\nГде моя карта?\nСпасибо\nЧек\n".encode("cp1251"),  # noqa: RUF001
        "titled.tsv.gz": gzip.compress(b"Report\n\nid\ttext\n1\ta,b\n\n2\tc\n3\t\n", mtime=0),
        "book.xlsx": workbook(),
        "records.jsonl": "\n".join(RECORDS) + "\n",
        "records.json": '{"count": 5, "data": [\n' + ",\n".join(RECORDS) + "]}",
        "mail.mbox": mbox,
        "folder/a.txt": "First\r\nfile\r\n",
        "folder/B.md": "# Où\n\n".encode("utf-16"),
        "folder/more/c.eml": MAILS[0],
        "folder/more/d.log": "\ufeff  last  ",
        "folder/.hidden.txt": "Left out",
        "tables/1.csv": "id,text\n1,a\n2,b\n",
        "tables/2.jsonl": '{"text": 1.10, "more": true}\n',
        "openai.jsonl": openai_requests(),
        "completions.jsonl": requests_to("/v1/completions", "prompt", "Once", "Twice", "é"),
        "embeddings.jsonl": requests_to("/v1/embeddings", "input", "a", ["b", "é"], [1, 2]),
        "bedrock.jsonl": bedrock_requests(),
        "schema.json": json.dumps(SCHEMA, indent=1),
        "tickets.csv": "text,topic\nWhere is it?,delivery\nRemboursez-moi,refund\nLate,delivery\n",
        "typed.parquet": parquet(
            id=pa.array([1, None, 3], pa.int16()),
            text=["é", "b", "c"],
            day=[date(2024, 3, 5), None, date(1999, 1, 1)],
            tags=[["x"], [], None],
        ),
        "days/day=1/a.parquet": parquet(text=["a", "b"]),
        "days/day=2/a.parquet": parquet(text=["c", "d"]),
        "pdfs/a.pdf": pdf_of("First page", "Second page"),
        "pdfs/b.pdf": pdf_of("Another file"),
        "photos/blue.png": image_of(colour="blue"),
        "photos/red.jpg": image_of(kind="JPEG"),
        "responses.jsonl": requests_to("/v1/responses", "input", "Once", "Twice"),
    }


TEXT, ROW = "--prompt 'Sum up: {{ text }}'", "--prompt '{{ row }}'"
EVERY_OPTION = (
    "--system 'Sé brief.' --schema schema.json --max-tokens 99 --temperature 0 "
    "--reasoning-budget 10"
)
BATCHES = {
    "csv": "table.csv -o out.csv --prompt '{{ customer_name }}: {{ row[\"text\"] }} {{ id }}\n'",
    "csv-from-excel": f"excel.csv -o out.csv {ROW}",
    "csv-utf-16": f"utf-16.csv -o out.csv {TEXT}",
    "csv-windows-1252": f"windows-1252.csv -o out.csv {TEXT}",
    "csv-windows-1252-with-one-accent": f"one-accent.csv -o out.csv {TEXT}",
    "csv-with-encoding": f"windows-1251.csv -o out.csv {TEXT} --encoding cp1251",
    "tsv-gzip": f"titled.tsv.gz -o out.jsonl {TEXT}",
    "xlsx": f"book.xlsx -o out.xlsx {TEXT}",
    "xlsx-row": "book.xlsx -o out.csv --prompt '{{ row }} {{ text }}' --sheet Tickets",
    "jsonl": f"records.jsonl -o out.csv --prompt '{NESTED}'",
    "jsonl-row": f"records.jsonl -o out.xlsx {ROW}",
    "jsonl-filters": f'records.jsonl -o out.csv --prompt "{FILTERS}"',
    "json": f"records.json -o out.jsonl --prompt '{NESTED}'",
    "mbox": f"mail.mbox -o out.csv {ROW}",
    "folder": f"folder -o out.jsonl {ROW}",
    "folder-of-tables": f"tables -o out.csv {ROW}",
    "openai": "openai.jsonl -o out.jsonl",
    "openai-every-option": f"openai.jsonl -o out.csv {EVERY_OPTION}",
    "completions": "completions.jsonl -o out.jsonl --max-tokens 9 --system Unused",
    "embeddings": "embeddings.jsonl -o out.csv",
    "bedrock": "bedrock.jsonl -o out.jsonl",
    "bedrock-every-option": f"bedrock.jsonl -o out.csv {EVERY_OPTION}",
    "system": f"table.csv -o out.csv {TEXT} --system 'Sé brief.'",
    "schema": f"table.csv -o out.xlsx {TEXT} --schema '{json.dumps(SCHEMA)}'",
    "max-tokens": f"table.csv -o out.csv {TEXT} --max-tokens 9",
    "temperature": f"table.csv -o out.csv {TEXT} --temperature 0.70",
    "reasoning-budget": f"table.csv -o out.csv {TEXT} --reasoning-budget 0",
    "every-option": f"table.csv -o out.csv {ROW} {EVERY_OPTION}",
    "labels": f"tickets.csv -o out.csv {TEXT} --labels delivery,refund --truth topic",
    "embed": f"tickets.csv -o out.parquet --embed '{EMBEDDED}{{{{ text }}}}'",
    "parquet": f"typed.parquet -o out.parquet {ROW} --schema schema.json",
    "partitions": f"days -o out/ {TEXT}",
    "pdf": f"pdfs -o out.csv {TEXT}",
    "image": "photos -o out.csv --prompt Describe --image file",
    "responses": "responses.jsonl -o out.jsonl",
    "sample": f"table.csv -o out.csv {TEXT} --sample 4",
    "later-options": f"tickets.csv -o out.csv {TEXT} --schema schema.json --hide-schema --flatten "
    "--thinking off --extra-body '{\"seed\": 1}'",
}
ALWAYS_KEPT = ("csv", "xlsx", "openai", "r1-distill-70b-llama.cpp", "local")


def keep_output(folder):
    folder.mkdir(parents=True)
    for file in Path().glob("out*"):
        shutil.move(file, folder)


def journals(files):
    """Each batch is run to its end, and again until Ctrl-C or SIGKILL stops it halfway."""
    for name, data in inputs().items():
        write(name, data)
        write(files / "inputs" / name, data)
    cases = {}
    for number, (name, line) in enumerate(BATCHES.items()):
        words = ["batch", *shlex.split(line), "--model", "m", "--concurrency", "1"]
        with HashingEngine() as engine:
            summary = cli(*words, "--endpoint", f"{engine.url}/v1", codes=(0, 3))
        keep_output(files / name / "whole")
        half = (len(engine.requests) + 1) // 2
        cases[name] = {
            "words": words,
            "output": summary["output"],
            "rows": summary["rows"],
            "failures": summary["failures"],
            "answered_at_half": half,
            "requests": engine.requests,
        }
        if name not in ALWAYS_KEPT and is_covered("journals", name, cases[name], "requests"):
            del cases[name]
            shutil.rmtree(files / name)
            continue
        if half == len(engine.requests):
            continue
        with HashingEngine() as engine:
            engine.stalls_after = half
            running = Running(*words, "--endpoint", f"{engine.url}/v1")
            assert engine.stalled.wait(60), running.err
            time.sleep(0.5)  # for the last answer to reach the journal
            running.process.send_signal(signal.SIGKILL if number % 2 else signal.SIGINT)
            running.process.wait()
        keep_output(files / name / "half")
    return cases


# The ids under which a journal files a model's answers

ASK = f"ask.csv -o out.csv {TEXT}"
EMBED = "embed.jsonl -o out.csv"
SMALL = "--model r1-distill-8b"
UNUSUAL_MODELS = {
    "gpu": f"{ASK} {SMALL} --host gpu",
    "epyc": f"{ASK} --model r1-distill-70b --host epyc",
    "settings-that-leave-answers-alone": f"{ASK} {SMALL} --context 4096 --parallel 2 --spot "
    "--tuned flash-attn=off",
    "engine-arg": f"{ASK} {SMALL} --engine-arg --top-k --engine-arg 5",
    "engine-arg-with-equals": f"{ASK} {SMALL} --engine-arg=--top-k=5",
    "engine-arg-vllm": f"{ASK} {SMALL} --engine vllm --engine-arg=--seed=1",
    "engine-arg-ollama": f"{ASK} {SMALL} --engine ollama --engine-arg OLLAMA_FLASH_ATTENTION=1",
    "weights-in-s3": f"{ASK} {SMALL} --weights s3://models/r1/",
    "revision": f"{ASK} {SMALL} --revision v1.0",
    "embeddings": f"{EMBED} {SMALL}",
    "embeddings-with-equals": f"{EMBED} {SMALL} --engine-arg=--top-k=5",
    "embeddings-with-pooling": f"{EMBED} {SMALL} --engine-arg --pooling --engine-arg mean",
    "hub": f"{ASK} --model org/repo",
    "hub-ollama": f"{ASK} --model org/repo:Q8_0 --engine ollama",
    "local": f"{ASK} --model smollm2-135m --local",
    "local-by-hub-name": f"{ASK} --model HuggingFaceTB/SmolLM2-135M-Instruct --local",
    "local-ollama": f"{ASK} --model smollm2-135m --local --engine ollama",
    "local-file": f"{ASK} --model m-Q8_0.gguf --local",
    "local-embedding-model": f"{EMBED} --model embedder.gguf --local",
    "embedding-model-vllm": f"{EMBED} --model qwen3-embedding-0.6b --engine vllm",
}


def models(files):
    """A finished journal for each catalog model on each engine, and for other kinds of model."""
    given = {
        "ask.csv": "text\na\n",
        "embed.jsonl": requests_to("/v1/embeddings", "input", "a"),
        "m-Q8_0.gguf": ggufs.made(),
        "embedder.gguf": ggufs.made(kind="bert", pooling_type=1),
    }
    for name, data in given.items():
        write(name, data)
        os.utime(name, (MODIFIED, MODIFIED))
        write(files / "inputs" / name, data)
    batches = {}
    for model in cli("models"):
        for engine, quants in model["engines"].items():
            line = f"{EMBED if 'embedding' in model['name'] else ASK} --model {model['name']}"
            line += f" --engine {engine}" * (engine != model["engine"])
            batches[f"{model['name']}-{engine}"] = line
            for quant in list(quants)[1:] if model["name"] in SMALL.split() else ():
                batches[f"{model['name']}-{engine}-{quant}"] = f"{line} --quant {quant}"
    cases = {}
    with emulator({"m-Q8_0.gguf": given["m-Q8_0.gguf"]}), without_a_host():
        for name, line in (batches | UNUSUAL_MODELS).items():
            cli(*(words := ["batch", *shlex.split(line)]))
            with contextlib.closing(sqlite3.connect("out.csv.journal")) as journal:
                ((model_id,),) = journal.execute("SELECT model FROM results")
            cases[name] = {"words": words, "id": model_id}
            keep_output(files / name)
            if name not in ALWAYS_KEPT and is_covered("models", name, cases[name], "words", "id"):
                del cases[name]
                shutil.rmtree(files / name)
    return cases


# Stacks

STATUS = (
    "name state where model quant engine context parallel instance_type host build spot private "
    "usd_per_hour budget_usd idle_seconds fleet tunnelled hosts_wanted"
)
ARN = "arn:aws:{}:123456789012:{}"
COMPARED_OPTIONS = [
    "--spot --webui --reserve-cores 2 --reserve-memory 4 --revision v1 --tag b=1 --tag a=2",
    "--engine-arg=--top-k=5 --engine-arg --reasoning-budget-message --engine-arg Sí",
    "--tuned threads=4,flash-attn=off --weights s3://models/r1",
    "--vpc-id vpc-0123456789abcdef0 --subnet-id subnet-0123456789abcdef1 "
    "--subnet-id subnet-0123456789abcdef0 --private",
    f"--permissions-boundary {ARN.format('iam:', 'policy/Boundary')} "
    f"--kms-key {ARN.format('kms:us-east-1', 'key/1111')}",
    "--on-demand 1 --on-demand-percent 50 --no-fallback --spot --domain llm.example.com "
    f"--certificate-arn {ARN.format('acm:us-east-1', 'certificate/1111')}",
    "--schedule 'Mon-Fri 08:00-18:00 UTC' --on-idle stop --dashboard",
]


def fingerprints_of(line):
    """What a deployment's record keeps of these options, to compare with a later `up`."""
    real, seen = planner.fingerprints, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "fingerprints", lambda o: seen.append(real(o)) or seen[-1])
        patch.delenv("AWS_ACCESS_KEY_ID")
        cli("up", *shlex.split(f"{SMALL} {line}"), "--dry-run")
    return seen[-1]


def users_stack(folder):
    """Its assets are in the bucket of `cdk bootstrap`."""
    app = cdk.App(outdir=str(Path("cdk.out").resolve()))
    stack = cdk.Stack(app, "Mine")
    vpc = ec2.Vpc.from_vpc_attributes(
        stack, "Vpc", vpc_id="@VPC@", availability_zones=["a"], public_subnet_ids=["@SUBNET@"]
    )
    options = Options(model="r1-distill-8b", ttl="8h", allow=CALLER)
    infer_cli.stacks.ModelService(stack, "Big", vpc=vpc, options=options)
    template = app.synth().get_stack_artifact("Mine").template
    write(folder / "template.json", json.dumps(template, separators=(",", ":")))
    write(folder / "stack.json", json.dumps({"StackName": "Mine", "Tags": []}))
    key = guard_key(template)
    (folder / "assets").mkdir()
    with zipfile.ZipFile(folder / "assets" / key, "w") as archive:
        for name, data in files_in(Path("cdk.out", f"asset.{key.removesuffix('.zip')}")).items():
            (entry := zipfile.ZipInfo(name)).external_attr = 0o644 << 16
            archive.writestr(entry, data)


SERVICES = {
    "single": f"up {SMALL} --ttl 8h --idle none --budget 30 --tag team=data --spot",
    "service": f"up {SMALL} --name team --on-idle stop --webui --dashboard",
    "fleet": f"up {SMALL} --name many --hosts 2 --spot --on-demand 1 --budget 50",
}


def moved(files):
    """A deployment that found no capacity, and went to its fallback region."""
    words = shlex.split(f"up {SMALL} --capacity-wait 0s --fallback-region us-west-2")
    with emulator() as cloud:
        cloud.capacity.sold_out = {"us-east-1"}
        name = cli(*words, "--yes", "--no-wait")["name"]
        keep_stack(stack := cloud.region("us-west-2").formation.stacks[-1], files / "moved")
        (note,) = Path("home/moved").rglob("*.json")
        write(files / "moved-note" / note, note.read_text().replace(stack.id, "@STACK@"))
        cli("down", name)
    return {"words": words, "name": name, "region": "us-west-2"}


def stacks(files):
    cases = {name: {"words": shlex.split(line)} for name, line in SERVICES.items()}
    own = shlex.split(f"batch in.csv -o s3://results/out.csv {TEXT} {SMALL}")
    write("in.csv", "text\na\nb\n")
    with emulator() as cloud:
        for name, case in cases.items():
            cli(*case["words"], "--yes", "--no-wait")
            keep_stack(cloud.formation.stacks[-1], files / name)
            cli("down")
        cloud.aws.s3.create_bucket(Bucket="results")
        cloud.capacity.refusal = "The specified instance type is not eligible for Free Tier."
        cli(*own, "--yes", codes=(1,))
        keep_stack(cloud.formation.stacks[-1], files / "batch")
        users_stack(files / "construct")
    cases |= {"batch": {"words": own}, "construct": {}}
    for name, case in cases.items():
        kept = files_in(files / name)
        with emulator() as cloud, boot(cloud, create_stack(cloud, kept), HashingEngine):
            case["status"] = some(cli("status"), STATUS)
            if name == "batch":
                cloud.aws.s3.create_bucket(Bucket="results")
                cli(*own, "--limit", 1)
                trial = cloud.aws.s3.get_object(Bucket="results", Key="out.csv")
                write(files / "trial/out.csv", trial["Body"].read())
                shutil.copytree("home/journals", files / "trial/home/journals")
                case["trial_metadata"] = trial["Metadata"]
    fingerprints = {line: fingerprints_of(line) for line in COMPARED_OPTIONS}
    others = {"moved": moved(files), "fingerprints": fingerprints, "lasting": lasting_resources()}
    return cases | others


# Detached jobs

JOB = "name state model rows rows_done hosts usd_so_far deployment detail submitted_at"
FINISHED_JOBS = "xlsx openai labels embed parquet image later-options"


def keep_job(cloud, name, folder):
    """The worker's code is left out, for its size."""
    for item in cloud.aws.s3.list_objects_v2(Bucket=BUCKET, Prefix=f"jobs/{name}/")["Contents"]:
        data = cloud.aws.s3.get_object(Bucket=BUCKET, Key=item["Key"])["Body"].read()
        data = b"left out" if item["Key"].endswith("worker.zip") else data
        write(folder / item["Key"], data.replace(bytes(Path.cwd()), b"@FOLDER@"))


def new_queue(cloud):
    return cloud.aws.sqs.create_queue(QueueName=f"queue-{time.time_ns()}")["QueueUrl"]


def finish(cloud, job, output, folder):
    with HashingEngine() as engine, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", RIG)
        stored = JobFolder(Bucket(account := Account(None, None)), job)
        worker = Worker(
            *(stored, manifest := stored.manifest(), Queue(account, new_queue(cloud), 10)),
            client_for(Endpoint(f"{engine.url}/v1", "", "m")),
            concurrency=2,
            must_go=bool,
            reporter=Reporter(),
            pace=Pace(poll=1),
            label_field="grammar",
            deliver=lambda: not manifest.delivers or deliver(stored, manifest, 10, Reporter()),
        )
        assert worker.run() == "finished"
    failures = cli("results", job, "-o", output, codes=(0, 3))["failures"]
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(output, folder)
    Path(f"{output}.journal").unlink()
    return {"output": output, "failures": failures}, engine.requests


def submit(*words):
    """Upload a job, and start no fleet for it."""

    def only_upload(provisioner, folder, upload):
        folder.bucket.ensure()
        upload()
        return folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detach, "start_fleet", only_upload)
        return cli(*words)["name"]


def delivered_job(cloud, files):
    """Its worker wrote the output to S3."""
    words = shlex.split(f"batch typed.parquet -o s3://results/out.parquet {TEXT} {SMALL} --detach")
    cloud.aws.s3.create_bucket(Bucket="results")
    collected, _ = finish(cloud, name := submit(*words), "out.parquet", files / "delivered/results")
    keep_job(cloud, name, files / "delivered/bucket")
    written = cloud.aws.s3.get_object(Bucket="results", Key="out.parquet")
    write(files / "delivered/s3/out.parquet", written["Body"].read())
    job = some(cli("jobs", name)[0], JOB)
    return {"words": words, "job": job, "metadata": written["Metadata"], **collected}


def finished_job(cloud, batch, files):
    source, _, output, *more = shlex.split(BATCHES[batch])
    model = {"embed": "qwen3-embedding-0.6b", "image": "qwen3-vl-8b", "later-options": "qwen3-8b"}
    words = ["batch", source, *more, "--model", model.get(batch, "r1-distill-8b"), "--detach"]
    words = [word for word in words if word not in ("--truth", "topic")]
    name = submit(*words)
    collected, _ = finish(cloud, name, output, files / batch / "results")
    keep_job(cloud, name, files / batch / "bucket")
    return {"words": words, "job": some(cli("jobs", name)[0], JOB), **collected}


def unfinished_job(cloud, files):
    """A trial answered its first rows, its worker was killed, and its guard then stopped it."""
    write("many.csv", "text\n" + "".join(f"row {number}\n" for number in range(40)))
    shutil.copy("many.csv", files / "inputs")
    trial = shlex.split(f"batch many.csv -o out.csv {TEXT} {SMALL} --max-tokens 20")
    with without_a_host():
        cli(*trial, "--limit", 3)
    words = [*trial, "--detach", "--hosts", "2", "--spot", "--tag", "team=data", "--budget", "9"]
    name = cli(*words, "--yes")["name"]
    for file in Path().glob("out.*"):
        file.unlink()
    keep_stack(stack := cloud.formation.stacks[-1], files / "unfinished/fleet")
    with HashingEngine() as engine:
        engine.stalls_after = 21
        process = _part("worker", name, new_queue(cloud), engine.server_port, AWS_ACCESS_KEY_ID=RIG)
        until(lambda: cli("jobs", name)[0]["rows_done"] >= 21 and engine.stalled.is_set())
        time.sleep(3)  # for the last answers to be saved
        process.kill()
    with boot(cloud, stack, HashingEngine):
        status = some(cli("status"), STATUS)
    cloud.tick(time.time() + 3600)
    cloud.tick(time.time() + 48 * 3600)
    until(lambda: not cloud.formation.live())
    keep_job(cloud, name, files / "unfinished/bucket")
    job = some(cli("jobs", name)[0], JOB)
    cli("results", name, "--partial", codes=(3,))
    keep_output(files / "unfinished/partial")
    collected, left = finish(cloud, name, "out.csv", files / "unfinished/results")
    assert len(left) == 40 - 3 - 21
    return {"words": words, "job": job, "status": status, "left": left, **collected}


def jobs(files):
    for name, data in inputs().items():
        write(name, data)
        write(files / "inputs" / name, data)
    with emulator() as cloud:
        cases = {batch: finished_job(cloud, batch, files) for batch in FINISHED_JOBS.split()}
        cases["delivered"] = delivered_job(cloud, files)
        return cases | {"unfinished": unfinished_job(cloud, files)}


# A local deployment, and what `bench` and `tune` saved


def local(files):
    """The speeds for AWS and the tuned settings are made up, and saved by the release's code."""
    parts, words = Parts(), shlex.split("up --model smollm2-135m --local --context 512")
    link_into_cache(Path.cwd(), parts.model.parent)
    link_into_cache(Path.cwd(), parts.prebuilt.parents[1])
    words += ["--build", "prebuilt"]
    here = Subject("smollm2-135m", "llama.cpp", "Q8_0", "local-prebuilt")
    results_store.save_tuning(here, "threads=1,ubatch-size=256", Reporter())
    status = infer(*words, "--json").json
    try:
        cli("bench", "--local", "--input-tokens", 40, "--output-tokens", 8, "--concurrency", 1)
        record = json.loads(Path("home/local/local/record.json").read_text())
    finally:
        cli("down", "--local")
    command = record["engine_command"]
    places = {
        command[0]: "@ENGINE@",
        command[command.index("--model") + 1]: "@MODEL@",
        f"{Path.cwd()}/home/local/local": "@FOLDER@",
        f":{command[command.index('--port') + 1]}/": ":@PORT@/",
        f'"{command[command.index("--port") + 1]}"': '"@PORT@"',
    }
    text = json.dumps(record | {"pid": None}, indent=1)
    for place, mark in places.items():
        text = text.replace(place, mark)
    write(files / "deployment/record.json", text)

    there = Subject("r1-distill-8b", "llama.cpp", "Q4_0", "c8g.4xlarge")
    alone = Measurement(there, 4, 1, 500, 100, 12.0, 321.0, 43.0, int(time.time()))
    loaded = alone._replace(concurrency=4, requests_per_minute=24.0)
    results_store.add_measurements([alone, loaded], Reporter())
    for name in ("tuned.json", "measured.json"):
        write(files / "home" / name, Path("home", name).read_bytes())
    plans = {}
    on_aws = f"{SMALL} --instance-type c8g.4xlarge --parallel 4 --offline"
    for line in ("--model smollm2-135m --local", on_aws):
        options = cli("plan", *line.split())["options"]
        (measured,) = (option for option in options if option["basis"] == "measured")
        plans[line] = some(measured, "engine quant output_tokens_per_second")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: HOSTNAME)
        target = ModelTarget(SimpleNamespace(context=None), "out.csv", {})
    assert target.name == batch_deployment_name("out.csv")
    shown = some(status, f"{STATUS} cpu_features")
    return {"deployment": {"words": words, "status": shown}, "plans": plans}


PARTS = [journals, models, stacks, jobs, local]


def pack(files, archive):
    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
        return entry

    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(files.iterdir()):
            tar.add(path, path.name, filter=anonymous)


def main():
    assert Path(infer_cli.__file__).is_relative_to(CHECKOUT), "use the checkout's own Python"
    FOLDER.mkdir(exist_ok=True)
    for part in PARTS:
        if sys.argv[3:] and part.__name__ not in sys.argv[3:]:
            continue
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            os.environ.update(INFER_CLI_HOME=f"{work}/home", INFER_CLI_CACHE=f"{work}/cache")
            (files := Path(work, "kept")).mkdir()
            cases = part(files)
            rows = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
            write(FOLDER / f"{part.__name__}.json", "{\n" + ",\n".join(rows) + "\n}\n")
            pack(files, FOLDER / f"{part.__name__}.tar.xz")


if __name__ == "__main__":
    main()
