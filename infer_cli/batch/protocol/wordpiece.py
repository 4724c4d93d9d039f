"""Prepare a text as an uncased BERT model's own tokenizer does, where llama.cpp's would not.

llama.cpp keeps one part of a Korean syllable, and its older builds keep accents that are written
apart. It also splits a very long word, which BERT takes as unknown.
"""

import math
import re
import unicodedata

from infer_cli.batch.protocol.reply import embedding_of
from infer_cli.http.replies import Json, Reply

PROBE = {"input": ["caf\u00e9", "cafe"], "encoding_format": "float"}
"""These have the same vector only if the model's tokenizer drops accents."""
_IDEOGRAPHS = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"  # each is a word
_CONTROL = re.compile("[\v\f\x85]")  # BERT drops these, and llama.cpp takes them as spaces
_LONG_WORD = re.compile(rf"[^\W_{_IDEOGRAPHS}]{{101,}}")


def drops_accents(reply: Reply) -> bool:
    """Tell from the reply to PROBE whether the tokenizer drops accents."""
    match embedding_of(reply):
        case [list(one), list(other)] if len(one) == len(other):
            return math.dist(one, other) <= 0.001 * math.hypot(*one)
    return False


def _prepared(given: object) -> object:
    if isinstance(given, list):
        return [_prepared(item) for item in given]
    if not isinstance(given, str):
        return given
    if not given.isascii():
        letters = unicodedata.normalize("NFD", given)
        given = "".join(letter for letter in letters if unicodedata.category(letter) != "Mn")
    return _LONG_WORD.sub(" [UNK] ", _CONTROL.sub("", given))


def prepared(body: Json) -> Json:
    return body | {"input": _prepared(body["input"])}
