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
    """One socket or one GPU, at its peak."""

    gb_per_second: float
    tera_ops: float
    """8-bit on a CPU, and 16-bit on a GPU."""
    cores: int = 1
    gains: Mapping[str, float] = MappingProxyType({})
    """The number formats under 16 bits that a GPU computes in, and how much faster each is."""
    nvlink: bool = False


# A CPU's operations are its cores, times its clock, times what a core's vector units do in a cycle.
CHIPS = {
    "graviton4": Chip(537.6, 96 * 2.8e-3 * 256, 96),
    "genoa": Chip(460.8, 96 * 3.7e-3 * 128, 96),
    "turin": Chip(614, 96 * 4.5e-3 * 256, 96),
    "graviton5": Chip(844.8, 192 * 3.3e-3 * 256, 192),
    # FP8's gains are published for the L40S and the H100. The others are assumed from the L40S's.
    "a10g": Chip(600, 70),
    "l4": Chip(300, 121, gains={"FP8": 1.6}),
    "l40s": Chip(864, 362, gains={"FP8": 1.6}),
    "h100": Chip(3350, 989, gains={"FP8": 1.25}, nvlink=True),
    "rtxpro6000": Chip(1597, 480, gains={"FP8": 1.6, "FP4": 1.6 * 1.6}),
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
