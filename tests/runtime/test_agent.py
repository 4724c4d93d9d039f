import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.http.probe import parse_features
from infer_cli.naming import AwsNames
from infer_cli.runtime.agent import retune, topology
from infer_cli.runtime.agent.host import Host
from infer_cli.runtime.ollama import adapter
from tests.rig.samples.machine import write_topology


def cores(first, count, smt=False):
    return [(cpu, cpu + 192) if smt else (cpu,) for cpu in range(first, first + count)]


ONE_NODE = [(0, 256, cores(0, 4))]
SMT = [(0, 256, cores(0, 4, smt=True))]
TWO_SOCKETS = [(0, 768, cores(0, 3)), (1, 768, cores(96, 3))]
FOUR_NODES = [(n // 2, 384, cores(n * 48, 1)) for n in range(4)]
NUMA = " --load-mode none --numa numactl"


@pytest.mark.parametrize(
    ("nodes", "gib", "reserve", "pin", "tuning"),
    [
        (ONE_NODE, 2, 0, "taskset -c 0,1,2,3", "--threads 4"),
        (ONE_NODE, 50, 1, "taskset -c 1,2,3", "--threads 3 --load-mode none"),
        (SMT, 2, 0, "taskset -c 0,1,2,3", "--threads 4"),
        (TWO_SOCKETS, 470, 0, "numactl --physcpubind=96,97,98 --membind=1", f"--threads 3{NUMA}"),
        (TWO_SOCKETS, 470, 3, "numactl --physcpubind=96,97,98 --membind=1", f"--threads 3{NUMA}"),
        (TWO_SOCKETS, 470, 4, "numactl --physcpubind=97,98 --membind=1", f"--threads 2{NUMA}"),
        (
            TWO_SOCKETS,
            1400,
            2,
            "numactl --physcpubind=1,2,97,98 --interleave=0,1",
            f"--threads 4{NUMA}",
        ),
        (FOUR_NODES, 470, 0, "numactl --physcpubind=96,144 --interleave=2,3", f"--threads 2{NUMA}"),
    ],
)
def test_placement(tmp_path, nodes, gib, reserve, pin, tuning):
    write_topology(tmp_path, nodes)
    placement = topology.place(topology.read_nodes(tmp_path), gib, reserve)
    variables = topology.variables(placement)
    assert (variables["PIN"], variables["TUNING"]) == (pin, tuning)
    assert placement.huge_pages == (gib > 2)
    assert ("--cpuset-mems" in variables["CPUSET"]) == (len(nodes) > 1)


@pytest.mark.parametrize(("gib", "reserve"), [(5, 0), (200, 0), (5, 2)])
def test_graviton5s_two_nodes_in_one_socket_both_serve(tmp_path, gib, reserve):
    """As on an m9g.16xlarge. Keeping to one node would leave half of the cores idle."""
    write_topology(tmp_path, [(0, 128, cores(0, 32)), (0, 128, cores(32, 32))])
    variables = topology.variables(topology.place(topology.read_nodes(tmp_path), gib, reserve))
    used = ",".join(str(cpu) for cpu in range(64) if cpu % 32 >= reserve / 2)
    assert variables["PIN"] == f"numactl --physcpubind={used} --interleave=0,1"
    assert variables["TUNING"] == f"--threads {64 - reserve}{NUMA}"


def test_reserving_every_core_is_refused(tmp_path):
    write_topology(tmp_path, SMT)
    with pytest.raises(StepError, match="leave none"):
        topology.place(topology.read_nodes(tmp_path), 2, 4)


def test_facts_hold_no_double_braces_which_parameter_store_refuses():
    sent, facts = [], {"engine_command": ["{{{ a }}}", "\\{{b}}"]}
    host = SimpleNamespace(names=AwsNames("p"), aws=lambda _, asked: sent.append(asked))
    Host.save_facts(host, facts)
    assert "{{" not in sent[0]["Value"]
    assert json.loads(sent[0]["Value"]) == facts


def test_only_vector_instructions_in_use_are_reported():
    line = "system_info: | CPU : NEON = 1 | SME = 0 | SVE = 1 | SVE_CNT = 16 | OPENMP = 1"
    assert parse_features(line) == ["NEON", "SVE"]


@pytest.mark.parametrize(
    "metrics",
    [
        "# HELP x\nllamacpp:requests_processing {}\nllamacpp:n_decode_total {}\n",
        'vllm:num_requests_running{{engine="0",model_name="m"}} {}.0\n'
        'vllm:num_requests_waiting{{engine="0"}} 0.0\n'
        'vllm:iteration_tokens_total_count{{engine="0"}} {}.0\n',
        "ollama:requests_processing {}\nollama:chunks_total {}\n",
    ],
)
def test_work_and_progress_are_read_from_each_engines_metrics(metrics):
    idle, stuck, moving = (
        probe.activity(metrics.format(*pair)) for pair in ((0, 5), (2, 5), (2, 6))
    )
    assert (idle[0], stuck[0]) == (False, True)
    assert idle[1] == stuck[1] != moving[1]


@given(st.text(max_size=3000), st.integers(-1, 9000), st.sampled_from([256, 2048, 8192]))
def test_a_prompt_and_its_reply_never_outgrow_ollamas_context(text, wanted, context):
    most_tokens = len(text.encode()) + 40
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": wanted}
    limit = adapter.reply_limit(body, context, lambda prompt: most_tokens)
    assert limit + most_tokens <= context
    if 0 < wanted <= context - most_tokens - adapter.MARGIN_TOKENS:
        assert limit == wanted


def test_a_short_prompt_is_not_sent_to_ollama_twice():
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    assert adapter.reply_limit(body, 8192, pytest.fail) > 7000


def test_a_failed_start_shows_the_cause_that_a_long_traceback_hides():
    cause = "ValueError: No available memory for the cache blocks."
    last = "RuntimeError: Engine core initialization failed. See root cause above."
    lines = ["Loading", f"(EngineCore pid=7) {cause}", cause, *["  File"] * 40, last]
    assert retune.with_earlier_errors(lines, 2) == ["  File", last, f"Earlier: {cause}"]
    assert retune.with_earlier_errors(lines[:2], 2) == lines[:2]
