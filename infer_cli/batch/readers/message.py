"""Give the headers and text of one message as a mail program shows them, HTML included."""

import codecs
import email
import email.policy
import re
from email import errors
from email.headerregistry import HeaderRegistry
from email.message import Message
from functools import lru_cache
from typing import Any, NamedTuple

from infer_cli.batch.media.markup import html_text
from infer_cli.batch.readers.text import encoding_of
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Missing, Unreadable

_HEADERS = {"subject": "Subject", "sender": "From", "to": "To", "date": "Date"}
COLUMNS = (*_HEADERS, "text", "attachments")
MAX_MESSAGE_BYTES, MAX_HEADER_CHARACTERS = 64 << 20, 100_000
# Mail programs write these labels on text in a wider encoding, and read them so.
_WIDER = {"iso-8859-1": "cp1252", "iso-8859-9": "cp1254", "iso-8859-8-i": "cp1255"}
_WIDER |= {"gb2312": "gb18030", "gbk": "gb18030", "ks_c_5601-1987": "cp949", "euc-kr": "cp949"}
_WIDER |= {"shift_jis": "cp932", "windows-874": "cp874", "iso-2022-jp": "iso2022_jp_ext"}
_TRANSFER_ENCODINGS = {"7bit", "8bit", "binary", "base64", "quoted-printable"}
_TRANSFER_ENCODINGS |= {"7", "8", "7-bit", "8-bit", "uuencode", "x-uuencode", "uue", "x-uue"}
_SIGNATURES = ("pgp-signature", "pkcs7-signature")
_LOCKED = ("encrypted", "pkcs7-mime")


def _encoding(data: bytes, label: str | None) -> str:
    """Choose a text's codec. Senders label any text as ASCII or Latin-1, so those are checked."""
    try:
        named = codecs.lookup(_WIDER.get(label or "", label or "ascii")).name
        "".encode(named)  # some of Python's codecs are not for text
    except (LookupError, ValueError):
        named = "ascii"
    if named not in ("ascii", "cp1252"):
        return named
    found = "utf-8" if data.isascii() and b"\0" not in data else encoding_of(data)
    return found if named == "ascii" or found.startswith("utf") else named


def decoded(data: bytes, label: str | None) -> str:
    try:
        text = data.decode(encoding := _encoding(data, label))
    except UnicodeError:
        raise Unreadable(f"its text is not valid {encoding}; save it again as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text).replace("\0", "").removeprefix("\ufeff")


# Addresses and dates stay as they were written. Parsing them would drop what it does not follow.
_AS_WRITTEN = HeaderRegistry(use_default_map=False)
_PARSED = HeaderRegistry()


@lru_cache(256)
def _header(name: str, value: str) -> Any:
    if len(value) > MAX_HEADER_CHARACTERS:  # decoding would take the square of its length
        raise Unreadable(f"its {name} is over the limit of {MAX_HEADER_CHARACTERS:,} characters")
    if name.lower() == "content-transfer-encoding":  # a comment would leave the content encoded
        return "".join(re.findall(r"[\w-]+", value)[:1]).lower()
    data = value.encode("utf-8", "surrogateescape")
    value = data.decode(_encoding(data, None), "replace")
    value = re.sub(r"(?<==\?)[\w-]+(?=\?)", lambda m: _WIDER.get(m[0].lower(), m[0]), value)
    return (_PARSED if name.lower().startswith("content-") else _AS_WRITTEN)(name, value)


_POLICY = email.policy.default.clone(header_factory=_header)


def _has(part: Message, defect: type[errors.MessageDefect]) -> bool:
    return any(isinstance(found, defect) for found in part.defects)


def content_of(part: Message) -> bytes:
    if (how := part.get("Content-Transfer-Encoding") or "7bit") not in _TRANSFER_ENCODINGS:
        raise Unreadable(f"it is in the unknown transfer encoding {how[:40]}")
    data = part.get_payload(decode=True)
    if _has(part, errors.InvalidBase64LengthDefect):
        raise Unreadable("its base64 is damaged")
    return data if isinstance(data, bytes) else b""


def _unflowed(text: str, delete_space: bool) -> str:
    """Join the lines of format=flowed, in which a space at the end continues one (RFC 3676)."""
    lines: list[list[str]] = []
    depth, flows = 0, False
    for line in text.split("\n"):
        quotes = len(line) - len(line.lstrip(">"))
        line = line[quotes:].removeprefix(" ")
        if not flows or quotes != depth or line == "-- ":
            lines.append([">" * quotes + " " if quotes else ""])
        depth, flows = quotes, line.endswith(" ") and line != "-- "
        lines[-1].append(line[:-1] if flows and delete_space else line)
    return "\n".join(map("".join, lines))


class Attachment(NamedTuple):
    name: str
    part: Message
    cut_short: bool
    in_text: str | None = None
    """Its text, if the message's own text has that too."""


class Mail:
    """A parsed message. `cells` follow COLUMNS, and `missing` says which are not whole."""

    def __init__(self, raw: bytes) -> None:
        self.attachments: list[Attachment] = []
        self.images: dict[str, int | None] = {}
        """The images that its HTML shows, as in `Html`."""
        self.missing: list[Missing] = []
        self.cells = [""] * len(COLUMNS)
        try:
            if len(raw) > MAX_MESSAGE_BYTES:
                raise Unreadable(f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
            message = email.message_from_bytes(raw.lstrip(), policy=_POLICY)
            headers = [self._header(message, *names) for names in _HEADERS.items()]
            if len(text := self._text(message, False)) > MAX_ROW_CHARACTERS:
                self._lacks(f"its text is over the limit of {MAX_ROW_CHARACTERS:,} characters")
                text = ""
            listed = (a for a in self.attachments if a.in_text is None or a.part.get_filename())
            self.cells = [*headers, text, ", ".join(found.name for found in listed)]
        except Unreadable as error:
            self.missing.append(Missing(str(error)))
        except RecursionError:
            self.missing.append(Missing("the message's parts are nested too deep"))
        except (ValueError, LookupError, AttributeError, TypeError, errors.MessageError) as error:
            self.missing.append(Missing(f"the message's headers are damaged: {error}"))

    def _lacks(self, reason: str, column: str = "text") -> None:
        self.missing.append(Missing(reason, column))

    def _header(self, message: Message, column: str, name: str) -> str:
        try:
            values = message.get_all(name, ())
        except Unreadable as error:
            self._lacks(str(error), column)
            return ""
        words = ", ".join(dict.fromkeys(str(value).strip() for value in values))
        if "\ufffd" in words:
            self._lacks(f"its {name} is not in the encoding that it names", column)
        return words

    def _alternative(self, choices: list[Message], cut_short: bool) -> str:
        """Take the last alternative that has text. An earlier one may say "view this as HTML"."""
        if choices[1:] and choices[-1].get_content_type() == "text/calendar":
            invitation = self._alternative(choices[:-1], False)
            return invitation or self._text(choices[-1], cut_short)
        for choice in reversed(choices):
            if text := self._text(choice, cut_short and choice is choices[-1]):
                return text
        return ""

    def _forwarded(self, message: Message, cut_short: bool, is_report: bool) -> str:
        names = dict.fromkeys(message.keys()) if is_report else ("From", "To", "Date", "Subject")
        shown = [(name, self._header(message, "text", name)) for name in names]
        head = "\n".join(f"{name}: {words}" for name, words in shown if words)
        return "\n\n".join(filter(None, [head, self._text(message, cut_short)]))

    def _body(self, part: Message) -> str:
        text = decoded(content_of(part), part.get_content_charset())
        if part.get_content_type() == "text/html":
            text, images = html_text(text)
            self.images |= images
            return text
        # A multipart has no parts if its boundary is wrong. Plain text in it can still be read.
        if part.get_content_maintype() == "multipart" and re.search(r"(?im)^content-t", text):
            raise Unreadable("the message is damaged: its parts cannot be told apart")
        if str(part.get_param("format")).lower() == "flowed":
            text = _unflowed(text, str(part.get_param("delsp")).lower() == "yes")
        return text.strip()

    def _text(self, part: Message, cut_short: bool) -> str:
        """Return a part's text, and note its attachments. If `cut_short`, the file ends in it."""
        kind, _, subtype = part.get_content_type().partition("/")
        if subtype.removeprefix("x-") in _SIGNATURES:
            return ""
        if subtype.removeprefix("x-") in _LOCKED:
            self.missing.append(Missing("the message is encrypted or sealed; save it opened"))
        elif kind == "message" and subtype == "partial":
            self.missing.append(Missing("the message is one piece of a larger one"))
        if isinstance(inner := part.get_payload(), list):
            parts = [child for child in inner if isinstance(child, Message)]
            cut_short |= _has(part, errors.CloseBoundaryNotFoundDefect)
            if subtype == "alternative":
                return self._alternative(parts, cut_short)
            if kind != "message":
                texts = [self._text(child, cut_short and child is parts[-1]) for child in parts]
            elif part.get("Content-Transfer-Encoding") in ("base64", "quoted-printable"):
                unwrapped = (_unwrapped(part, child) for child in parts)
                texts = [self._forwarded(child, cut_short, False) for child in unwrapped]
            else:
                is_report = subtype not in ("rfc822", "global", "news")
                texts = [self._forwarded(child, cut_short, is_report) for child in parts]
            text = "\n\n".join(filter(None, texts))
            if kind == "message" and part.get_content_disposition() == "attachment":
                name = part.get_filename() or part.get_content_type()
                self.attachments.append(Attachment(name, part, cut_short, text))
            return text
        name = part.get_filename("")
        is_text = kind in ("text", "multipart") and (not name or subtype in ("plain", "html"))
        if not is_text or part.get_content_disposition() == "attachment":
            self.attachments.append(Attachment(name or part.get_content_type(), part, cut_short))
            return ""
        if cut_short:
            self._lacks("the message is cut short")
        try:
            text = self._body(part)
        except Unreadable as error:
            self._lacks(str(error))
            text = ""
        if name:
            self.attachments.append(Attachment(name, part, cut_short, text))
        return text


def _unwrapped(wrapper: Message, misread: Message) -> Message:
    """Parse an attached message again, after undoing its transfer encoding."""
    plain = Message()
    plain["Content-Transfer-Encoding"] = wrapper["Content-Transfer-Encoding"]
    plain.set_payload(misread.as_string(policy=email.policy.compat32.clone(max_line_length=0)))
    return email.message_from_bytes(content_of(plain).lstrip(), policy=_POLICY)
