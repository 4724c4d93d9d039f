# ruff: noqa: RUF001 - the texts are in other alphabets on purpose
from pathlib import Path

import pytest

from tests.rig.batches import Notes, prompts_of, refusal

RUSSIAN = "Где мой заказ? Я жду уже неделю."
LEGACY = [
    ("cp1251", RUSSIAN),
    ("cp1250", "Gdzie jest moja przesyłka? Czekam już tydzień."),
    ("cp1252", "The café is shut."),
    ("cp1252", "I was charged £5 twice"),
    ("cp1252", "It’s not working"),
    ("cp1252", "Refund €20 please"),
    ("cp1252", "Meine Karte wurde gesperrt, können Sie helfen?"),
    ("cp1252", "¿Dónde está mi tarjeta?"),
    ("cp1252", "Perché la carta è bloccata?"),
    ("cp1252", "Niccolò è qui"),
    ("cp1252", "José Peña"),
    ("cp1252", "½ price"),
    ("cp1257", "Kur yra mano užsakymas? Laukiu jau savaitę, ačiū."),
    ("cp874", "คำสั่งซื้อของฉันอยู่ที่ไหน"),
    ("cp1253", "Πού είναι η παραγγελία μου; Περιμένω μια εβδομάδα."),
    ("cp1254", "Siparişim nerede? Bir haftadır bekliyorum."),
    ("cp1255", "איפה ההזמנה שלי? אני מחכה כבר שבוע."),
    ("cp1256", "أين طلبي؟ أنتظر منذ أسبوع"),
    ("cp932", "注文はどこですか。一週間待っています。"),
    ("euc_jp", "注文はどこですか。一週間待っています。"),
    ("koi8-r", RUSSIAN),
    ("iso8859-2", "Gdzie jest moja przesyłka? Śledzę ją już tydzień."),
    ("cp949", "제 주문은 어디에 있나요?"),
    ("gbk", "我的订单在哪里？我已经等了一个星期。"),
    ("big5", "我的訂單在哪裡？我已經等了一個星期。"),
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


def save(encoding, *texts):
    Path("in.csv").write_bytes("".join(f"{t}\r\n" for t in ("text", *texts)).encode(encoding))


@pytest.mark.parametrize(("encoding", "text"), LEGACY, ids=[name for name, _ in LEGACY])
def test_a_short_file_in_a_windows_code_page_is_read_rightly_with_a_notice(encoding, text):
    save(encoding, *(texts := ["My card is lost.", text, "How do I top up?"]))
    assert prompts_of("in.csv", notes=(notes := Notes())) == texts
    assert "is not UTF-8" in notes.said


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["a", "é", RUSSIAN, "<meta charset=koi8-r> é", "+AGE- \x1b$B"])
def test_unicode_is_read_rightly_with_no_notice(encoding, text):
    save(encoding, "My card is lost.", text)
    assert (prompts_of("in.csv", notes=(notes := Notes()))[1], notes.said) == (text, "")


@pytest.mark.parametrize(("encoding", "text"), [("utf-8", "é"), *LEGACY])
def test_the_first_accent_may_come_late(encoding, text):
    save(encoding, *["How do I top up my card?"] * 300, "How do I pay? " * 2000, f'"{text}"')
    assert prompts_of("in.csv")[-1] == text


@pytest.mark.parametrize("text", ["Niccolò è qui", "café"])
def test_excels_shortest_csv_needs_no_flag(text):
    Path("in.csv").write_bytes(f"id,text\n1,{text}".encode("cp1252"))
    assert prompts_of("in.csv") == [text]


@pytest.mark.parametrize("rows", [1, 2000])
def test_a_stray_byte_in_a_utf8_file_is_refused_with_its_line(rows):
    Path("in.csv").write_bytes(("text\n" + "Zoë paid 25 €\n" * rows).encode() + b"it\x92s late\n")
    said = refusal("in.csv")
    assert f"line {rows + 2} is not in that encoding" in said
    assert "--encoding" in said


@pytest.mark.parametrize("shift", range(3))
def test_a_sample_may_end_inside_a_character(shift):
    save("utf-8", text := "a" * shift + "注文" * 5000)
    assert prompts_of("in.csv") == [text]


@pytest.mark.parametrize("shift", range(3))
def test_a_sample_of_repeated_cells_may_end_inside_a_character(shift):
    save("utf-8", f'"{(text := "a" * shift + "注文注文注文注文," * 2000)}"')
    assert prompts_of("in.csv") == [text]


@pytest.mark.parametrize("text", ["Niccolò è qui", "José Peña", "½ price", "25 °C"])
def test_a_cell_that_every_row_repeats_is_read_as_it_is_alone(text):
    save("cp1252", *[text] * 200)
    assert set(prompts_of("in.csv")) == {text}


def test_the_option_overrides_the_guess():
    save("cp866", RUSSIAN)
    assert prompts_of("in.csv", encoding="cp866") == [RUSSIAN]
    assert "line 2 is not in that encoding" in refusal("in.csv", encoding="utf-8")
    assert "'rot13' is not an encoding" in refusal("in.csv", encoding="rot13")
