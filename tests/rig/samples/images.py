"""Small images and scanned PDFs."""

import base64
import io

from PIL import Image, ImageDraw

from tests.rig.samples.pdfs import Pdf, text


def pdf_of(*pages, trailer=""):
    """A page is its text, or None for a scan."""
    made, scan = Pdf(), Image.new("RGB", (400, 400), "white")
    ImageDraw.Draw(scan).text((50, 90), "Invoice 77\nTotal due: 418.20", "black", font_size=14)
    for words in pages:
        drawn, image = text(words, 9, 99) if words else "", scan if words is None else None
        made.page(drawn, image, "200 0 0 200 0 0", size="200 200")
    return made.saved(trailer=trailer)


def image_of(size=(40, 20), mode="RGB", colour="red", kind="PNG", **more):
    Image.new(mode, size, colour).save(held := io.BytesIO(), kind, **more)
    return held.getvalue()


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
