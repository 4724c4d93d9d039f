"""Describe a model from its files' names, sizes and headers, wherever they are."""

import io
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from infer_cli.catalog import data, gguf_header, sentence_transformers, transformers_config
from infer_cli.catalog.dialects import dialect_of
from infer_cli.catalog.gguf_header import GgufHeader, Stream, shape_of
from infer_cli.catalog.models import Model, Original, Projector, Weights
from infer_cli.engines import ENGINES, Engine
from infer_cli.engines.base import ModelFiles
from infer_cli.engines.gguf import WITHDRAWN
from infer_cli.errors import BadInput, flag
from infer_cli.hashing import fingerprint
from infer_cli.hub.repos import NOT_THE_MODEL, SPLIT_SUFFIX, projector_among, split_parts
from infer_cli.planning.weights import bits_of, same_quant

_LABEL = re.compile(r"(?i)[-._/]((?:UD-)?(?:[IT]?Q\d|MXFP4|NVFP4)\w*|B?F16|FP16|F32)(?=[-.])")
_PREFERRED = ("Q4_0", "Q4_K_M", "Q8_0")
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.safetensors")
_PENALTY = re.compile(r'"repetition_penalty"\s*:\s*(?!1(\.0*)?\s*[,}])\d')
_MAX_JSON, _MOST_CONVERTED_BYTES = 2**25, 2**30
_FIRST_BYTES, _MOST_BYTES = 2**16, 2**21
_DIALECT_KEYS = ("general.architecture", "tokenizer.chat_template")


class FileInfo(NamedTuple):
    size: int
    mark: str
    """Changes with the contents."""


class Repository(NamedTuple):
    name: str
    files: Mapping[str, FileInfo]
    open: Callable[[str], AbstractContextManager[Stream]]
    place: Callable[[Weights, str], Weights]
    """Says in the weights, given their first file, where they come from."""
    labels_bind: bool = True
    """Whether a file must hold the quantisation that its name gives."""


class Ranges(io.RawIOBase):
    """A remote file, read by range requests. They grow, since few headers are long."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.size, self.fetch, self.position, self.held = size, fetch, 0, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.held.readinto(buffer)
        if not count and (left := self.size - self.position):
            wanted = min(max(_FIRST_BYTES, self.position), _MOST_BYTES, left)
            self.held = io.BytesIO(self.fetch(self.position, wanted))
            count = self.held.readinto(buffer)
        self.position += count
        return count


class Found(NamedTuple):
    engines: dict[str, dict[str, Weights]]
    unusable: dict[tuple[str, str], str]


def _placed(repository: Repository, weights: Weights, parts: list[str]) -> Weights:
    entries = [repository.files[part] for part in parts]
    identity = fingerprint([entry.mark for entry in entries])
    sized = replace(weights, size_bytes=sum(entry.size for entry in entries), identity=identity)
    return repository.place(sized, parts[0])


def _header(repository: Repository, parts: list[str], number: int) -> GgufHeader:
    part = parts[number]
    try:
        with repository.open(part) as stream:
            header = gguf_header.read_header(stream)
        size, metadata = repository.files[part].size, header.metadata
        if size < header.least_bytes:
            raise ValueError(f"it is cut off, with {size:,} of {header.least_bytes:,} bytes")
        said = (metadata.get("split.no", 0), metadata.get("split.count") or 1)
        if said != (number, len(parts)):
            raise ValueError(f"its header makes it part {int(str(said[0])) + 1} of {said[1]}")
        if not number:
            shape_of(metadata)
    except (ValueError, OSError) as error:
        raise BadInput(
            f"{part} is not a usable GGUF file: {error}.",
            "Download it again, under its own name, or choose another.",
        ) from None
    return header


def _from_headers(headers: list[GgufHeader]) -> Weights:
    metadata, total = headers[0].metadata, max(sum(h.parameters for h in headers), 1)
    experts, used = (gguf_header.number(metadata, f"expert{n}_count", 1) for n in ("", "_used"))
    resting = sum(h.expert_parameters for h in headers) * max(1 - used / experts, 0)
    kind, template = (str(metadata.get(key)) for key in _DIALECT_KEYS)
    return Weights(
        "gguf",
        0,
        shape_of(metadata),
        total,
        1 - resting / total,
        **dialect_of(kind, template)._asdict(),
        asks_for_penalty=metadata.get("general.sampling.penalty_repeat", 1) != 1,
        architecture=kind,
        embeds=bool(gguf_header.number(metadata, "pooling_type")),
    )


def _check_claims(repository: Repository, path: str, label: str, header: GgufHeader) -> None:
    held, kind = gguf_header.quant_of(header.metadata), header.metadata["general.architecture"]
    # Publishers name their own mixtures freely, so only the standard names are held to.
    standard = {label, held} <= set(gguf_header.QUANTS.values())
    if repository.labels_bind and standard and re.findall(r"\d+", label)[0] not in held:
        raise BadInput(
            f"{path} is named {label}, but holds {held}.", f"Choose another {flag('quant')}."
        )
    if kind not in json.loads(data("architectures.json")):
        raise BadInput(
            f"{path} is a model of the kind {str(kind)[:40]!r}, "
            "which the pinned engines cannot load.",
            "Choose another model, or its safetensors.",
        )


def _loading(form: str) -> list[Engine]:
    return [engine for engine in ENGINES.values() if engine.form == form]


def _offer(found: Found, files: ModelFiles, weights: Weights) -> None:
    """Note the weights under each engine that loads their form, or else why it cannot."""
    for engine in _loading(weights.form):
        if weights.original and not engine.embeds:
            continue
        if reason := engine.cannot_load(files):
            found.unusable[engine.name, files.quant] = reason
        else:
            found.engines.setdefault(engine.name, {})[files.quant] = weights


def _labelled(repository: Repository) -> dict[str, str]:
    """Each quantisation's first file, with the default first. A file may have no label."""
    found: dict[str, str] = {}
    for path in sorted(repository.files, key=lambda path: (len(path), path)):
        if path.lower().endswith(".gguf") and not NOT_THE_MODEL.search(path):
            labels = _LABEL.findall("/" + SPLIT_SUFFIX.sub(".gguf", path))
            found.setdefault(labels[-1].upper() if labels else "", split_parts(path)[0])

    def rank(label: str) -> tuple[bool, int]:
        usual = _PREFERRED.index(label) if label in _PREFERRED else len(_PREFERRED)
        return not label or bool(WITHDRAWN.fullmatch(label)), usual + (bits_of(label) < 4)

    return {label: found[label] for label in sorted(found, key=rank)}


def _gguf(repository: Repository, firsts: dict[str, str], quant: str | None) -> Found:
    """Only the headers of one quantisation are read: the others share its shape."""
    found, whole = Found({}, {}), {}
    for label, first in firsts.items():
        if lacking := [part for part in split_parts(first) if part not in repository.files]:
            gap = f"{repository.name} lacks {lacking[0]}, a part of its split model."
            found.unusable.update({(engine.name, label): gap for engine in _loading("gguf")})
        else:
            whole[label] = split_parts(first)
    if not whole:
        raise BadInput(gap, "The parts belong in one folder, under their own names.")
    chosen = next((label for label in whole if same_quant(label, quant or "-")), next(iter(whole)))
    headers = [_header(repository, whole[chosen], n) for n in range(len(whole[chosen]))]
    _check_claims(repository, whole[chosen][0], chosen, headers[0])
    weights, types = _from_headers(headers), frozenset().union(*(h.tensor_types for h in headers))
    if tower := projector_among(repository.files):
        weights = replace(weights, projector=Projector(repository.files[tower].size, tower))
    for label, parts in whole.items():
        own = label == chosen
        if own and not (label and repository.labels_bind):
            label = gguf_header.quant_of(headers[0].metadata)
        if label:
            files = ModelFiles(
                label,
                len(parts),
                types if own else frozenset(),
                architecture=weights.architecture,
                chat_template=str(headers[0].metadata.get("tokenizer.chat_template", "")),
            )
            _offer(found, files, _placed(repository, weights, parts))
    return found


def _text(repository: Repository, path: str) -> str:
    if path not in repository.files or repository.files[path].size > _MAX_JSON:
        return ""
    with repository.open(path) as stream:
        return stream.read(_MAX_JSON).decode("utf-8-sig", "replace")


def _embedder(
    repository: Repository, shards: list[str], config: Any, quant: str, weights: Weights
) -> Found:
    try:
        about = sentence_transformers.describe(config, partial(_text, repository), repository.files)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInput(f"{repository.name} cannot be served: {error}.") from None
    longest = min(about.longest or math.inf, weights.shape.max_context)
    shape = replace(weights.shape, max_context=int(longest))
    weights = replace(weights, embeds=True, pooling=about.pooling, shape=shape)
    found, weights = Found({}, {}), _placed(repository, weights, shards)
    size = weights.size_bytes // (2 if quant == "FP32" else 1)
    small = shards == ["model.safetensors"] and size <= _MOST_CONVERTED_BYTES
    if about.converts and small and weights.repo:
        original = Original(weights.repo, weights.revision)
        converted = replace(weights, form="gguf", size_bytes=size, original=original)
        _offer(found, ModelFiles("F16"), converted)
    _offer(found, ModelFiles(quant), weights)
    return found


def _safetensors(repository: Repository, shards: list[str]) -> Found:
    for shard in filter(None, map(_SHARD.fullmatch, shards)):
        names = (f"{shard[1]}-{n:05}-of-{shard[2]}.safetensors" for n in range(1, int(shard[2])))
        last = f"{shard[1]}-{shard[2]}-of-{shard[2]}.safetensors"
        zero = f"{shard[1]}-00000-of-{shard[2]}.safetensors" in shards
        if lacking := next((n for n in (*names, *[last] * (not zero)) if n not in shards), None):
            raise BadInput(f"{repository.name} lacks {lacking}, a part of its split model.")
    embeds = sentence_transformers.POOLING_FILE in repository.files
    try:
        config: Any = json.loads(_text(repository, "config.json"))
        size = sum(repository.files[shard].size for shard in shards)
        beside = json.loads(_text(repository, "hf_quant_config.json") or "{}")
        quant, weights = transformers_config.describe(config, size, beside, embeds)
    except (ValueError, RecursionError) as error:
        reason = "its config.json is not JSON" if isinstance(error, json.JSONDecodeError) else error
        raise BadInput(f"{repository.name} cannot be served: {reason}.") from None
    if embeds:
        return _embedder(repository, shards, config, quant.name, weights)
    kept = ("tokenizer_config.json", "chat_template.json")
    template = _text(repository, "chat_template.jinja") or "".join(
        text for name in kept if "chat_template" in (text := _text(repository, name))
    )
    dialect = dialect_of(str(config.get("model_type")), template)
    penalty = bool(_PENALTY.search(_text(repository, "generation_config.json")))
    weights = replace(weights, chats=bool(template), asks_for_penalty=penalty, **dialect._asdict())
    found, files = Found({}, {}), ModelFiles(quant.name, method=quant.method)
    _offer(found, files, _placed(repository, weights, shards))
    return found


def describe(repository: Repository, quant: str | None) -> Model:
    shards = [p for p in repository.files if re.fullmatch(r"(?!consolidated)[^/]+\.safetensors", p)]
    kinds = [_gguf(repository, firsts, quant)] if (firsts := _labelled(repository)) else []
    if shards and "config.json" in repository.files:
        kinds.append(_safetensors(repository, sorted(shards)))
    if not kinds:
        raise BadInput(
            f"{repository.name} has no GGUF file, and no safetensors with a config.json.",
            "Those are what the engines load.",
        )
    engines: dict[str, dict[str, Weights]] = {}
    for engine, quants in (pair for kind in kinds for pair in kind.engines.items()):
        engines.setdefault(engine, quants)  # its own GGUF files come before a converted one
    unusable = {key: reason for kind in kinds for key, reason in kind.unusable.items()}
    if not engines:
        raise BadInput(next(iter(unusable.values())))
    return Model(repository.name, repository.name, engines, unusable)
