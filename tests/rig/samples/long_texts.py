"""Made-up texts of about so many characters, of the kinds that are hard to split."""

from tests.rig.reader import WORDS, paragraphs, sentence


def _kind(piece):
    def make(chance, characters):
        text = ""
        while len(text) < characters:
            text += piece(chance)
        return text

    return make


def _from(letters, least, most, end=""):
    return _kind(lambda c: "".join(c.choices(letters, k=c.randint(least, most))) + end)


KINDS = {
    "prose": _kind(lambda chance: paragraphs(chance, 1)[0] + "\n\n"),
    "one paragraph": _kind(lambda chance: sentence(chance) + " "),
    "no full stops": _kind(lambda chance: chance.choice(WORDS) + " "),
    "chinese": _from("合同的双方应当按照约定履行义务支付价款交货日期", 6, 22, "。"),
    "hindi": _from(["किताब ", "पानी ", "घर ", "नदी "], 2, 5, "है। "),
    "korean": _from(["계약 ", "당사자는 ", "지급한다 "], 2, 5, "끝. "),
    "thai": _from(["สัญญา", "น้ำ", "ผู้ซื้อ", "ราคา", "วันที่"], 5, 9),
    "emoji": _from(["👩‍👩‍👧", "🇯🇵", "😀", "👍🏽", "🚀", "❤️"], 5, 9),
    "table": _kind(
        lambda c: f"| {c.randrange(10**6)} | {c.choice(WORDS)} Inc. A | {c.random():.2f} |\n"
    ),
    "no spaces": _from("abcdefghijklmnopqrstuvwxyzABCDEFGH0123456789+/", 20, 20),
}
