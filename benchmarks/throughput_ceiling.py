"""For throughput.py: the rows a second that llama-batched-bench allows, with no server or sampling.

It reads one prompt as long as a row is halfway through its reply, gives it to every sequence, and
writes a few steps. A row's own tokens count at that rate of reading, and its reply at that rate of
writing. So its slots are always full.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

from throughput_servers import Tokens, thread_flags

from infer_cli.engines.llamacpp import binaries

TOOL = "llama-batched-bench"
SEQUENCES, STEPS, TRIES = ("32", "64"), 4, 5


class Rates(NamedTuple):
    """Tokens a second."""

    reading: float
    writing: float


def _binary() -> Path:
    folder = binaries.native_path().parent / "tools"
    if not (folder / TOOL).exists():
        options = binaries.options(binaries.THIS_CPU)
        subprocess.run(
            ["bash", binaries.RECIPE, folder, binaries.sources(), *options],
            env={**os.environ, "LLAMA_TOOL": TOOL, "PYTHON": sys.executable},
            stdout=sys.stderr,
            check=True,
        )
    return folder / TOOL


def command(model: Path, prompt: int, steps: int, *words: str) -> list[str]:
    sizes = ["-npp", str(prompt), "-ntg", str(steps), "-pps", "-c", "32768", *thread_flags()]
    return [str(_binary()), "-m", str(model), "--output-format", "jsonl", *sizes, *words]


def rates(words: list[str]) -> list[Rates]:
    """One for each -npl. On one core, the tool may exit before its log thread prints the last."""
    wanted = words[words.index("-npl") + 1].count(",") + 1
    for _ in range(TRIES):
        said = subprocess.run(words, check=True, capture_output=True, text=True).stdout
        found = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
        if len(found) == wanted:
            return [Rates(one["speed_pp"], one["speed_tg"]) for one in found]
    sys.exit(f"{TOOL} printed too few results, {TRIES} times.")


class Ceiling:
    def __init__(self, model: Path, tokens: Callable[[], Tokens]) -> None:
        self._model, self._tokens = model, tokens
        self._best: list[str] = []

    def _run(self, words: list[str]) -> float:
        tokens = self._tokens()
        prompt = round(tokens.shared + tokens.own + tokens.written / 2)
        (found,) = rates(command(self._model, prompt, STEPS, *words))
        # A row's first token comes from its prompt.
        return 1 / (tokens.own / found.reading + (tokens.written - 1) / found.writing)

    def _search(self) -> list[str]:
        tokens = self._tokens()
        # In one cache the sequences share the prompt's cells, which unrelated rows cannot.
        layouts = ("-no-kvu", "-kvu") if tokens.shared > tokens.own else ("-no-kvu",)
        tried = {}
        for count, flash, layout in product(SEQUENCES, ("on", "off"), layouts):
            words = f"-npl {count} -fa {flash} {layout}"
            tried[words] = self._run(words.split())
            print(f"    {words}: {tried[words]:.3f} rows a second", file=sys.stderr, flush=True)
        best = max(tried, key=tried.__getitem__)
        print(f"{tokens}; {TOOL} is best with {best}", flush=True)
        return best.split()

    def rows_per_second(self) -> float:
        self._best = self._best or self._search()
        return self._run(self._best)
