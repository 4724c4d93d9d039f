"""The plan's memory against the real engine's."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from infer_cli.catalog import data
from infer_cli.http.client import Client
from infer_cli.http.replies import COMPLETIONS
from infer_cli.local import deployment
from tests.rig.engines import link_into_cache

pytestmark = pytest.mark.slow


def peak_gib(pid):
    (line,) = (x for x in Path(f"/proc/{pid}/status").read_text().splitlines() if "VmHWM" in x)
    return int(line.split()[1]) / 2**20


@pytest.mark.parametrize("context", [2048, 4096, 8192])
def test_predicted_memory_is_just_over_what_llamacpp_takes(cli, parts, tmp_path, context):
    link_into_cache(tmp_path, parts.engine.parent)
    words = ("up", "--model", parts.model, "--local", "--context", context, "--parallel", 4)
    predicted = cli(*words, "--dry-run", "--json").json["memory_needed_gib"]
    cli(*words)
    try:
        running, chance = deployment.find("local"), random.Random(1)
        # More prompts than slots, so that the prompt cache fills too.
        prompts = [[chance.randrange(1000, 9000) for _ in range(n)] for n in [520] + [100] * 7]
        with closing(Client(running.endpoint())) as client, ThreadPoolExecutor(4) as pool:
            bodies = ({"prompt": prompt, "max_tokens": 2} for prompt in prompts)
            assert {r.status for r in pool.map(client.complete, [COMPLETIONS] * 8, bodies)} == {200}
        real = peak_gib(running.record["pid"])
    finally:
        cli("down", "--local")
    print(f"context {context}: predicted {predicted} GiB, measured {real:.3f} GiB")
    assert real <= predicted <= real * 1.15


def test_the_listed_architectures_are_in_the_pinned_engine(parts):
    binary = parts.engine.read_bytes()
    names = json.loads(data("architectures.json"))
    assert "deepseek2" in names
    assert [name for name in names if f"{name}\0".encode() not in binary] == []
