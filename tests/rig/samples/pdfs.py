"""Write small PDFs by hand, so that a test says exactly what is on a page."""

import zlib

FONTS = {"F": "Helvetica", "T": "Times-Roman", "C": "Courier", "B": "Helvetica-Bold"}


class Pdf:
    def __init__(self):
        self.objects, self.pages = [b"", b""], []

    def add(self, text, stream=None):
        """Return a reference to the new object. With a stream, `text` has no << and >>."""
        if stream is None:
            self.objects.append(text.encode("latin-1"))
        else:
            packed = zlib.compress(stream.encode("latin-1") if isinstance(stream, str) else stream)
            head = f"<< {text} /Filter /FlateDecode /Length {len(packed)} >>\nstream\n"
            self.objects.append(head.encode() + packed + b"\nendstream")
        return f"{len(self.objects)} 0 R"

    def page(self, drawn="", image=None, at="612 0 0 792 0 0", more="", fonts="", size="612 792"):
        """`image` is drawn first, with the matrix `at`."""
        for key, name in FONTS.items():
            fonts += f"/{key} << /Type /Font /Subtype /Type1 /BaseFont /{name} >>"
        resources = f"/Font << {fonts} >>"
        if image:
            about = f"/Subtype /Image /Width {image.width} /Height {image.height}"
            about += " /ColorSpace /DeviceRGB /BitsPerComponent 8"
            resources += f"/XObject << /I {self.add(about, image.convert('RGB').tobytes())} >>"
            drawn = f"q {at} cm /I Do Q {drawn}"
        about = f"/Type /Page /Parent 2 0 R /MediaBox [0 0 {size}] /Resources << {resources} >>"
        self.pages.append(self.add(f"<< {about} /Contents {self.add('', drawn)} {more} >>"))
        return self

    def saved(self, catalog="", trailer=""):
        kids = f"/Kids [{' '.join(self.pages)}] /Count {len(self.pages)}"
        self.objects[0] = f"<< /Type /Catalog /Pages 2 0 R {catalog} >>".encode()
        self.objects[1] = f"<< /Type /Pages {kids} >>".encode()
        data, table = b"%PDF-1.7\n", f"xref\n0 {len(self.objects) + 1}\n0000000000 65535 f \n"
        for number, body in enumerate(self.objects, 1):
            table += f"{len(data):010} 00000 n \n"
            data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
        end = f"trailer\n<< /Root 1 0 R /Size {len(self.objects) + 1} {trailer} >>"
        return data + f"{table}{end}\nstartxref\n{len(data)}\n%%EOF\n".encode()


def text(words, x=72, y=600, size=12, font="F", state=""):
    return f"q BT /{font} {size} Tf {state} {x} {y} Td ({words}) Tj ET Q\n"


def shapes(count):
    """A small file that takes much memory to open."""
    return Pdf().page(text("Map").encode() + b"0 0 1 1 re f\n" * count).saved()
