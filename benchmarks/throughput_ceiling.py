"""For throughput.py: the rows a second that llama-batched-bench allows, with no server or sampling.

It can share a prompt among sequences, but cannot give each a tail of its own. So for rows with a
shared instruction, it times generation after a shared prompt of the whole length, and counts the
tails at that prompt's rate.
"""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

from throughput_servers import Tokens

from infer_cli.engines.llamacpp import binaries

TOOL = "llama-batched-bench"
SEQUENCES, LAYOUTS = ("16", "32"), ("-kvu", "-no-kvu")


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


class Ceiling:
    def __init__(self, model: Path, tokens: Tokens) -> None:
        self._tokens = tokens
        self._command = [str(_binary()), "-m", str(model), "--output-format", "jsonl"]
        self._command += ["-pps"] * (tokens.shared > tokens.own)
        self._command += ["-npp", str(round(tokens.shared + tokens.own)), "-c", "16384"]
        settings = product(SEQUENCES, ("on", "off"), LAYOUTS)
        self.best = max(
            (["-npl", count, "-fa", flash, layout] for count, flash, layout in settings),
            key=self._run,
        )

    def _run(self, words: list[str]) -> float:
        command = [*self._command, *words, "-ntg", str(round(self._tokens.written))]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        found, tokens = json.loads(said[said.index("{") :]), self._tokens
        reading = (tokens.shared / tokens.rows + tokens.own) / found["speed_pp"]
        # A row's first token comes from its prompt.
        return float(1 / (reading + (tokens.written - 1) / found["speed_tg"]))

    def rows_per_second(self) -> float:
        return self._run(self.best)
