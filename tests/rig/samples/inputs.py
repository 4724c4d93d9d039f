"""Input files and records for batches."""

import io
import json
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

CASES = Path(__file__).parents[2] / "cases"


def case(name):
    return str(CASES / name)


def request(custom_id="a", **changes):
    body = {"model": "gpt", "messages": [{"role": "user", "content": f"to {custom_id}"}]}
    record = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
    return json.dumps(record | changes)


values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
CHAT = {
    "messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}],
    "max_tokens": 9,
    "stop": ["x"],
}
BEDROCK = {
    "openai": CHAT,
    "anthropic": {
        "anthropic_version": "bedrock-2023-05-31",
        "system": "s",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "u"}]}],
        "max_tokens": 9,
        "stop_sequences": ["x"],
    },
    "converse": {
        "system": [{"text": "s"}, {"cachePoint": {"type": "default"}}],
        "messages": [{"role": "user", "content": [{"text": "u"}]}],
        "inferenceConfig": {"maxTokens": 9, "stopSequences": ["x"]},
    },
}


def embedding(custom_id, given):
    return request(custom_id, url="/v1/embeddings", body={"model": "e", "input": given})


DATE = "Mon, 04 Mar 2024 10:00:00 +0100"
TEXT = "Héllo,\nFrom here on, £5."
CELLS = ["Café", "Zoë <z@example.com>", "a@example.com", DATE, TEXT, ""]


def message(text=TEXT, subject="Café", **how):
    made = EmailMessage()
    made["From"], made["To"], made["Subject"], made["Date"] = *CELLS[1:3], subject, DATE
    made.set_content(text, **how)
    return made


def save(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("in.xlsx")
    return book


def parquet(*texts):
    pq.write_table(pa.table({"text": texts}), held := io.BytesIO())
    return held.getvalue()


A, B = parquet("a"), parquet("b")


def write_input(days):
    for day, texts in days.items():
        Path(f"in/day={day}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"text": texts}), f"in/day={day}/rows.parquet")
