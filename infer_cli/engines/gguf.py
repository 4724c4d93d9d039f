"""What the engines that load GGUF files have in common."""

import re

from infer_cli.engines.base import ModelFiles

WITHDRAWN = re.compile(r".*_[48]_[48]|Q4_[23]")
_WITHDRAWN_TYPES = {4, 5, 31, 32, 33, 36, 37, 38}
# For each number in a cache, with its block's scale.
CACHE_BYTES = {
    "f32": 4, "f8_e4m3": 1, "q8_0": 34 / 32, "q5_1": 24 / 32, "q5_0": 22 / 32, "q4_1": 20 / 32,
    "q4_0": 18 / 32, "iq4_nl": 18 / 32,
}  # fmt: skip


def unknown_quantisation(engine: str, files: ModelFiles, type_count: int) -> str | None:
    """Refuse a quantisation that an engine with `type_count` tensor types cannot load."""
    known = set(range(type_count)) - _WITHDRAWN_TYPES
    if WITHDRAWN.fullmatch(files.quant) or files.tensor_types - known:
        return (
            f"The pinned {engine} cannot load the quantisation {files.quant}: "
            "Q4_0 is repacked for the CPU as it loads, and Q4_K_M works everywhere."
        )
    return None
