"""A stand-in for Bedrock's bedrock-mantle endpoint. It shares no code or data with infer-cli.

tests/rig/README.md says which of AWS's documents each rule comes from.
"""

import hashlib
import hmac
import json
import re
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.rig.serving import Server


class Model(NamedTuple):
    root: str
    usd_in: float
    usd_out: float
    most_out: int
    efforts: tuple = ("none", "low", "medium", "high")


MODELS = {
    "openai.gpt-oss-20b": Model("/v1", 0.07, 0.30, 16384, ("low", "medium", "high")),
    "openai.gpt-oss-120b": Model("/v1", 0.15, 0.60, 16384, ("low", "medium", "high")),
    "qwen.qwen3-32b": Model("/v1", 0.15, 0.60, 8000),
    "google.gemma-4-26b-a4b": Model("/openai/v1", 0.13, 0.40, 256000),
    "google.gemma-4-31b": Model("/openai/v1", 0.14, 0.40, 256000),
}
TIERS = {"default": 1, "flex": 0.5, "priority": 1.75}
# OpenAI's, less the probabilities, which AWS does not promise.
_FIELDS = """model messages max_tokens max_completion_tokens temperature top_p stop seed stream
stream_options response_format reasoning_effort service_tier tools tool_choice user"""
_KEYWORDS = """type enum const anyOf allOf $ref $defs definitions format minItems items properties
required additionalProperties title description"""
_FORMATS = "date-time time date duration email hostname uri ipv4 ipv6 uuid"
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)"
)


class Refusal(Exception):
    def __init__(self, status, code, message):
        kind = "permission_denied_error" if status == 401 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"code": code, "message": message, "param": None, "type": kind}}


def _invalid(message):
    return Refusal(400, "validation_error", message)


def check_schema(schema, root=None, inside=()):
    """Refuse a schema outside the documented subset."""
    root = schema if root is None else root
    if not isinstance(schema, dict):
        raise _invalid("A schema must be an object.")
    faults = set(schema) - set(_KEYWORDS.split())
    is_object = "properties" in schema or "object" in schema.get("type", ())
    wrong = {
        "additionalProperties": is_object and schema.get("additionalProperties") is not False,
        "minItems": schema.get("minItems", 0) not in (0, 1),
        "format": schema.get("format", "date") not in _FORMATS.split(),
        "enum": any(isinstance(value, dict | list) for value in schema.get("enum", ())),
        "$ref": schema.get("$ref") in inside or not schema.get("$ref", "#").startswith("#"),
    }
    if faults := faults | {name for name in wrong if wrong[name]}:
        raise _invalid(f"The schema has unsupported features: {sorted(faults)}")
    if reference := schema.get("$ref"):
        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        check_schema(target, root, (*inside, reference))
    parts = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in [*parts, *schema.get("allOf", ()), *filter(None, [schema.get("items")])]:
        check_schema(part, root, inside)


def _signature(secret, scope, text):
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def _tokens(text):
    return len(text.encode()) // 3 + 1


def _check(path, body):
    if not (model := MODELS.get(name := body.get("model"))):
        raise Refusal(404, "not_found_error", f"The model '{name}' does not exist")
    if path != f"{model.root}/chat/completions":
        raise _invalid(f"model `{name}` isn't supported on this route")
    if unknown := set(body) - set(_FIELDS.split()):
        raise _invalid(f"Unknown parameter: '{min(unknown)}'.")
    if body.get("service_tier", "auto") not in ("auto", *TIERS):
        raise _invalid("Invalid service_tier.")
    if body.get("reasoning_effort", "low") not in model.efforts:
        raise _invalid("Unsupported value of reasoning_effort.")
    if (limit := body.get("max_tokens") or body.get("max_completion_tokens") or 1) > model.most_out:
        raise _invalid(f"{limit} exceeds the model's limit on output.")
    if (asked := body.get("response_format", {})).get("type") == "json_schema":
        check_schema(asked["json_schema"]["schema"])
    for tool in body.get("tools", ()):
        if tool["function"].get("strict"):
            check_schema(tool["function"]["parameters"])
    return model


class Bedrock(Server):
    """Answers with `write(prompt)`, and meters what it writes.

    `fault(prompt)` may return a status to refuse with, "cut" for a reply that the output quota
    stops, "lost" for one that is billed and never arrives, or the tier that serves it.
    """

    request_queue_size = 1024

    def __init__(self, region="us-east-1"):
        self.region, self.write, self.fault = region, lambda prompt: f"Re: {prompt}", lambda _: None
        self.logins, self.expired, self.denied = {"testing": ("testing", None)}, set(), set()
        self.login_lasts = timedelta(hours=1)
        self.bodies, self.refusals, self.answered = [], Counter(), Counter()
        self.usd, self.lock = 0.0, threading.RLock()
        super().__init__()

    def new_login(self):
        """Issue temporary credentials, in the form that a container's endpoint gives them."""
        with self.lock:
            number = len(self.logins)
            key, secret, token = f"ASIA{number}", f"secret-{number}", f"session-token-{number}"
            self.logins[key] = secret, token
        ends = (datetime.now(UTC) + self.login_lasts).isoformat()
        return {"AccessKeyId": key, "SecretAccessKey": secret, "Token": token, "Expiration": ends}

    def expire_logins(self):
        with self.lock:
            self.expired |= set(self.logins)

    def _authenticate(self, request, content):
        headers = request.headers
        if not (found := _AUTHORIZATION.fullmatch(headers.get("Authorization", ""))):
            raise Refusal(401, "invalid_api_key", "Missing authentication.")
        key, scope, names, given = found.groups()
        stamp, (secret, token) = headers.get("X-Amz-Date", ""), self.logins.get(key, (None, None))
        if secret is None or token != headers.get("X-Amz-Security-Token"):
            raise Refusal(401, "invalid_api_key", "The security token is invalid.")
        if key in self.expired:
            said = "The security token included in the request has expired."
            raise Refusal(401, "invalid_api_key", said)
        if scope != f"{stamp[:8]}/{self.region}/bedrock-mantle/aws4_request":
            raise Refusal(401, "invalid_api_key", "The credential has the wrong scope.")
        signed = "".join(f"{n}:{' '.join(headers.get(n, '').split())}\n" for n in names.split(";"))
        digest = hashlib.sha256(content).hexdigest()
        canonical = "\n".join([request.command, request.path, "", signed, names, digest])
        hashed = hashlib.sha256(canonical.encode()).hexdigest()
        right = _signature(secret, scope, "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashed]))
        if given != right or not {"host", "x-amz-date"} <= set(names.split(";")):
            said = f"The signature does not match.\n\nThe Canonical String should be\n{canonical}"
            raise Refusal(401, "invalid_api_key", said)
        if key in self.denied or request.command == "GET":  # infer-cli's policy has no ListModels
            raise Refusal(401, "access_denied", "User is not authorized to perform this action.")

    def _complete(self, path, body):
        model, prompt = _check(path, body), body["messages"][-1]["content"]
        if isinstance(fault := self.fault(prompt), int):
            raise Refusal(fault, "rate_limit_exceeded", "Too many tokens, please wait.")
        text, ending = self.write(prompt), "stop"
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or model.most_out
        if fault == "cut" or _tokens(text) > limit:
            text, ending = text[: len(text) // 2 if fault == "cut" else 3 * limit - 1], "length"
        tier = fault if fault in TIERS else body.get("service_tier", "auto")
        tier = tier.replace("auto", "default")
        read, written = _tokens(json.dumps(body["messages"])), _tokens(text)
        with self.lock:
            self.bodies.append(body)
            self.usd += TIERS[tier] * (read * model.usd_in + written * model.usd_out) / 1e6
            self.answered[str(prompt)] += ending == "stop"
        message = {"role": "assistant", "content": text, "reasoning": None, "refusal": None}
        return fault != "lost" and {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "model": body["model"],
            "service_tier": tier,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {}
            if fault == "uncounted"
            else {"prompt_tokens": read, "completion_tokens": written},
        }

    def answer(self, request):
        if request.path == "/login":
            return request.send(200, self.new_login())
        try:
            self._authenticate(request, content := request.body())
            reply = self._complete(request.path, body := json.loads(content))
        except Refusal as refusal:
            with self.lock:
                self.refusals[refusal.status] += 1
            return request.send(refusal.status, refusal.body)
        if not (reply and body.get("stream")):
            return reply and request.send(200, reply)
        (choice,), usage = reply.pop("choices"), reply.pop("usage")
        choice["delta"] = choice.pop("message")
        chunks = [{"choices": [choice]}]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        events = [*(json.dumps(reply | chunk) for chunk in chunks), "[DONE]"]
        text = "".join(f"data: {event}\n\n" for event in events)
        return request.send(200, text, Content_Type="text/event-stream")

    def handle_error(self, *_):
        """A client that was killed hangs up."""
