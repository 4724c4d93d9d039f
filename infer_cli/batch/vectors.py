"""Say whether the vectors in a reply can be used, and whose each one is."""

import base64
import math
from array import array

from infer_cli.http.client import Json, Reply

CODE = "vector"


def is_asked(body: Json) -> bool:
    """Whether a request is for embeddings."""
    return "input" in body and not body.keys() & {"messages", "prompt"}


def items_of(reply: Reply) -> list[Json] | None:
    """In the order of the request's texts, or None if the indexes do not give one."""
    data = reply.body.get("data")
    items = [x if isinstance(x, dict) else {} for x in data] if isinstance(data, list) else []
    # Some servers leave out an index of 0, or every index.
    places = {str(item.get("index", at)): item for at, item in enumerate(items)}
    if places.keys() == set(map(str, range(len(items)))):
        return [places[str(at)] for at in range(len(items))]
    return items if len(items) == 1 else None


def _numbers(vector: object, body: Json) -> "array[float] | None":
    """As 32-bit numbers, which is how they are stored."""
    try:
        if isinstance(vector, str) and body.get("encoding_format") == "base64":
            return array("f", base64.b64decode(vector, validate=True))
        if isinstance(vector, list) and bool not in set(map(type, vector)):
            return array("f", vector)
    except (TypeError, ValueError, OverflowError):
        pass
    return None


def length_of(reply: Reply, body: Json) -> int:
    """Of the vectors in a reply that has no `fault`."""
    return len(_numbers(reply.body["data"][0]["embedding"], body) or ())


def shortfall(reply: Reply, body: Json) -> str | None:
    texts, data = body.get("input"), reply.body.get("data")
    are_several = isinstance(texts, list) and texts and not isinstance(texts[0], int)
    asked = len(body["input"]) if are_several else 1
    given = len(data) if isinstance(data, list) else 0
    return f"the reply has {given} embeddings for {asked} texts" if given != asked else None


def fault(reply: Reply, body: Json) -> str | None:
    if not (items := items_of(reply)):
        return "the indexes in the reply do not say which vector is whose"
    lengths = set()
    for item in items:
        if not (numbers := _numbers(item.get("embedding"), body)):
            return "the vector is not a list of numbers"
        if not math.isfinite(sum(numbers)):
            return "the vector holds NaN or infinity"
        if not any(numbers):
            return "the vector is all zeros"
        lengths.add(len(numbers))
    if len(lengths) > 1:
        return "the vectors in the reply have different lengths"
    if (wanted := body.get("dimensions")) and wanted != (length := lengths.pop()):
        return f"the vector has {length} numbers, and the request asked for {wanted}"
    return None


def without_vectors(reply: Reply) -> Reply:
    """What is kept of a reply that failed. NaN has no place in a JSON or Parquet output."""
    return Reply(reply.status, {name: x for name, x in reply.body.items() if name != "data"})
