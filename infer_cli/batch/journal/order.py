"""What decides the order in which rows are sent, and which need not be sent at all."""

import hashlib
import json
import zlib

from infer_cli.batch.protocol.request import Request, failure_of, token_limit
from infer_cli.http.replies import CHAT, EMBEDDINGS

BLOCK_BYTES, MOST_BLOCKS = 512, 64
MARK_BYTES = 4
"""What each block adds to a prefix key."""
_SHORT_TOKENS = 256


def twin_key(request: Request) -> bytes | None:
    """Return a key that requests with the same answer share, or None if it is sampled."""
    if failure_of(body := request.body):
        return None
    if request.route != EMBEDDINGS and body.get("temperature") != 0:
        seed = body.get("seed")
        if not (isinstance(seed, int) and seed >= 0):  # -1 asks llama.cpp for a random one
            return None
    return hashlib.blake2b(json.dumps([request.route, body]).encode(), digest_size=16).digest()


def _text(request: Request) -> str:
    if request.route == EMBEDDINGS:
        return ""
    if request.route != CHAT:
        return str(request.body["prompt"])
    return "\0".join(str(message.get("content")) for message in request.body["messages"])


def prefix_key(request: Request) -> bytes:
    """Hash each whole block of the prompt, so that prompts which start alike sort together."""
    text = _text(request)[: BLOCK_BYTES * MOST_BLOCKS].encode(errors="replace")
    ends = range(BLOCK_BYTES, min(len(text), BLOCK_BYTES * MOST_BLOCKS) + 1, BLOCK_BYTES)
    return b"".join(zlib.crc32(text[end - BLOCK_BYTES : end]).to_bytes(MARK_BYTES) for end in ends)


def shared_start(one: bytes, other: bytes) -> bytes:
    """Return the hashes with which two prefix keys both begin."""
    while not other.startswith(one):
        one = one[:-MARK_BYTES]
    return one


def size_class(request: Request, tokens: int) -> int:
    """Return a class that grows by one as a row doubles, so similar rows keep their order."""
    return ((tokens + token_limit(request.body)) // _SHORT_TOKENS).bit_length()
