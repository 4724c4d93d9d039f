"""The target on a GPU, under real vLLM: our settings against a saturating client at its best.

usage: python benchmarks/gpu.py banking77-test.csv [--instance-type TYPE] [-- VLLM_ARGUMENT...]

It needs one GPU and the `vllm` command. The weights come from the hub. With no network, give
--weights a folder that holds a config.json and a tokenizer, and add
`-- --load-format dummy`. It exits 1 if the target is missed.
"""

import argparse
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import workloads
from targets import Target, in_turn, verdict
from throughput_servers import free_port, serving

from infer_cli import Options
from infer_cli.batch.send.runner import in_flight_for
from infer_cli.engines import vllm
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT
from infer_cli.model_files.lookup import look_up
from infer_cli.planning.planner import plan_offline

MODEL, WORDS, WRITTEN, TOKENS = "llama-3.1-8b", 690, 150, 950
# "At its best" is the fastest of these: requests at once, and tokens in a step.
SATURATING = ((256, 2048), (256, 8192), (512, 16384), (1024, 16384))
SCHEMA = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}


class Sides:
    def __init__(self, asked: argparse.Namespace, folder: Path) -> None:
        self._asked, self._bodies = asked, workloads.unshared(asked.csv, asked.rows, WORDS, WRITTEN)
        self._folder = folder
        found = look_up(Options(model=MODEL, instance_type=asked.instance_type, quant=asked.quant))
        self._plan = plan_offline(replace(found, row_tokens=(TOKENS, TOKENS)))
        self._weights = asked.weights or str(self._plan.weights.repo)

    @contextmanager
    def _vllm(self, *words: str) -> Iterator[str]:
        url = f"http://127.0.0.1:{(port := free_port())}/v1"
        command = [*shlex.split(self._asked.vllm), "serve", self._weights, *words]
        command += [*self._asked.more, "--host", "127.0.0.1", "--port", str(port)]
        command += ["--served-model-name", workloads.MODEL]
        with serving(command, Endpoint(url, "", None), VLLM_NO_USAGE_STATS="1"):
            yield url

    def _batch(self, url: str, in_flight: int) -> float:
        requests = workloads.write_requests(self._bodies, self._folder / "in.jsonl")
        flags = ("--endpoint", url, "--model", workloads.MODEL, "--concurrency", str(in_flight))
        done = workloads.batch(requests, *flags)
        return float(done["sent"] / done["seconds"])

    def _check(self, url: str) -> None:
        """A schema, a prompt that is too long, and the predicted cache."""
        shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
        chats = [[{"role": "user", "content": text}] for text in ("Yes?", "word " * 200_000)]
        with closing(Client(Endpoint(url, "", workloads.MODEL))) as client:
            asked = {"messages": chats[0], "response_format": shape, "max_tokens": 20}
            print("Under a schema:", client.complete(CHAT, asked).body.get("choices"))
            print("Too long:", client.complete(CHAT, {"messages": chats[1]}).complaint)
        metrics = httpx.get(url.removesuffix("v1") + "metrics", trust_env=False).text
        blocks, size = (
            re.findall(rf'\b{n}="(\d+)"', metrics) for n in ("num_gpu_blocks", "block_size")
        )
        real = int(blocks[0]) * int(size[0]) if blocks and size else "an unknown number of"
        print(
            f"The cache holds {real} tokens, and the plan says {self._plan.serving.cache_tokens}."
        )

    def ours(self) -> float:
        with self._vllm(*vllm.serve_arguments(self._plan.engine_settings, 1)) as url:
            rate = self._batch(url, in_flight_for(self._plan.serving.parallel))
            self._check(url)
            return rate

    def saturated(self, requests: int, step: int) -> float:
        words = ("--max-num-seqs", str(requests), "--max-num-batched-tokens", str(step))
        with self._vllm("--max-model-len", "8192", *words) as url:
            return workloads.plain(self._bodies, url, 2 * requests)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="with a column named text")
    parser.add_argument("more", nargs="*", help="more arguments for vLLM")
    parser.add_argument("--instance-type", default="g6e.xlarge", help="the one with this GPU")
    parser.add_argument("--quant", default="FP8")
    parser.add_argument("--weights", help="a repository or folder, in place of the catalog's")
    parser.add_argument("--vllm", default="vllm", help="the command")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        sides = Sides(asked, Path(folder))
        best = max(SATURATING, key=lambda settings: sides.saturated(*settings))
        print(f"vLLM is best with {best[0]} requests and {best[1]} tokens in a step.")
        rivals = {"infer-cli": sides.ours, "best": lambda: sides.saturated(*best)}
        found = in_turn(rivals, asked.rounds, "rows a second")
    return verdict([Target("against the best", found["infer-cli"], found["best"], 0.95)])


if __name__ == "__main__":
    sys.exit(main())
