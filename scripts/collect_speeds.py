"""Take the figures that scripts/calibrate.py fits from their sources. The rules of choice are here.

    collect_speeds.py CLONE_OF_SC_INSPECTOR_DATA UNPACKED_AICONFIGURATOR_CORE

scripts/speeds/README.md names the sources, their versions and their licences.
"""

import csv
import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pyarrow import parquet

from infer_cli.catalog.hosts import instance_types

FOLDER = Path(__file__).with_name("speeds")
Row = dict[str, Any]

# The names in speeds/models.csv. The 70B in bitsandbytes' format is left out: no host can load it.
MODELS = {
    "SmolLM-135M.Q4_K_M.gguf": "smollm-135m",
    "qwen1_5-0_5b-chat-q4_k_m.gguf": "qwen1.5-0.5b",
    "gemma-2b.Q4_K_M.gguf": "gemma-2b",
    "llama-7b.Q4_K_M.gguf": "llama-7b",
    "phi-4-q4.gguf": "phi-4",
    "Llama-3.3-70B-Instruct-Q4_K_M.gguf": "llama-3.3-70b",
    "SmolLM2-135M-Instruct": "smollm2-135m",
    "Qwen2.5-0.5B-Instruct": "qwen2.5-0.5b",
    "gemma-2-2b-it": "gemma-2-2b",
    "Llama-3.1-8B-Instruct": "llama-3.1-8b",
    "phi-4": "phi-4",
}
# One family for each CPU, in every size, and one size with one GPU and with several.
CPU_FAMILIES = ("m7a", "m8a", "m8g", "m9g")
GPU_TYPES = [f"{family}.{n}xlarge" for family in ("g5", "g6", "g6e", "g7e") for n in (8, 12)]
# One machine for each GPU and count, with the type that stands in for it. Only the first is EC2's.
SERVERS = {
    "aws/g5.16xlarge": "g5.16xlarge",
    "gcp/g2-standard-16": "g6.4xlarge",
    "gcp/g2-standard-24": "g6.12xlarge",
    "gcp/g2-standard-48": "g6.12xlarge",
    "vultr/vcg-l40s-16c-180g-48vram": "g6e.4xlarge",
    "vultr/vcg-l40s-32c-375g-96vram": "g6e.12xlarge",
    "gcp/a3-highgpu-1g": "p5.4xlarge",
    "gcp/a3-highgpu-2g": "p5.48xlarge",
    "gcp/a3-highgpu-4g": "p5.48xlarge",
}
SYSTEMS = {"l40s": "l40s", "h100_sxm": "h100", "rtx_pro_6000_server": "rtxpro6000"}
QUANTS = {"bfloat16": "BF16", "fp8": "FP8", "nvfp4": "NVFP4", "w4a16_mxfp4": "MXFP4"}
# The catalog's mixtures: the model's width, an expert's, the experts used, and all of them.
EXPERTS = {
    (2048, 768, 8, 128): "qwen3-30b-a3b",
    (2048, 512, 8, 256): "qwen3.6-35b-a3b",
    (2816, 704, 8, 128): "gemma-4-26b-a4b",
    (2880, 2880, 4, 32): "gpt-oss-20b",
    (2880, 2880, 4, 128): "gpt-oss-120b",
}


def _lines(clone: str, path: str) -> list[Row]:
    words = ["git", "-C", clone, "show", f"HEAD:data/{path}/stdout"]
    text = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def _row(host: str, gpus: int, model: str, *rest: object, value: float) -> Row:
    names = ("engine", "quant", "figure", "read", "written", "at_once")
    first = {"host": host, "gpus": gpus, "model": MODELS[model.rpartition("/")[2]]}
    return first | dict(zip(names, rest, strict=True)) | {"value": f"{float(f'{value:.4g}'):g}"}


def llama_bench(clone: str) -> Iterator[Row]:
    """Its build is of February 2025. CPUs read prompts with other kernels now, so those are out."""
    for name, host in instance_types().items():
        if not name.startswith(CPU_FAMILIES) and name not in GPU_TYPES:
            continue
        engine = "ollama" if host.gpus else "llama.cpp"  # Ollama runs the same kernels
        for run in _lines(clone, f"aws/{name}/llm"):
            if host.gpus and run["model_size"] > host.gpus * host.gpu_memory_gib * 2**30:
                continue  # a part ran on the CPU, which no plan allows
            same = (name, host.gpus, run["model_filename"], engine, "Q4_K_M")
            if run["n_gen"] == 128:
                yield _row(*same, "alone", 0, 128, 1, value=run["avg_ts"])
            elif run["n_prompt"] == 1024 and host.gpus:
                yield _row(*same, "prompts", 1024, 0, 1, value=run["avg_ts"])


def vllm(clone: str) -> Iterator[Row]:
    for path, like in SERVERS.items():
        first_token_ms = {}
        for run in _lines(clone, f"{path}/vllm"):
            gpus, read, written = run["gpu_count"], run["prompt_tokens"], run["output_tokens"]
            if "bnb" in run["model_id"] or run["tensor_parallel"] != gpus:
                continue
            same, score = (like, gpus, run["model_id"], "vllm", "BF16"), run["score"]
            what = (run["strategy"], run["measurement"], run.get("percentile"))
            if what == ("synchronous", "itl", "p50") and read == 256:
                yield _row(*same, "alone", read, written, 1, value=1000 / score)
            elif what == ("synchronous", "ttft", "p50"):
                first_token_ms[same, read] = score
                if read == 4096:
                    # The difference leaves out a request's latency. These tokens have as many
                    # before them, on average, as those of a prompt of 5,120.
                    rate = 1000 * (4096 - 1024) / (score - first_token_ms[same, 1024])
                    yield _row(*same, "prompts", 4096 + 1024, 0, 1, value=rate)
            # A run lasts two minutes at most, and counts only the requests that finished in it.
            elif what[:2] == ("throughput", "output_throughput") and (
                run["concurrency"] >= 0.75 * run["tuning"]["max_concurrency"]
            ):
                yield _row(*same, "load", read, written, round(run["concurrency"]), value=score)


def _kernels(package: str, system: str, kind: str, **wanted: list[Any]) -> list[Row]:
    folder = Path(package, "systems/data", system, kind.removeprefix("context_"))
    path = folder / f"vllm/0.24.0/{kind}_perf.parquet"
    filters = [(name, "in", values) for name, values in wanted.items()]
    return list(parquet.read_table(path, filters=filters).to_pylist())


def matrices(package: str) -> Iterator[Row]:
    """Give the rates over the matrices and attention of an 8B to a 70B, as it reads prompts."""
    for system, chip in SYSTEMS.items():
        sizes = {"m": [2048, 8192], "n": [4096, 6144, 8192, 10240, 16384], "k": [4096, 8192]}
        runs = _kernels(package, system, "gemm", **sizes)
        for dtype, quant in QUANTS.items():
            if same := [run for run in runs if run["gemm_dtype"] == dtype]:
                operations = sum(2 * run["m"] * run["n"] * run["k"] for run in same)
                rate = operations / sum(run["latency"] for run in same) / 1e9
                yield {"chip": chip, "quant": quant, "tera_ops": round(rate)}
        heads: Row = {"num_heads": [32, 64], "num_key_value_heads": [8], "head_dim": [128]}
        prompts: Row = {"batch_size": [1, 2], "isl": [4096, 8192], "window_size": [0]}
        wanted = heads | prompts | {"kv_cache_dtype": ["bfloat16"]}
        runs = _kernels(package, system, "context_attention", **wanted)
        operations = sum(2 * r["batch_size"] * r["isl"] ** 2 * r["num_heads"] * 128 for r in runs)
        rate = operations / sum(run["latency"] for run in runs) / 1e9
        yield {"chip": chip, "quant": "attention", "tera_ops": round(rate)}


def experts(package: str) -> Iterator[Row]:
    """Give one layer's time on one GPU. Qwen's FP8 has a scale for each block, and others' not."""
    columns = ("hidden_size", "inter_size", "topk", "num_experts")
    wanted: Row = {"moe_tp_size": [1], "moe_ep_size": [1], "distribution": ["power_law_1.01"]}
    for system, chip in SYSTEMS.items():
        runs = _kernels(package, system, "moe", num_tokens=[256, 2048, 8192], **wanted)
        shaped = [(tuple(run[name] for name in columns), run) for run in runs]
        for shape, model in EXPERTS.items():
            same = [run for has, run in shaped if has == shape]
            quants = dict(QUANTS)
            if model.startswith("qwen") and any(run["moe_dtype"] == "fp8_block" for run in same):
                quants["fp8_block"] = quants.pop("fp8")
            for run in sorted(same, key=lambda run: (run["moe_dtype"], run["num_tokens"])):
                if quant := quants.get(run["moe_dtype"]):
                    sizes = dict(zip(("width", "inner", "used", "experts"), shape, strict=True))
                    timed = {"tokens": run["num_tokens"], "ms": f"{run['latency']:.4g}"}
                    yield {"chip": chip, "quant": quant} | sizes | timed


def _write(name: str, found: Iterable[Row]) -> None:
    rows = list(found)
    with (FOLDER / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    clone, package = sys.argv[1:]
    _write("sparecores.csv", [*llama_bench(clone), *vllm(clone)])
    _write("matrices.csv", matrices(package))
    _write("experts.csv", experts(package))
