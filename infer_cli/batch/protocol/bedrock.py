"""Shape a request for Bedrock, and work out what it may cost and what its reply did cost."""

import json
import re
from functools import lru_cache

from infer_cli.batch.protocol import payload
from infer_cli.batch.protocol.bedrock_schema import for_bedrock
from infer_cli.batch.protocol.reply import next_step, reasoning_and_answer, tokens_of
from infer_cli.batch.protocol.request import Request, function_name, labels_of, schema_of
from infer_cli.catalog.bedrock import SHARES, Offer
from infer_cli.http.replies import Json, Reply

USUAL_MAX_TOKENS, _LEAST_MAX_TOKENS = 8192, 1024
"""The limit of a reply that the user did not limit. A cap needs one, and so do Bedrock's quotas."""
TEMPLATE_TOKENS, _IMAGE_TOKENS = 256, 2048
"""More than any of its models adds to a prompt, and takes for an image."""
STANDARD = "default"
_FENCED = re.compile(r"(?s)\s*```(?:json)?\s*\n(.*)\n\s*```\s*")


@lru_cache(64)
def _enforced(schema: str) -> Json | None:
    return for_bedrock(json.loads(schema))


def _with_schema(body: Json, request: Request) -> Json:
    """Ask for the nearest format that Bedrock takes. Failing that, the prompt has to do it."""
    asked, whole = body.get("response_format"), schema_of(request.body)
    if whole is None or not isinstance(asked, dict) or labels_of(request.body):
        return body
    if asked == {"type": "json_object"}:
        return body
    if taken := _enforced(json.dumps(whole)):
        described = {"name": payload.SCHEMA_NAME} | (asked.get("json_schema") or {})
        asked = {"type": "json_schema", "json_schema": described | {"schema": taken}}
        return body | {"response_format": asked}
    body = {name: value for name, value in body.items() if name != "response_format"}
    if not payload.instruction(request):
        body["messages"] = payload.with_schema_shown(body["messages"], request.body)
    is_object = whole.get("type") == "object"
    return body | {"response_format": {"type": "json_object"}} if is_object else body


def _tool(tool: Json) -> Json:
    """Rewrite a strict tool, whose schema Bedrock holds to the same subset."""
    if not (function_name(tool) and (function := tool["function"]).get("strict")):
        return tool
    taken = _enforced(json.dumps(function.get("parameters") or {}))
    return tool | {"function": function | ({"parameters": taken} if taken else {"strict": False})}


def _with_effort(body: Json, offer: Offer, is_labelled: bool) -> Json:
    """Say how much to reason, in Bedrock's terms. Labels get as little as the model allows."""
    others = dict(body.pop("chat_template_kwargs", None) or {})
    thinks = others.pop("enable_thinking", False if is_labelled else None)
    if thinks is not None:
        effort = "low" if offer.always_reasons else "none"
        if thinks:
            effort = "medium" if offer.always_reasons else "high"
        body.setdefault("reasoning_effort", effort)
    return body | {"chat_template_kwargs": others} if others else body


def _most_read(body: Json) -> int:
    """Bound a prompt's tokens. None is shorter than a byte."""
    contents = (message.get("content") for message in body.get("messages", ()))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    images = [x["image_url"] for x in parts if isinstance(x, dict) and "image_url" in x]

    def size(value: object) -> int:
        return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))

    return TEMPLATE_TOKENS + size(body) + sum(_IMAGE_TOKENS - size(image) for image in images)


def limit_of(body: Json) -> int | None:
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    return limit if isinstance(limit, int) and limit > 0 else None


def usual_limit(offer: Offer) -> int:
    return min(USUAL_MAX_TOKENS, offer.max_tokens)


def body_of(request: Request, offer: Offer) -> Json:
    body = _with_schema(payload.body_of(request, None), request)
    body = {key: body[key] for key in body if "logprobs" not in key or key in request.body}
    body = _with_effort(body, offer, bool(labels_of(request.body)))
    if isinstance(body.get("tools"), list):
        body["tools"] = list(map(_tool, body["tools"]))
    if limit_of(body) is None:
        # The prompt and the limit must fit the context together.
        room = max(offer.context - _most_read(body) // 3, _LEAST_MAX_TOKENS)
        body.pop("max_completion_tokens", None)
        body["max_tokens"] = min(usual_limit(offer), room)
    return body | {"service_tier": offer.tier}


def usd_at(offer: Offer, tier: str, read: float, written: float) -> float:
    """Price tokens at a tier. One that we do not know costs the standard price."""
    return offer._replace(tier=tier if tier in SHARES else STANDARD).usd(1, read, written)


def most_usd(body: Json, offer: Offer) -> float:
    """Bound a request's price. The standard tier may serve one that asked for Flex."""
    read = min(_most_read(body), offer.context)
    return usd_at(offer, STANDARD, read, limit_of(body) or offer.max_tokens)


def tier_of(reply: Reply) -> str:
    return str(reply.body.get("service_tier") or STANDARD)


def usd_of(reply: Reply, offer: Offer) -> float | None:
    """Price a reply. Return None if work may have been billed and the reply does not say."""
    if reply.status != 200:
        return None if reply.status in (408, 504) else 0.0
    return usd_at(offer, tier_of(reply), *used) if any(used := tokens_of(reply)) else None


def was_cut_by_quota(reply: Reply, body: Json, offer: Offer) -> bool:
    """Say whether a reply was stopped before its own limit and the context's."""
    if reply.status != 200 or not isinstance(choices := reply.body.get("choices"), list):
        return False
    if not any(isinstance(x, dict) and x.get("finish_reason") == "length" for x in choices):
        return next_step(reply) == "retry"  # an ending that OpenAI's API does not have
    read, written = tokens_of(reply)
    room = min(limit_of(body) or offer.max_tokens, offer.context - read)
    return written < room - max(room // 100, 2)


def as_cut_by_quota(reply: Reply) -> Reply:
    """Name the cause, so that the row's error does not blame the user's limit."""
    ending = {"finish_reason": "output quota"}
    choices = [x | ending for x in reply.body["choices"] if isinstance(x, dict)]
    return Reply(200, reply.body | {"choices": choices})


def unfenced(reply: Reply) -> Reply:
    """Take JSON out of the Markdown fence that an unconstrained model may put around it."""
    match reply.body.get("choices"):
        case [{"message": {"content": str(text)} as message} as choice] if "```" in text:
            thought, answer = reasoning_and_answer(choice)
            if fenced := _FENCED.fullmatch(answer):
                bare = message | {"content": fenced[1], "reasoning_content": thought}
                return Reply(200, reply.body | {"choices": [choice | {"message": bare}]})
    return reply
