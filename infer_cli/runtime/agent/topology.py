"""Decide which cores and memory the engine gets, from what the host really has."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import StepError
from infer_cli.runtime.agent.host import RUN, Host, output, write

LARGE_GIB = 8


class Node(NamedTuple):
    id: int
    socket: int
    cores: list[int]  # one CPU of each
    memory_gib: float


class Placement(NamedTuple):
    cores: list[int]
    nodes: list[int]  # empty where there is no choice
    huge_pages: bool


def read_nodes(system: Path) -> list[Node]:
    nodes = []
    for folder in system.glob("node/node[0-9]*"):
        cores: dict[tuple[int, ...], int] = {}
        for cpu in sorted(int(path.name[3:]) for path in folder.glob("cpu[0-9]*")):
            names = (system / f"cpu/cpu{cpu}/topology/{n}_id" for n in ("physical_package", "core"))
            cores.setdefault(tuple(int(name.read_text()) for name in names), cpu)
        kib = int(re.findall(r"MemTotal: +(\d+)", (folder / "meminfo").read_text())[0])
        if cores:
            nodes.append(Node(int(folder.name[4:]), min(cores)[0], [*cores.values()], kib / 2**20))
    return sorted(nodes)


def place(nodes: list[Node], needed_gib: float, reserve: int) -> Placement:
    # Reading another socket's memory costs more than its cores give.
    last = [node for node in nodes if node.socket == nodes[-1].socket]
    chosen = last if needed_gib <= 0.9 * sum(node.memory_gib for node in last) else nodes
    reserve = max(reserve - sum(len(node.cores) for node in nodes if node not in chosen), 0)
    # Nodes give up cores in turn, and the lowest first, since those take the interrupts.
    in_turn = sorted((rank, cpu) for node in chosen for rank, cpu in enumerate(node.cores))
    if reserve >= len(in_turn):
        raise StepError("The reserved cores leave none for the engine")
    cores = sorted(cpu for _, cpu in in_turn[reserve:])
    return Placement(cores, [n.id for n in chosen] if nodes[1:] else [], needed_gib >= LARGE_GIB)


def variables(placement: Placement, tuned: str = "") -> dict[str, str]:
    cores, nodes = (",".join(map(str, numbers)) for numbers in (placement.cores, placement.nodes))
    tuning = f"--threads {len(placement.cores)}"
    # Page sizes and NUMA policy apply to memory that the engine allocates, not to a mapped file.
    if placement.huge_pages or nodes:
        tuning += " --load-mode none"
    policy = "interleave" if "," in nodes else "membind"
    return {
        "THREADS": str(len(placement.cores)),
        "PIN": f"numactl --physcpubind={cores} --{policy}={nodes}"
        if nodes
        else f"taskset -c {cores}",
        "TUNING": f"{tuning}{nodes and ' --numa numactl'} {tuned}".strip(),
        "CPUSET": f"--cpuset-cpus={cores}" + (nodes and f" --cpuset-mems={nodes}"),
    }


def arrange(host: Host) -> None:
    config, has = host.config, Path("/proc/cpuinfo").read_text().split()
    if lacking := [flag for flag in config["cpu_flags"] if flag not in has]:
        raise StepError(f"This CPU lacks {', '.join(lacking)}, which the engine is built to use")
    if not (RUN / "tuned").exists():  # `tune` writes its trials there
        known = {**config.get("tuned", {}), **host.facts().get("tuned", {})}
        (RUN / "tuned").write_text(known.get(host.metadata("instance-type"), "") if known else "")
    tuned = (RUN / "tuned").read_text()
    if config["gpus"]:
        return write("placement.env", f"THREADS=1\nTUNING={tuned}\n")
    nodes = read_nodes(Path("/sys/devices/system"))
    needed = 1e9 if "distribute" in tuned else config["memory_gib"]
    placement = place(nodes, needed, config["reserve_cores"])
    if placement.nodes:
        output("sysctl", "-w", "kernel.numa_balancing=0")
    if placement.huge_pages:
        Path("/sys/kernel/mm/transparent_hugepage/enabled").write_text("always")
    settings = variables(placement, tuned)
    return write("placement.env", "".join(f"{key}={value}\n" for key, value in settings.items()))
