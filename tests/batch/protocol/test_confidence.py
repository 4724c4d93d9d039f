"""A label's confidence from a server's probabilities. tests/engines has the real engines'."""

import math
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.batch.protocol.labels import TOLERANCE, confidence


def step(token, listed=20, **shares):
    likeliest = sorted(shares, key=shares.get, reverse=True)[:listed]
    rivals = [{"token": name, "logprob": math.log(shares[name])} for name in likeliest]
    return {"token": token, "logprob": math.log(shares[token]), "top_logprobs": rivals}


def before_the_constraint(steps, label, *others):
    return confidence(steps, label, [label, *others], lambda _: False)


def test_it_is_taken_among_the_labels_alone():
    steps = [step("card", The=0.6, card=0.3, cash=0.1), step("_lost", _lost=0.4, _new=0.1, s=0.5)]
    assert before_the_constraint(steps, "card_lost", "card_new", "cash") == 0.6


def test_stopping_counts_only_where_a_longer_label_could_follow():
    steps = [step("card", card=0.5, cash=0.5), step("<|end|>", **{"<|end|>": 0.2, "s": 0.8})]
    assert before_the_constraint(steps, "card", "cash") == 0.5
    assert before_the_constraint(steps, "card", "cash", "cards") == 0.1
    assert before_the_constraint(steps[:1], "card", "cash", "cards") is None


def test_reasoning_and_quotes_do_not_count():
    tokens = ("Not", " no", "</think>", '"', "no", '"', "<|endoftext|>")
    steps = [step(token, **{token: 0.5}) for token in tokens]
    assert confidence(steps, "no", ["no", "yes"], lambda _: True) == 0.5


def test_it_is_empty_where_the_server_left_out_part_of_a_character():
    last_byte = step("退", 1, 退=0.999) | {"top_logprobs": [{"token": "", "logprob": -0.001}]}
    assert before_the_constraint([last_byte], "退", "配") is None


@given(st.lists(st.floats(1e-6, 1), min_size=6, max_size=6), st.integers(0, 6))
def test_it_is_right_or_empty_however_few_tokens_are_listed(weights, listed):
    shares = {name: w / sum(weights) for name, w in zip("abcxyz", weights, strict=True)}
    truth = shares["a"] / (shares["a"] + shares["b"] + shares["c"])
    found = before_the_constraint([step("a", listed, **shares)], "a", "b", "c")
    assert abs(found - truth) <= TOLERANCE + 1e-4 if found is not None else listed < 6


@pytest.mark.parametrize("label", ["退款", "退", "配送", "ok", "okay"])
def test_asking_again_finds_it_however_rare_the_labels_tokens_are(label):
    """The model writes bytes. Each is less likely than 600 tokens that no label has."""
    random = Random(label)
    labels = [text.encode() for text in ("退款", "退", "配送", "ok", "okay")]
    weights = {bytes([n]): random.uniform(1e-6, 1e-4) for n in range(256)} | {b"": 1e-5}
    weights |= {f" word{n}".encode(): 1e-3 for n in range(600)}
    ranked = sorted(weights, key=weights.get, reverse=True)
    listing = [{"id": 0, "bytes": list(x), "logprob": math.log(weights[x])} for x in ranked]
    truth, goal = 1, label.encode()
    for at in range(len(goal) + 1):
        allowed = {other[at : at + 1] for other in labels if other.startswith(goal[:at])}
        truth *= weights[goal[at : at + 1]] / sum(weights[token] for token in allowed)
    steps = [{"id": 0, "token": token, "logprob": -9} for token in (*label, "")]
    texts = [text.decode() for text in labels]
    found = confidence(steps, label, texts, lambda _: False, lambda _, count: listing[:count])
    assert abs(found - truth) <= TOLERANCE


@pytest.mark.parametrize(("engine", "is_said"), [("ollama", True), ("vllm", False)])
def test_a_dry_run_says_where_it_can_be_empty(cli, engine, is_said):
    Path("in.csv").write_text("text\nHi\n")
    job = ("in.csv", "-o", "out.csv", "--prompt", "{{ text }}", "--labels", "yes,no")
    said = cli("batch", *job, "--model", "qwen3-8b", "--engine", engine, "--dry-run").err
    assert ("`confidence` will be empty" in said) == is_said
