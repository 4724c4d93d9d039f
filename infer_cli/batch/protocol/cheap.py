"""The reply that stands for a cheap model's label. Journals and jobs hold it: a stored format."""

from infer_cli.batch.protocol.request import META_FIELD, meta_of
from infer_cli.http.replies import Reply

CHEAP = "cheap"
"""The code under which a journal files it, so that nothing takes it for an answer to a request."""


def cheap_reply(label: str, confidence: float, model: str, target: float) -> Reply:
    choice = {"index": 0, "message": {"role": "assistant", "content": label}}
    body = {"model": model, "choices": [choice | {"finish_reason": "stop"}]}
    return Reply(200, body | {"confidence": round(confidence, 4), META_FIELD: {"agree": target}})


def cheap_model_of(reply: Reply | None) -> str | None:
    """Name the cheap model that gave this reply, if one did."""
    return reply.body.get("model") if reply and "agree" in meta_of(reply.body) else None


def filed_under(cheap_model: str, model_id: str) -> str:
    """Return the id of a cheap model's labels, when it stands in for the model with this id."""
    return f"cheap:{cheap_model} for {model_id}"
