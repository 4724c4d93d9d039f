"""Write a report. Like a batch's output, it replaces only a file that infer-cli wrote."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from infer_cli.batch.storage import Permissions, scratch_folder
from infer_cli.errors import BadInput, InferError, flag

_STAMP = re.compile(rb"<!-- Written by infer-cli\. Its SHA-256 up to here: (\w+) -->\n")
# How earlier releases began their pages, which had no stamp.
_UNSTAMPED = re.compile(
    rb'<!doctype html>\s+<html lang="en">\s+(<head>\s+)?(<meta [^>]*>\s+)+<title>'
    rb"(infer-cli compare|[^<]*: speed and cost)</title>\s+<style>\s+:root \{ color-scheme"
)
_LARGEST = 1 << 28


def _stamped(page: bytes) -> bytes:
    digest = hashlib.sha256(page).hexdigest()
    return page + f"<!-- Written by infer-cli. Its SHA-256 up to here: {digest} -->\n".encode()


def _is_our_page(content: bytes) -> bool:
    if found := _STAMP.search(content):
        return content == _stamped(content[: found.start()])
    return bool(_UNSTAMPED.match(content))


def _is_our_json(content: bytes) -> bool:
    with suppress(ValueError, AttributeError):
        return bool(json.loads(content).keys() >= {"version", "ok", "steps", "transcript"})
    return False


class Report:
    """A report's file. Creating this checks that it can be written, before anything bills."""

    def __init__(self, path: str | Path, option: str, is_page: bool = True) -> None:
        self.name, self._path = str(path), Path(os.path.realpath(path))
        self._option, self._is_page = flag(option), is_page
        self._fix = f"Choose another {self._option}."
        self._check()

    def _check(self) -> None:
        path, name = self._path, self.name
        if not path.parent.is_dir():
            raise BadInput(f"{name} cannot be written: its folder does not exist.", self._fix)
        if os.path.lexists(path) and not path.is_file():
            raise BadInput(f"{name} cannot be written: it is not a regular file.", self._fix)
        if not os.access(path.parent, os.W_OK):
            raise BadInput(f"{name} cannot be written: its folder is read-only.", self._fix)
        if path.exists() and (size := path.stat().st_size):
            readable = size < _LARGEST and os.access(path, os.R_OK)
            is_ours = _is_our_page if self._is_page else _is_our_json
            if not (readable and is_ours(path.read_bytes())):
                raise BadInput(
                    f"{name} exists, and infer-cli did not write it, or it was edited since.",
                    f"Move or delete it. Or choose another {self._option}.",
                )

    def write(self, text: str, permissions: Permissions | None = None) -> None:
        """Write the file. Give the input's `permissions` if it quotes rows."""
        content = text.encode(errors="replace")
        try:
            self._check()
            with scratch_folder(self._path.parent) as scratch:
                draft = scratch / "draft"
                draft.write_bytes(_stamped(content) if self._is_page else content)
                (permissions or Permissions.of(draft)).give(draft, self._path)
                draft.replace(self._path)
        except OSError as error:
            raise InferError(f"{self.name} was not written: {error.strerror}.", self._fix) from None
