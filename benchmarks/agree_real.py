"""Compare --agree with a plain run of a real model, SmolLM2 1.7B, on this machine.

    python benchmarks/agree_real.py FOLDER banking77-train.csv [--rows 1200]

The rows are BANKING77's on three topics. Both runs' labels are model-labelled, and agreement is
measured on every row. FOLDER keeps the model, and the result of each run that has finished.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from infer_cli.hub import repos
from infer_cli.hub.download import download
from infer_cli.model_files import convert
from infer_cli.planning.weights import hub_url

REPO, REVISION = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "31b70e2e869a7173562077fd711b654946d38674"
TOPICS = {"transfer": "transfer", "top_up": "top-up", "exchange": "exchange"}
SYSTEM = """Name the topic of a bank customer's message. For example:
"What rate do I get for euros?" is exchange.
"My top up did not work." is top-up.
"The payment to my sister has not arrived." is transfer.
"Can I swap one currency for another?" is exchange.
"How do I add money with a card?" is top-up."""


def model_in(folder: Path) -> Path:
    """Convert the model to Q8_0. At Q4_0 it gives nearly every row the same label."""
    if not (model := folder / "smollm2-1.7b-Q8_0.gguf").exists():
        files = [f for f in repos.list_files(hub_url(), REPO, REVISION) if f.path in convert.FILES]
        download(files, folder / "original", lambda *_: None)
        convert.convert(folder / "original", "Q8_0", model)
        (folder / "original/model.safetensors").unlink()
    return model


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def run(folder: Path, name: str, *more: str) -> tuple[Any, list[str]]:
    if not (kept := folder / f"{name}.json").exists():
        words = [sys.executable, "-m", "infer_cli.cli", "batch", str(folder / "in.csv"), "--json"]
        words += ["-o", str(folder / f"{name}.csv"), "--model", str(model_in(folder)), "--local"]
        words += ["--prompt", "Message: {{ text }}\nTopic?", "--system", SYSTEM]
        words += ["--labels", ",".join(TOPICS.values()), "--context", "512", *more]
        began = time.monotonic()
        result = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
        kept.write_text(json.dumps(result | {"wall": time.monotonic() - began}))
    return json.loads(kept.read_text()), [row["label"] for row in read(folder / f"{name}.csv")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1200)
    parser.add_argument("--agree", default="0.9")
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    texts = [row["text"] for row in read(given.data) if any(t in row["category"] for t in TOPICS)]
    with (given.folder / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(zip(["text", *random.Random(0).sample(texts, given.rows)]))
    plain, wanted = run(given.folder, "plain")
    staged, found = run(given.folder, "agree", "--agree", given.agree)
    same = sum(one == other for one, other in zip(wanted, found, strict=True))
    print(f"True agreement: {same / given.rows:.1%}, for a target of {given.agree}")
    print(f"Asked: {staged['agreement']['asked'] / given.rows:.1%} of {given.rows} rows")
    print(f"Seconds: {staged['wall']:.0f}, against {plain['wall']:.0f} for the plain run")


if __name__ == "__main__":
    main()
