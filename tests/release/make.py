"""Make one release's folder of fixtures, by running that release's own code.

usage: CHECKOUT/.venv/bin/python tests/release/make.py CHECKOUT [PART...]

CHECKOUT is the release's commit, with its development packages installed. It is only read. The
folder is named after its version. Each part is PART.json, which has the commands and what they
gave, and PART.tar.xz, which has the files that they read and wrote. Nothing reaches AWS: the
release's own test rig stands in for it.

This script imports the release's internal modules, so a later release may need changes here.
"""

import contextlib
import gzip
import io
import json
import os
import shlex
import shutil
import signal
import sys
import tarfile
import tempfile
import time
from datetime import date
from importlib.metadata import version
from pathlib import Path

CHECKOUT = Path(sys.argv[1]).resolve()
sys.dont_write_bytecode = True
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
sys.path.insert(1, str(CHECKOUT))

# The release's conftest sets dummy credentials, and points every outside address at loopback.
import tests.conftest  # noqa: E402, F401, I001

import openpyxl  # noqa: E402
from engine import REFUSED, HashingEngine  # noqa: E402

import infer_cli  # noqa: E402
from infer_cli.cli.main import run  # noqa: E402
from tests.rig.command import Running  # noqa: E402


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
}


def keep_output(folder):
    folder.mkdir(parents=True)
    for file in Path().glob("out.*"):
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
        with HashingEngine() as engine:
            engine.answers_left = half
            running = Running(*words, "--endpoint", f"{engine.url}/v1")
            assert engine.stalled.wait(60), running.err
            time.sleep(0.5)  # for the last answer to reach the journal
            running.process.send_signal(signal.SIGKILL if number % 2 else signal.SIGINT)
            running.process.wait()
        keep_output(files / name / "half")
    return cases


PARTS = [journals]


def pack(files, archive):
    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
        return entry

    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(files.iterdir()):
            tar.add(path, path.name, filter=anonymous)


def main():
    assert Path(infer_cli.__file__).is_relative_to(CHECKOUT), "use the checkout's own Python"
    folder = Path(__file__).resolve().with_name(version("infer-cli"))
    folder.mkdir(exist_ok=True)
    shutil.copyfile(CHECKOUT / "tests/public.toml", folder / "public.toml")
    for part in PARTS:
        if sys.argv[2:] and part.__name__ not in sys.argv[2:]:
            continue
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            os.environ.update(INFER_CLI_HOME=f"{work}/home", INFER_CLI_CACHE=f"{work}/cache")
            (files := Path(work, "kept")).mkdir()
            cases = part(files)
            rows = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
            write(folder / f"{part.__name__}.json", "{\n" + ",\n".join(rows) + "\n}\n")
            pack(files, folder / f"{part.__name__}.tar.xz")


if __name__ == "__main__":
    main()
