"""Turn images into what a request carries: upright, of a bounded size, and in JPEG or PNG."""

import base64
import io
import math
import re
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infer_cli.batch.rows.record import Picture, Unreadable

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
        raise Unreadable(
            f"it has {count:,} images, pages or frames to show; the limit is {MAX_PICTURES}"
        )


def check_together(pictures: Sequence[Picture]) -> None:
    check_count(len(pictures))
    if sum(len(picture.url) for picture in pictures) > MAX_SENT_BYTES:
        raise Unreadable(f"its images are over the limit of {MAX_SENT_BYTES >> 20} MiB in all")


def _in_eight_bits(image: "Image") -> "Image":
    """Scale a deep image by its values. Cameras put 10, 12 or 14 bits in a file of 16."""
    import numpy as np
    from PIL import Image

    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    white = 1 if image.mode == "F" and high <= 1 else 2 ** int(max(high, 1)).bit_length() - 1
    if low < 0:
        white = max(high, 0)
    return Image.fromarray(((values - low) * (255 / (white - low)) + 0.5).astype(np.uint8))


def _backdrop(image: "Image") -> str:
    """Choose a background: white, unless the edges of the image would vanish against it."""
    from PIL import ImageChops, ImageFilter

    alpha = image.getchannel("A")
    half = max(level for level, count in enumerate(alpha.histogram()) if count) // 2
    solid = alpha.point(lambda value: 255 * (value > half))
    border = ImageChops.subtract(solid, solid.filter(ImageFilter.MinFilter(3)))
    shades = image.convert("L").histogram(border if border.getbbox() else solid)
    if sum(shades[225:]) <= sum(shades) / 20:
        return "white"
    return "gray" if sum(shades[:90]) > sum(shades) / 20 else "black"


def encoded(image: "Image") -> Picture:
    from PIL import Image, ImageOps

    if image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    deep = image.mode.startswith(("I", "F"))
    mode = "F" if deep else "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if (scale := math.sqrt(SENT_PIXELS / (image.width * image.height))) < 1:
        size = max(int(image.width * scale), 1), max(int(image.height * scale), 1)
        # The usual filter overshoots at edges, which would change the scale of deep values.
        image = image.resize(size, Image.Resampling.BOX if deep else None)
    if deep:
        image = _in_eight_bits(image).convert("RGB")
    if image.mode == "RGBA":
        backdrop = Image.new("RGBA", image.size, _backdrop(image))
        image = Image.alpha_composite(backdrop, image).convert("RGB")
    image.save(held := io.BytesIO(), "JPEG", quality=90)
    return _carried("JPEG", held.getvalue(), image)


def _brightened(image: "Image") -> "Image":
    """Brighten a 12-bit picture in a 16-bit file, of which Pillow keeps only the top 8 bits."""
    brightest = max(level % 256 for level, n in enumerate(image.convert("RGB").histogram()) if n)
    if brightest >= 64:
        return image
    if brightest < 3:
        raise Unreadable("the image has 16 bits for a colour and shows as black; save it with 8")
    scale = 255 / (2 ** brightest.bit_length() - 1)
    levels = [min(round(level * scale), 255) for level in range(256)]
    return image.convert("RGB").point(levels * 3)


def _page(image: "Image", number: int) -> "Image":
    image.seek(number)
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(
            f"the image has {image.width:,} x {image.height:,} pixels; the limit is {MAX_PIXELS:,}"
        )
    deep = re.search(r"'(RGB[AX]?|LA);16", str(getattr(image, "tile", "")))
    image.load()
    is_opaque = deep and (image.mode == "RGB" or not any(image.getchannel("A").histogram()[:255]))
    return _brightened(image) if is_opaque else image


def of_image(data: bytes) -> list[Picture]:
    """Make a picture of each TIFF page or animation frame. It runs in a `LimitedProcess`."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        # A phone's MPO file is one photograph, with previews or depth maps after it.
        check_count(pages := getattr(image, "n_frames", 1) if image.format != "MPO" else 1)
        kind, first = str(image.format), _page(image, 0)
        small = len(data) <= _KEPT_BYTES and first.width * first.height <= SENT_PIXELS
        plain = pages == 1 and first is image and image.mode in ("RGB", "L")
        plain &= not image.has_transparency_data
        if kind in _FORMATS[:2] and small and plain and first.getexif().get(_ORIENTATION, 1) == 1:
            return [_carried(kind, data, first)]
        return [encoded(first), *(encoded(_page(image, number)) for number in range(1, pages))]
    except Image.DecompressionBombError:
        raise Unreadable(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable(f"it is not an image in {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise Unreadable(f"the image is damaged: {error}") from None


def size_of(data: bytes) -> tuple[int, int]:
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=_FORMATS).size
