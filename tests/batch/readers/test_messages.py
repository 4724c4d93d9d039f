"""What is read from a message. git's mailinfo is the second reader."""

import base64
import random
import subprocess
from email.header import Header
from email.message import EmailMessage
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.media.markup import html_text
from infer_cli.batch.protocol.request import failure_of
from infer_cli.batch.readers.message import COLUMNS, Mail, content_of
from infer_cli.batch.rows.record import Unreadable
from tests.rig.batches import prompts_of, rows_of
from tests.rig.parts import need_programs
from tests.rig.samples.images import image_of
from tests.rig.samples.inputs import CASES

PHRASES = {
    "utf-8": "Größe 配送 😀 £5 a=b",
    "iso-8859-1": "Zoë a payé le café £5",
    "iso-8859-2": "Zażółć gęślą jaźń",
    "windows-1252": "“Niccolò” è qui €9",
    "koi8-r": "Заказ не пришёл вовремя",
    "iso-2022-jp": "注文が 届きません でした",
    "euc-kr": "주문이 도착하지 않았습니다",
}


def read(raw):
    mail = Mail(raw if isinstance(raw, bytes) else raw.encode())
    return dict(zip(COLUMNS, mail.cells, strict=True)), mail.missing


def mailinfo(raw):
    """The subject, and the content of every part."""
    need_programs("git")
    words = ["git", "mailinfo", "-k", "-u", "body", "patch"]
    raw = raw.replace(b"\r\n", b"\n")  # git's own mailsplit does this first
    head = subprocess.run(words, input=raw, capture_output=True, check=True).stdout.decode()
    return head.partition("Subject: ")[2].strip(), Path("body").read_text()


@pytest.mark.parametrize("seed", range(40))
def test_mail_reads_as_git_reads_it(seed):
    chance, made = random.Random(seed), MIMEMultipart()

    def words():
        charset = chance.choice(list(PHRASES))
        return " ".join(chance.choices(PHRASES[charset].split(), k=chance.randint(1, 30))), charset

    made["Subject"], holder = Header(*words()), made
    for _ in range(chance.randint(1, 3)):
        if chance.random() < 0.4:
            holder.attach(holder := MIMEMultipart())
            holder.preamble = ""  # git overlooks a boundary that directly follows the headers
        text, charset = words()
        holder.attach(MIMEText(text, "plain", charset))
    made.attach(file := MIMEApplication(chance.randbytes(chance.randint(1, 300)).hex()))
    file.add_header("Content-Disposition", "attachment", filename=("utf-8", "", "reçu €.bin"))
    raw = made.as_bytes(policy=made.policy.clone(linesep=chance.choice(["\n", "\r\n"])))
    (cells, missing), (subject, parts) = read(raw), mailinfo(raw)
    (found,) = Mail(raw).attachments
    assert (cells["subject"], cells["attachments"], missing) == (subject, "reçu €.bin", [])
    assert "".join(cells["text"].split()) + content_of(found.part).decode() == "".join(
        parts.split()
    )


@given(st.integers(0, 620), st.binary(max_size=9))
def test_no_damage_to_a_message_is_a_crash(at, damage):
    whole = (CASES / "stub-part.eml").read_bytes()
    assert len(Mail(whole[:at] + damage + whole[at + 3 :]).cells) == len(COLUMNS)


MIXED = "Content-Type: multipart/mixed; boundary=b\n\n--b\n"
INNER = base64.encodebytes("Subject: Hi\n\nGröße".encode()).decode()


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ((CASES / "stub-part.eml").read_bytes(), "Order 48213 is late."),
        ("Content-Type: text/plain; charset=iso-8859-1\n\nZoë", "Zoë"),
        ("Content-Type: text/plain; charset=gb2312\n\n朱镕基".encode("gbk"), "朱镕基"),
        ("Content-Type: text/plain; charset=base64\n\nHi", "Hi"),
        (
            "Content-Type: text/plain; format=flowed; delsp=yes\n\nre \nfund\n> a  \n> b",
            "refund\n> a b",
        ),
        ("Content-Type: multipart/mixed; boundary=none\n\nHi", "Hi"),
        (f"{MIXED}\nHi\n--b\nContent-Type: application/pgp-signature\n\nxyz\n--b--", "Hi"),
        (f"{MIXED}Content-Type: message/delivery-status\n\nStatus: 5.1.1\n--b--", "Status: 5.1.1"),
        (
            f"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n{INNER}",
            "Subject: Hi\n\nGröße",
        ),
    ],
)
def test_the_text_is_what_a_mail_program_shows(raw, text):
    cells, missing = read(raw)
    assert (cells["text"], missing) == (text, [])


@pytest.mark.parametrize(
    ("raw", "reason", "column"),
    [
        (f"{MIXED}\nThe order is", "cut short", "text"),
        (b"Content-Type: text/plain; charset=utf-8\n\nZo\xeb", "not valid utf-8", "text"),
        ("Content-Transfer-Encoding: base64\n\nSGVsb", "base64 is damaged", "text"),
        ("Content-Transfer-Encoding: x-gzip\n\nabc", "unknown transfer encoding", "text"),
        ("Content-Type: application/pkcs7-mime\n\nabc", "encrypted", None),
        ("Subject: =?utf-8?q?Zo=EB?=\n\nHi", "its Subject is not in the encoding", "subject"),
        (MIXED.replace("--b", "--c") + "Content-Type: image/png\n\nabc", "told apart", "text"),
    ],
)
def test_what_cannot_be_read_is_missing(raw, reason, column):
    (found,) = read(raw)[1]
    assert (reason in found.reason, found.column) == (True, column)


def test_a_bad_message_fails_only_the_rows_that_need_its_bad_part():
    envelope = b"From a@example.com Mon Mar  4 10:00:00 2024\nSubject: Hi\n"
    bad = b"Content-Type: text/plain; charset=utf-8\n\nZo\xeb\n\n"
    Path("in.mbox").write_bytes(envelope + bad + envelope + b"\nFine\n")
    for prompt in ("{{ subject }}", "{{ Text }}", "{{ row }}", "{{ row['te' ~ 'xt'] }}"):
        failed = [bool(failure_of(row.request.body)) for row in rows_of("in.mbox", prompt)]
        assert failed == ["subject" not in prompt, False]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><style>p{}</style><p>One <b>two</b></p><p>1 < 2</p>", "One two\n\n1 < 2"),
        ("<table><tr><td>Out<td>In<tr><td><td>5</table>", "Out  In\n     5"),
        ("<div style='display:none'>Preview</div><p hidden>No</p>Seen", "Seen"),
        ("<html><body>One<br></body></html>Footer", "One\nFooter"),
        ("<?xml version='1.0' encoding='koi8-r'?><meta charset=koi8-r>Zoë", "Zoë"),
        ("<font>a" * 400, "a" * 400),
        ("", ""),
        ("<dl><dt>Due<dd>5</dl><center>6</center>7<hr>8", "Due\n5\n6\n7\n8"),
        ("<table><tr><td>A<td>Out<td>In<tr><td colspan=2>B<td>5</table>", "A  Out  In\nB       5"),
        ("<table><tr><td rowspan=2>A<td>In<tr><td>5</table>", "A  In\n   5"),
        ("10<sup>2</sup> 1<sup>st</sup> <s>9<b>0</b></s> 80", "10^2 1st [Struck out: 90] 80"),
        ("<ol start=4><li>Four</ol>", " 4. Four"),
        ("<input type=radio checked>Yes<input value=7><input type=hidden value=8>", "[x] Yes 7"),
        ("<select><option>No<option selected>Yes</select>", "Yes"),
    ],
)
def test_html_reads_as_it_is_shown(html, text):
    assert html_text(html).text == text


def test_html_is_never_read_in_part():
    with pytest.raises(Unreadable, match="its HTML"):
        html_text("<div>a" * 5000)


def failure(source, prompt="{{ attachment_text }}", **more):
    (row,) = rows_of(str(source), prompt, **more)
    return failure_of(row.request.body)


def test_an_attachment_that_is_needed_is_read_or_fails_the_row():
    assert prompts_of(str(CASES / "utf16-attachment.eml"), "{{ attachment_text }}") == [
        "a.txt:\nGröße"
    ]
    photo = CASES / "unnamed-photo.eml"
    assert "--image attachments" in failure(photo)
    (row,) = rows_of(str(photo), image="attachments")
    assert [part["type"] for part in row.request.body["messages"][0]["content"]][1:] == [
        "image_url"
    ]
    (message := EmailMessage()).set_content("Hello")
    message.add_attachment(b"PK\3\4", "application", "octet-stream", filename="a.docx")
    Path("in.eml").write_bytes(bytes(message))
    assert "in a.docx" in failure("in.eml")
    assert "in a.docx" in failure("in.eml", "{{ text }}", image="attachments")
    assert failure("in.eml", "{{ row }}") is None


def test_a_file_that_is_shown_in_the_text_is_an_attachment_too_and_is_sent_once():
    (inner := EmailMessage()).set_content("Forwarded")
    (message := EmailMessage()).set_content("Hello")
    message.add_attachment("Noted", filename="a.txt", disposition="inline")
    message.add_attachment(inner, filename="b.eml")
    Path("in.eml").write_bytes(bytes(message))
    assert prompts_of("in.eml", "{{ attachment_text }}") == ["a.txt:\nNoted\n\nb.eml:\nForwarded"]
    both = prompts_of("in.eml", "{{ text }} {{ attachment_text }}")
    assert both[0].split() == ["Hello", "Noted", "Forwarded"]


def test_a_workbook_that_is_labelled_as_text_is_not_sent_as_text():
    (message := EmailMessage()).set_content("Hello")
    message.add_attachment(b"PK\3\4\x14\0", "text", "csv", filename="a.csv")
    Path("in.eml").write_bytes(bytes(message))
    assert "in a.csv" in failure("in.eml")


@pytest.mark.parametrize(
    ("size", "width", "is_logo"),
    [((180, 60), "", True), ((1200, 900), "width=120", True), ((1200, 900), "", False)],
)
def test_a_logo_is_ordinary_and_a_screenshot_is_not(size, width, is_logo):
    (message := EmailMessage()).set_content(f"Hello <img src='cid:a' {width}>", subtype="html")
    message.add_related(image_of(size), "image", "png", cid="<a>")
    Path("in.eml").write_bytes(bytes(message))
    assert (failure("in.eml", "{{ text }} {{ attachment_text }}") is None) == is_logo
