"""Turn counts of Arm instructions into estimated cycles on Graviton4's core, with llvm-mca.

A block that loops on itself costs what llvm-mca simulates for one turn, dependencies included. Any
other block overlaps with its neighbours, so it costs what its busiest unit needs. Every load hits
the cache, and every branch is predicted.
"""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TARGET = ("-mtriple=aarch64", "-mcpu=neoverse-v2")
TURNS = 50
# A block is of the first kind that any of its instructions shows.
KINDS = {
    "i8mm": r"\bsmmla\b",
    "dot product": r"\bsdot\b",
    "SVE": r"\bz\d+\.",
    "NEON": r"\bv\d+\.\d|\bq\d",
    "scalar": "",
}
_BRANCH = re.compile(r"(b|b\.\w+|bl|blr|br|ret|[ct]bn?z)\b")
_ATOMIC = re.compile(r"^(cas|swp|ldadd).*")  # llvm-mca has no figures for these
# It would make the next address wait for the data that a store writes, and the core does not.
_MOVING_STORE = re.compile(r"^(st.*\[[xs].*\])(!|, .*)$")
_WAITING = ("gomp_", "GOMP_")  # threads take turns under emulation, so their waits mean nothing


class Block(NamedTuple):
    function: str
    code: str
    runs: int
    loops: bool


def _disassembled(tools: Path, words: set[int]) -> dict[int, str]:
    listed = "\n".join(" ".join(map(str, word.to_bytes(4, "little"))) for word in words)
    command = [str(tools / "llvm-mc"), "--disassemble", "-triple=aarch64", TARGET[1]]
    lines = subprocess.check_output(command, input=listed, text=True).splitlines()
    code = filter(None, (line.partition("//")[0].strip() for line in lines))
    mended = (_ATOMIC.sub("nop", _MOVING_STORE.sub(r"\1", line)) for line in code)
    return dict(zip(words, mended, strict=True))


def _blocks(tools: Path, counts: str) -> Iterator[Block]:
    """QEMU's own blocks overlap and end at page boundaries, so they are drawn again."""
    runs: Counter[int] = Counter()
    found: dict[int, tuple[int, str]] = {}
    for line in counts.splitlines():
        *numbers, function = line.split()
        _, address, word, count = map(int, numbers)
        if not function.startswith(_WAITING):
            runs[address] += count
            found[address] = word, function
    text = _disassembled(tools, {word for word, _ in found.values()})
    code: list[str] = []
    for address, count in sorted(runs.items()):
        word, function = found[address]
        code.append(last := text[word])
        if (branches := _BRANCH.match(last)) or runs[address + 4] != count:
            loops = bool(branches) and last.endswith(f"#-{4 * (len(code) - 1)}")
            yield Block(function, "\n".join(code), count, loops)
            code = []


def _simulated(tools: Path, codes: set[str], loops: bool) -> dict[str, float]:
    regions = "".join(f"# LLVM-MCA-BEGIN\n{code}\n# LLVM-MCA-END\n" for code in codes)
    command = [str(tools / "llvm-mca"), *TARGET, f"-iterations={TURNS if loops else 1}"]
    command += ["-all-views=false", "-summary-view"]
    said = subprocess.run(command, input=regions, text=True, capture_output=True, check=True).stdout
    figures = re.findall(r"Total Cycles: +(\S+)" if loops else r"RThroughput: +(\S+)", said)
    each = [float(figure) / (TURNS if loops else 1) for figure in figures]
    return dict(zip(codes, each, strict=True))


def _name(symbol: str) -> str:
    """Of a C++ function, the first part of its name."""
    if mangled := re.match(r"_ZN?L?(\d+)(.*)", symbol):
        return mangled[2][: int(mangled[1])]
    return symbol.partition(".")[0]


def cycles(tools: Path, counts: str) -> Counter[tuple[str, str]]:
    """By function and kind of block, for what graviton_counter.c printed."""
    blocks = list(_blocks(tools, counts))
    each = {
        loops: _simulated(tools, {block.code for block in blocks if block.loops == loops}, loops)
        for loops in (False, True)
    }
    found: Counter[tuple[str, str]] = Counter()
    for function, code, runs, loops in blocks:
        kind = next(kind for kind, sign in KINDS.items() if re.search(sign, code))
        found[_name(function), kind] += round(runs * each[loops][code])
    return found
