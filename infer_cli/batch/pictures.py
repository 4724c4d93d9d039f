"""Turn images into what a request carries: upright, of a bounded size, and in JPEG or PNG."""

import base64
import io
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infer_cli import extras
from infer_cli.batch.record import Picture, Unreadable

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS, SENT_PIXELS = 64_000_000, 2_000_000
MAX_PICTURES, MAX_FILE_BYTES = 20, 256 << 20
MAX_SENT_BYTES = 15 << 20  # the proxy takes 16 MiB
_KEPT_BYTES = 1 << 19
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_ORIENTATION = 0x0112


def _carried(kind: str, data: bytes, image: "Image") -> Picture:
    url = f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"
    return Picture(url, image.width * image.height)


def check_count(count: int) -> None:
    if count > MAX_PICTURES:
        raise Unreadable(f"it has {count:,} images or pages to show; the limit is {MAX_PICTURES}")


def check_together(pictures: Sequence[Picture]) -> None:
    check_count(len(pictures))
    if sum(len(picture.url) for picture in pictures) > MAX_SENT_BYTES:
        raise Unreadable(f"its images are over the limit of {MAX_SENT_BYTES >> 20} MiB in all")


def encoded(image: "Image") -> Picture:
    """What is transparent becomes white."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which converting would clip to white
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if (scale := math.sqrt(SENT_PIXELS / (image.width * image.height))) < 1:
        image = image.resize((max(int(image.width * scale), 1), max(int(image.height * scale), 1)))
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(held := io.BytesIO(), "JPEG", quality=90)
    return _carried("JPEG", held.getvalue(), image)


def _page(image: "Image", number: int) -> "Image":
    image.seek(number)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(
            f"the image has {image.width:,} x {image.height:,} pixels; the limit is {MAX_PIXELS:,}"
        )
    image.load()
    return image


def of_image(data: bytes) -> list[Picture]:
    """One for each page of a TIFF file, and otherwise one."""
    extras.need("documents", "Reading images")
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        check_count(pages := getattr(image, "n_frames", 1) if image.format == "TIFF" else 1)
        kind, first = str(image.format), _page(image, 0)
        small = len(data) <= _KEPT_BYTES and first.width * first.height <= SENT_PIXELS
        plain = first.mode in ("RGB", "L") and not first.has_transparency_data
        if kind in _FORMATS[:2] and small and plain and first.getexif().get(_ORIENTATION, 1) == 1:
            return [_carried(kind, data, first)]
        return [encoded(_page(image, number)) for number in range(pages)]
    except Image.DecompressionBombError:
        raise Unreadable(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable(f"it is not an image in {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise Unreadable(f"the image is damaged: {error}") from None
