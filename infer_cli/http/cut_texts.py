"""Find out whether a server embeds only the start of a long text, as some do without a word."""

import re
import threading
from collections.abc import Callable
from math import dist, hypot

from infer_cli.http.replies import Json, Reply

SHORT_BYTES = 256
"""Text of this size is within the limit of any common model."""
_MARGIN = 4
"""One text may have this many times the tokens of another of its size."""
_OTHER = " Seventeen purple volcanoes signed the quarterly invoice. " * 4
_ROUNDING, _TRIFLE = 2e-3, 0.05
"""Two vectors of one text differ by rounding: by less than these shares of a vector's length, and
of the change that other words at its start make."""
CUT = "the text is too long for this model, and the server would embed only its start"


class _Refused(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def _is_cut(text: str, embed: Callable[[str], list[float]]) -> bool:
    """Say whether words after a text's end leave its vector as it was."""
    plain = embed(text)
    change = dist(plain, embed(text + _OTHER))
    return change <= _ROUNDING * hypot(*plain) and change < _TRIFLE * dist(
        plain, embed(_OTHER + text)
    )


class CutTexts:
    """A check that a server embeds whole texts.

    One much longer text clears all up to a size, so most servers get only a few more requests. One
    that cuts that text gets two or three more for each text that is not cleared.
    """

    def __init__(self) -> None:
        self._cleared: float = SHORT_BYTES
        self._may_cut, self._lock = False, threading.Lock()

    def _try_longer(self, text: str, size: int, embed: Callable[[str], list[float]]) -> None:
        try:
            self._may_cut = _is_cut(" ".join([text] * _MARGIN * 2), embed)
            self._cleared = self._cleared if self._may_cut else size * 2
        except _Refused as refused:
            if refused.reply.status in (408, 429) or refused.reply.status > 500:
                raise
            if re.search(r"(?i)token|context|too long", refused.reply.complaint):
                self._cleared = float("inf")  # it refuses what the model cannot read
            else:
                self._may_cut = True

    def refusal(self, request: Json, post: Callable[[Json], Reply]) -> Reply | None:
        """Return an error to give in place of the vectors, unless each text is read whole."""

        def embed(text: str) -> list[float]:
            plain = {name: request[name] for name in request if name != "encoding_format"}
            if (reply := post(plain | {"input": text})).status != 200:
                raise _Refused(reply)
            return list(reply.body["data"][0]["embedding"])

        given = request["input"] if isinstance(request["input"], list) else [request["input"]]
        sizes = ((len(x.encode(errors="replace")), x) for x in given if isinstance(x, str))
        try:
            for size, text in sorted(sizes, reverse=True):
                with self._lock:
                    if size > self._cleared and not self._may_cut:
                        self._try_longer(text, size, embed)
                if size > self._cleared and _is_cut(text, embed):
                    return Reply(400, {"error": {"message": CUT}})
        except _Refused as refused:
            return refused.reply
        return None
