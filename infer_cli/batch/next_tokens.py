"""Ask llama.cpp which tokens could follow part of a reply.

A build without our label-probs.inc needs this where a reply's own probabilities say too little.
"""

from functools import cached_property

from infer_cli.http.client import COMPLETIONS, Client, Json, Lane, NoReply
from infer_cli.runtime.features import has_images

# The token that it writes is not used, but one that ends inside a character would go unreported.
_ONE_TOKEN = {"grammar": 'root ::= "a"', "max_tokens": 1, "temperature": 0}


class NextTokens:
    """A `Likeliest` for the chat request `body`."""

    def __init__(self, client: Client, body: Json, lane: Lane | None) -> None:
        self._client, self._body, self._lane = client, body, lane

    @cached_property
    def _prompt(self) -> str | None:
        model = {"model": name} if (name := self._client.endpoint.model) else {}
        reply = self._client.look_up("/apply-template", self._body | model)
        return reply.body.get("prompt") if reply.status == 200 else None

    def __call__(self, ids: list[int], count: int) -> list[Json]:
        if has_images(self._body) or self._prompt is None:
            return []
        body: Json = {name: self._body[name] for name in ("model", "lora") if name in self._body}
        body |= _ONE_TOKEN | {"prompt": [self._prompt, *ids] if ids else self._prompt}
        reply = self._client.complete(
            COMPLETIONS, body | {"n_probs": count}, stream=False, lane=self._lane
        )
        if reply.status == 429 or reply.status >= 500:
            raise NoReply(reply.complaint)
        if reply.status != 200:
            return []
        return list(reply.body["choices"][0]["logprobs"]["content"][0]["top_logprobs"])
