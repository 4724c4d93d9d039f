"""infer.toml, --config, and prompts in files."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli import BadInput, Session
from infer_cli.config import project
from infer_cli.config.commands import COMMAND_OPTIONS


def write(text, name="infer.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())


@pytest.fixture
def job(llm):
    """A job in a folder of its own, saved as Notepad would."""
    write("text\nhello\n", "job/in.csv")
    write("\ufeffSum up:\r\n{{ text }}\r\n", "job/prompt.txt")
    write("Be brief.\n", "job/system.txt")
    write(
        f'\ufeffmodel = "m"\r\n[batch]\r\nendpoint = "{llm.url}/v1"\r\ninput = "in.csv"\r\n'
        'output = "out.csv"\r\nprompt-file = "prompt.txt"\r\nsystem-file = "system.txt"\r\n'
        "max-tokens = 7\r\n",
        "job/infer.toml",
    )


def test_paths_start_at_the_file_and_a_prompt_file_equals_its_text(cli, llm, job):
    assert "infer.toml" not in cli("batch", "--config", "job/infer.toml").err
    (body,) = llm.bodies
    assert [message["content"] for message in body["messages"]] == ["Be brief.", "Sum up:\nhello"]
    assert body["max_tokens"] == 7
    with Path("job/out.csv").open(newline="") as written:
        assert next(csv.DictReader(written))["answer"] == "Sum up:\nhello"
    typed = ("--prompt", "Sum up:\n{{ text }}", "--system", "Be brief.")
    assert cli("batch", "--config", "job/infer.toml", *typed, "--json").json["reused"] == 1
    assert Session(config="job/infer.toml").batch().reused == 1


def test_a_file_that_was_found_is_announced_and_a_flag_beats_it(cli, llm, job, monkeypatch):
    monkeypatch.chdir("job")
    typed = ("--max-tokens", "9", "--prompt", "{{ text }}", "--endpoint", f"{llm.url}/v1")
    said = cli("batch", *typed).err.splitlines()[0]
    assert said.startswith("Read infer.toml, which sets ")
    assert set(said.split("sets ")[1][:-1].split(", ")) == {
        *("model", "input", "output", "system-file")
    }
    assert (llm.bodies[0]["max_tokens"], llm.prompts) == (9, ["hello"])
    assert "Missing argument" in cli("batch", "--config", "none", code=2).err


def test_a_table_beats_the_top_and_a_flag_sets_aside_what_contradicts_it(cli, llm):
    write('model = "r1-distill-8b"\nhost = "epyc"\nbudget = 20\nttl = "8h"\n[up]\nttl = "2h"\n')
    planned = cli("up", "--dry-run", "--json").json
    assert (planned["instance_type"][:3], planned["budget_usd"]) == ("m8a", 20)
    assert planned["stop_after_seconds"] == 7200
    assert (
        cli("up", "--dry-run", "--json", "--instance-type", "g6e.xlarge").json["engine"] == "vllm"
    )
    write("text\nhello\n", "in.csv")
    cli("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", "--endpoint", f"{llm.url}/v1")
    assert llm.bodies[0]["model"] == "r1-distill-8b"


def test_a_jobs_options_do_not_reach_flags_that_only_share_their_name():
    top = {"output": "out.csv", "ttl": "8h", "hosts": 4, "model": "m", "allow": ["192.0.2.1"]}
    values = project.parse(
        top | {"region": "eu-west-1", "offline": True}, Path("infer.toml")
    ).values
    for command in ("extend", "scale", "bench", "allow", "results", "down"):
        assert values[command] == {"region": "eu-west-1"}
    assert values["live-check"].keys() == {"region", "allow"}
    assert values["plan"]["live"] is False


@pytest.mark.parametrize(
    ("key", "value", "meant"),
    [
        ("model", "org/repo", "org/repo"),
        ("model", "weights/m.gguf", "job/weights/m.gguf"),
        ("output", "s3://bucket/out.csv", "s3://bucket/out.csv"),
        ("output", "/data/out.csv", "/data/out.csv"),
        ("schema", "reply.json", "job/reply.json"),
        ("schema", '{"type": "object"}', '{"type": "object"}'),
        ("schema", {"type": "object"}, {"type": "object"}),
    ],
)
def test_only_paths_are_moved(key, value, meant):
    assert project.parse({key: value}, Path("job/infer.toml")).values["batch"] == {key: meant}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('buget = "5"', "infer.toml: buget is not an option. Did you mean budget?"),
        (
            "[batch]\nmax_tokens = 5",
            "max_tokens in [batch] is not an option. Did you mean max-tokens?",
        ),
        ('[up]\nprompt = "x"', "[up] is not an option. It belongs in [batch] or [compare]."),
        ("[bacth]\nlimit = 1", "infer.toml: [bacth] is not a command. Did you mean batch?"),
        ('[batch]\nlimit = "5"', "infer.toml: limit in [batch] must be a whole number, not text."),
        ("ttl = 8", "infer.toml: ttl must be text, such as 24h, not 8."),
        ('spot = "yes"', "infer.toml: spot must be true or false"),
        ("tag = [1]", "infer.toml: tag must be text, or a list of such"),
        ('skip-check = ["quotas"]', "Did you mean quota?"),
        ('hf-token-secret = "hf_aaaaaaaaaaaaaaaaaaaaaaaa"', "never the token"),
        ("yes = true", "infer.toml: yes is not allowed"),
        ("[up]\nyes = true", "yes in [up] is not allowed"),
        ("all = true", "Move it to [plan] or [down]."),
        ("model = r1", "infer.toml is not valid TOML: Invalid value (at line 1"),
    ],
)
def test_a_wrong_file_names_the_key_and_the_nearest_right_one(cli, text, told):
    write(text)
    said = cli("down", "--local", code=2).err
    assert told in said
    assert "--config none" in said
    assert "hf_aaa" not in said


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("--config gone.toml", "gone.toml cannot be read"),
        ("--prompt-file gone.txt", "gone.txt cannot be read"),
        ("--prompt-file empty.txt", "empty.txt is empty"),
        ("--prompt-file empty.txt --prompt x", "not both"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(cli, words, told):
    write("\n", "empty.txt")
    line = f"batch in.csv -o out.csv --model smollm2-135m --local {words}"
    assert told in cli(*line.split(), code=2).err


KEYS = st.sampled_from(
    sorted({*COMMAND_OPTIONS, *(o.key for some in COMMAND_OPTIONS.values() for o in some), "x"})
)
VALUES = st.one_of(st.text(), st.integers(), st.floats(), st.booleans(), st.dates())


@given(st.dictionaries(KEYS, VALUES | st.lists(VALUES) | st.dictionaries(KEYS, VALUES), max_size=2))
def test_any_document_is_read_or_refused_by_name(document):
    try:
        values = project.parse(document, Path("job/infer.toml")).values
    except BadInput as error:
        assert error.message.startswith("job/infer.toml: ")
    else:
        assert not any("yes" in found for found in values.values())
