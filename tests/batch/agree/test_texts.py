import pytest

from infer_cli.batch.agree.texts import OwnText, prompt_of
from infer_cli.batch.protocol.request import chat_request
from infer_cli.batch.rows.record import Picture

RULES = "Say which team should take this ticket."


@pytest.mark.parametrize(
    ("template", "form"),
    [
        (
            RULES + " {{ a }} And the reply to it was: {{ b }}",
            RULES + " {0} And the reply to it was: {1}",
        ),
        ("{{ rules }} {{ a }} {{ b }}", RULES + " {0} {1}"),
        (None, "{0}\n" + RULES + "\n{1} Answer with one word only."),
    ],
)
def test_only_what_differs_is_left(template, form):
    prompts = [form.format(f"card{n}", f"{n}late") for n in range(30)]
    own = OwnText(template, None, prompts)
    assert [own(prompt) for prompt in prompts] == [f"card{n} {n}late" for n in range(30)]


def test_a_row_that_quotes_the_instruction_keeps_its_quote():
    own = OwnText(RULES + " {{ text }}", None, [])
    assert own(f"{RULES} You wrote: {RULES}") == f"You wrote: {RULES}"


def test_a_request_with_an_image_has_no_text_to_stand_for_it():
    assert prompt_of(chat_request(None, "What is this?", [Picture("data:,", 1)])) == ""
    assert prompt_of(chat_request(None, "What is this?")) == "What is this?"
