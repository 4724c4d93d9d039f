"""Pack a host's files as one string, which rides in the template.

A template may have only 51,200 bytes. Packing also keeps users' text away from CloudFormation,
which would read `{{resolve:…}}` in it as a reference.
"""

import ast
import base64
import gzip
import hashlib
import re
import zlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from itertools import accumulate
from typing import NamedTuple

from infer_cli.userdata.files import HostFile

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)
_LEXEME = re.compile(
    r"""(?s)"{3}(?:\\.|.)*?"{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
    r"|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<gap>(?:\s|#[^\n]*)+)"
)


class Archive(NamedTuple):
    text: str
    sha256: str
    """Of the unpacked bytes: compressors differ, and a new hash would replace every host."""


def _without_signature_types(source: str) -> str:
    """By position, since `ast.unparse` writes differently from one Python to the next."""
    data, cuts = source.encode(), []
    starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
    for node in ast.walk(ast.parse(source)):
        hint, mark = None, b""
        if isinstance(node, ast.arg):
            hint, mark = node.annotation, b":"
        elif isinstance(node, ast.FunctionDef):
            hint, mark = node.returns, b" ->"
        if hint and hint.end_lineno and hint.end_col_offset:
            begin = data.rindex(mark, 0, starts[hint.lineno - 1] + hint.col_offset)
            cuts.append((begin, starts[hint.end_lineno - 1] + hint.end_col_offset))
    for begin, end in sorted(cuts, reverse=True):
        data = data[:begin] + data[end:]
    return data.decode()


def bare(source: str) -> str:
    """The same program, without what is only for readers and type checkers."""
    source = _without_signature_types(source)
    dropped: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) and len(node.body) > 1:
            dropped.update(range(node.body[0].lineno, (node.body[0].end_lineno or 0) + 1))
    lines = enumerate(source.splitlines(keepends=True), 1)
    return "".join(line for number, line in lines if number not in dropped)


def _narrow(source: str) -> str:
    """Without comments or needless space. `tokenize` differs from one Python to the next."""
    text, depth = bare(source), 0

    def shortest(found: re.Match[str]) -> str:
        nonlocal depth
        depth += bool(found["open"]) - bool(found["close"])
        if not (gap := found["gap"]):
            return found[0]
        if "\n" in gap and not depth:
            return "\n" + " " * (len(gap.rpartition("\n")[2]) // 4)
        around = text[found.start() - 1] + text[found.end()]
        return " " if re.fullmatch(r"""\w[\w"']|["']{2}""", around) else ""

    return _LEXEME.sub(shortest, text).lstrip()


@cache
def one_module(*paths: str) -> str:
    """These files of the package, joined and compressed, for a function's inline code."""
    source = "".join(_narrow((files("infer_cli") / p).read_text(encoding="utf-8")) for p in paths)
    alone = re.sub(r"(?m)^from infer_cli\b.*\n", "", source)
    future = "from __future__ import annotations\n"
    alone = future + alone.replace(future, "")
    packed = base64.b85encode(zlib.compress(alone.encode(), 9)).decode()
    unpack = f"exec(zlib.decompress(base64.b85decode({packed!r})))"
    return f"# infer_cli/{paths[-1]}\nimport base64, zlib\n{unpack}"


@cache
def _module(name: str) -> tuple[HostFile, tuple[str, ...]] | None:
    """Its packed source and the modules of ours that it may import. None if it is no module."""
    path = name.partition(".")[2].replace(".", "/")
    if not (file := files("infer_cli") / f"{path}.py").is_file():
        return None
    source = _narrow(file.read_text(encoding="utf-8"))
    imported: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("infer_cli."):
            imported += [str(node.module), *(f"{node.module}.{a.name}" for a in node.names)]
    return HostFile(f"/opt/infer/infer_cli/{path}.py", 0o644, source), tuple(imported)


def agent_files(modules: Iterable[str]) -> list[HostFile]:
    """These modules of the package, and those that they import."""
    found: dict[str, HostFile] = {}
    wanted = ["infer_cli.runtime.agent.main", *modules]
    for name in wanted:
        if name not in found and (module := _module(name)):
            found[name], imported = module
            wanted += imported
    entry = "from infer_cli.runtime.agent.main import main\nmain()\n"
    return [HostFile("/opt/infer/__main__.py", 0o644, entry), *sorted(found.values())]


@cache
def _compressed(data: bytes) -> bytes:
    """Hosts take either kind. xz is smaller, and some Pythons are built without it."""
    try:
        import lzma
    except ImportError:
        return gzip.compress(data, mtime=0)
    return lzma.compress(data, preset=4 | lzma.PRESET_EXTREME)


def pack(host_files: Iterable[HostFile]) -> Archive:
    data = "\0".join(f"{file.path} {file.mode} {file.text}" for file in host_files).encode()
    text = base64.a85encode(_compressed(data)).decode()
    return Archive(text, hashlib.sha256(data).hexdigest())
