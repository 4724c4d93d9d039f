"""Fetch the images that a cell holds or names."""

import base64
import contextlib
from collections.abc import Mapping
from pathlib import Path, PurePath

from infer_cli.batch.media import pdf, pictures
from infer_cli.batch.media.process import LimitedProcess
from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import Picture, Unreadable
from infer_cli.batch.rows.template_values import is_empty
from infer_cli.batch.storage import Store, is_remote


def contents(path: Path) -> bytes:
    if path.stat().st_size > pictures.MAX_FILE_BYTES:
        raise Unreadable(f"the file is over the limit of {pictures.MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def _pictures(data: bytes, worker: LimitedProcess) -> list[Picture]:
    if not data.startswith(pdf.MARK):
        return worker.run(pictures.of_image, data)
    if (found := worker.run(pdf.read, data, "all")).missing:
        raise Unreadable(found.missing)
    return found.pictures


class ImageColumn:
    """The loader of images. A relative path starts at `beside`, or else at the current folder."""

    def __init__(self, beside: str, store: Store | None, scratch: Path) -> None:
        self._beside, self._store, self._copy = beside, store, scratch / "image"

    def _named(self, name: str) -> bytes:
        if name.startswith("data:"):
            try:
                return base64.b64decode(name.partition(",")[2])
            except ValueError:
                raise Unreadable("its data: address is not in base64") from None
        if name.lower().startswith(("http://", "https://")):
            raise Unreadable("web addresses are not fetched; download the image and give its path")
        url = name if is_remote(name) else f"{self._beside}/{name}"
        if self._store and is_remote(url) and self._store.look(url):
            self._store.fetch(url, self._copy)
            return contents(self._copy)
        try:
            places = (Path(self._beside, name), Path(name).expanduser())
            if found := next(filter(Path.is_file, places), None):
                return contents(found)
        except (OSError, RuntimeError) as error:
            raise Unreadable(f"{name[:200]} cannot be read: {str(error)[:100]}") from None
        raise Unreadable(f"there is no file {name[:200]}")

    def pictures_in(self, value: object, worker: LimitedProcess) -> list[Picture]:
        """Load the images that a cell holds or names. An empty cell has none."""
        if isinstance(value, str) and value.lstrip().startswith("["):  # a list in a table's cell
            with contextlib.suppress(ValueError):
                value = json_values.loads(value)
        # As Hugging Face's data sets store an image.
        if isinstance(value, Mapping) and value.keys() & {"bytes", "path"}:
            return self.pictures_in(value.get("bytes") or value.get("path"), worker)
        if isinstance(value, list | tuple):
            pictures.check_count(len(value))
            return [picture for item in value for picture in self.pictures_in(item, worker)]
        if isinstance(value, bytes | bytearray):
            return _pictures(bytes(value), worker)
        if is_empty(value):
            return []
        if isinstance(value, str | PurePath):
            return _pictures(self._named(str(value).strip()), worker)
        raise Unreadable("it has no image")
