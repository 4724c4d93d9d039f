"""Kinds of host, their instance types and which zones offer them."""

import csv
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

from infer_cli.catalog import data

DEFAULT_REGION = "us-east-1"
GP3_FREE_MIBPS = 125
GP3_FREE_IOPS = 3000


@dataclass(frozen=True)
class HostKind:
    ladder: tuple[str, ...]
    """The default instance type is the first of these that holds the model."""
    image_parameter: str
    small: tuple[tuple[str, float], ...] = ()
    """Types below the ladder, each with the most GB of weights that it serves at a good speed."""
    mixes_chips: bool = False
    """Whether the planner may put several generations in one fleet."""
    cpu_options: tuple[str, ...] = ()  # for CMake
    cpu_features: tuple[str, ...] = ()  # as llama.cpp names them
    cpu_flags: tuple[str, ...] = ()  # as Linux names them

    def types_for(self, size_bytes: int) -> list[str]:
        """List the types that weights of this size may get by default, smallest first."""
        return [*(name for name, gb in self.small if size_bytes < gb * 1e9), *self.ladder]


_AL2023 = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default"
_X86 = ("AVX", "AVX2", "FMA", "F16C", "BMI2", "AVX512", "AVX512_VBMI", "AVX512_VNNI", "AVX512_BF16")
# CPU features are named, not detected: what is compiled and checked here is what a host builds.
HOST_KINDS = {
    "graviton": HostKind(
        ladder=("c8g.16xlarge", "r8g.16xlarge", "r8g.24xlarge", "r8g.48xlarge"),
        small=(("c8g.4xlarge", 10), ("c8g.8xlarge", 25)),
        image_parameter=f"{_AL2023}-arm64",
        cpu_options=("-DGGML_NATIVE=OFF", "-DGGML_CPU_ARM_ARCH=armv9-a+i8mm+sve"),
        cpu_features=("NEON", "SVE", "MATMUL_INT8"),
        cpu_flags=("asimd", "sve", "sve2", "i8mm"),
    ),
    "epyc": HostKind(
        ladder=("m8a.16xlarge", "r8a.16xlarge", "r8a.24xlarge", "r8a.48xlarge"),
        image_parameter=f"{_AL2023}-x86_64",
        mixes_chips=True,
        cpu_options=("-DGGML_NATIVE=OFF", *(f"-DGGML_{name}=ON" for name in _X86)),
        cpu_features=("AVX512", "AVX512_VNNI", "AVX512_BF16"),
        cpu_flags=("avx512f", "avx512vbmi", "avx512_vnni", "avx512_bf16"),
    ),
    "gpu": HostKind(
        ladder=("g6e.xlarge", "g7e.2xlarge", "g7e.12xlarge", "g7e.24xlarge"),
        image_parameter="/aws/service/deeplearning/ami/x86_64/"
        "base-oss-nvidia-driver-gpu-amazon-linux-2023/latest/ami-id",
    ),
}


class Chip(NamedTuple):
    """One socket or one GPU."""

    gb_per_second: float
    """A GPU's peak. For a socket it is the limit of a fitted curve, which no size reaches."""
    tera_ops: float
    """A CPU's peak at 8 bits, and what vLLM's kernels reach on a GPU at 16."""
    cores: int = 1
    core_gb_per_second: float = 0
    """What each core adds, until the socket's memory is the limit."""
    layer_us: float = 0
    """What its threads take to meet after a layer, for each doubling of their number."""
    linked_cores: int = 1
    """The cores that share one link to memory. Fewer get more than their share of it."""
    gains: Mapping[str, float] = MappingProxyType({})
    """The number formats under 16 bits that a GPU computes in, and how much faster each is."""
    attention_share: float = 0.8
    """The share of `tera_ops` at which a GPU attends to a prompt."""
    cache_share: float = 1
    """The share of its memory's speed at which a GPU reads caches."""
    link_gb_per_second: float = 0
    """The peak between two GPUs, each way, as EC2 connects them."""


# A CPU's operations are its cores, times its clock, times what a core's vector units do in a cycle.
# A GPU's memory is as published, and its link is assumed. scripts/calibrate.py finds the rest.
CHIPS = {
    "graviton4": Chip(877, 96 * 2.8e-3 * 256, 96, 6.34, 57.9),
    "genoa": Chip(354, 96 * 3.7e-3 * 128, 96, 6.27, 21.4, linked_cores=8),
    "turin": Chip(459, 96 * 4.5e-3 * 256, 96, 7.85, 13.9, linked_cores=8),
    "graviton5": Chip(153, 192 * 3.3e-3 * 256, 192, 13.4, 44.9),
    "a10g": Chip(600, 62.3, cache_share=0.434, link_gb_per_second=16),
    # The L4's gain in FP8 is assumed from the L40S's.
    "l4": Chip(300, 66.7, gains={"FP8": 1.58}, cache_share=0.288, link_gb_per_second=16),
    "l40s": Chip(864, 223, gains={"FP8": 1.58}, attention_share=0.81, link_gb_per_second=16),
    "h100": Chip(3350, 744, gains={"FP8": 1.63}, attention_share=0.79, link_gb_per_second=450),
    "rtxpro6000": Chip(
        1597, 393, gains={"FP8": 1.94, "FP4": 3.09}, attention_share=0.73, link_gb_per_second=64
    ),
}


class InstanceType(NamedTuple):
    name: str
    host: str
    chip: str
    vcpus: int
    memory_gib: int
    ebs_mibps: int
    gpus: int
    gpu_memory_gib: float  # each
    nvme_gb: int


@cache
def instance_types() -> Mapping[str, InstanceType]:
    return {
        row["type"]: InstanceType(
            name=row["type"],
            host=row["host"],
            chip=row["chip"],
            vcpus=int(row["vcpus"]),
            memory_gib=int(row["memory_gib"]),
            ebs_mibps=int(int(row["ebs_mbps"]) * 1e6 / 8 / 2**20),
            gpus=int(row["gpus"]),
            gpu_memory_gib=float(row["gpu_memory_gib"]),
            nvme_gb=int(row["nvme_gb"]),
        )
        for row in csv.DictReader(data("instances.csv").splitlines())
    }


@cache
def _offerings() -> dict[str, dict[str, str]]:
    return dict(json.loads(data("zones.json")))


def zones_by_region(instance_type: str) -> dict[str, list[str]]:
    """List the ids of the zones that offer a type. Zone letters differ between accounts."""
    return {region: zones.split() for region, zones in _offerings()[instance_type].items()}


def offered_in(region: str) -> set[str]:
    return {name for name, regions in _offerings().items() if region in regions}


def regions() -> set[str]:
    """List the regions that an ordinary account can use."""
    known = {region for offered in _offerings().values() for region in offered}
    return {region for region in known if not region.startswith(("cn-", "us-gov-", "eusc-"))}
