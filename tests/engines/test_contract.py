"""The contract that every engine keeps. A new one is tested here as soon as it is registered."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from infer_cli import BadInput, Options, make_plan, stacks
from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.engines import ENGINES
from infer_cli.engines.base import ModelFiles
from infer_cli.engines.tuning import GOALS, SLOTS, Started
from infer_cli.reporting import Reporter
from infer_cli.userdata import files
from infer_cli.userdata.files import ENGINE_PORT, engine_setup, host_files, units
from tests.rig.command import ROOT

MODEL = "r1-distill-8b"
each_engine = pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
each_host = pytest.mark.parametrize(
    ("engine", "host"),
    [pytest.param(e, host, id=f"{e.name}-{host}") for e in ENGINES.values() for host in e.presets],
)


def planned(engine, **more):
    return make_plan(Options(model=MODEL, engine=engine.name, **more))


@each_host
def test_a_host_runs_what_was_planned_behind_the_key_on_loopback(engine, host):
    plan = planned(engine, host=host, context=3072, parallel=3)
    setup = engine_setup(plan)
    assert (plan.name, plan.engine) == (engine.presets[host], engine)
    assert plan.name in stacks.__all__ and host in HOST_KINDS
    said = " ".join(unit.command for unit in setup.units.values())
    assert all(re.search(rf"\b{word}\b", said) for word in (MODEL, 3072, 3, ENGINE_PORT))
    assert "/etc/infer/key" in said
    published = re.findall(r" -p (\S+)", said)
    assert all(place.startswith("127.0.0.1:") for place in published)
    assert published or "--host 127.0.0.1" in said
    assert bool(engine.image) != bool(setup.install_stages)
    assert not engine.image or engine.image in setup.units["engine"].words
    assert bool(files.gpu_check(plan)) == (host == "gpu")


@each_host
def test_every_stage_of_its_boot_has_code_to_run(engine, host):
    plan = planned(engine, host=host)
    script = next(file.text for file in host_files(plan) if file.path.endswith("/boot.sh"))
    first, lanes, last = files.stages(plan)
    for stage in [*first, *(stage for lane in lanes for stage in lane), *last]:
        name, _, step = stage.partition(" ")
        if step:
            module, function = step.split(".")
            assert (
                f"\ndef {function}(" in (ROOT / f"infer_cli/runtime/agent/{module}.py").read_text()
            )
        else:
            assert f"\n  {name})\n" in script


@each_engine
def test_what_it_sets_itself_cannot_be_overridden(engine):
    unit = engine_setup(planned(engine, context=3072, parallel=3)).units["engine"]
    words = list(unit.words)
    ours = [w for w in words if re.fullmatch(r"\w+=(3072|3)", w)]
    ours += [words[at - 1] for at, word in enumerate(words) if word in (MODEL, "3072", "3")]
    assert len(ours) >= 2
    for word in ours:
        with pytest.raises(BadInput, match="cannot set"):
            planned(engine, engine_arg=(word,))


@each_engine
def test_its_memory_and_speed_move_the_right_way(engine):
    weights = planned(engine).weights
    gpus = int("gpu" in engine.presets)
    small, large = (engine.memory_gib(weights, cached, 2, gpus, ()) for cached in (1, 2))
    assert weights.size_bytes / 2**30 < small < large
    assert engine.cache_bytes(()) == (2, 2)
    assert engine.reuses_prefix(weights)
    assert not engine.runs_one_at_a_time(weights)
    assert engine.gpu_speed(1) == 1 <= engine.gpu_speed(4) <= 4
    assert 0 < engine.cpu_speed <= 1
    assert engine.seconds_to_load(30, 50) >= 50


@each_engine
def test_it_says_what_it_cannot_do(engine):
    assert engine.cannot_load(ModelFiles("Q8_0")) is None
    assert engine.cannot_load(ModelFiles("X", tensor_types=frozenset([999]), method="unheard-of"))
    settings = planned(engine).engine_settings
    assert not engine.is_embedding(settings.arguments)
    if engine.embeds:
        settings = make_plan(
            Options(model="qwen3-embedding-0.6b", engine=engine.name)
        ).engine_settings
    assert (
        engine.is_embedding([*settings.arguments, *engine.embedding_arguments(settings)])
        == engine.embeds
    )
    if not engine.runs_locally:
        with pytest.raises(BadInput, match="runs only on"):
            planned(engine, local=True)
    if not engine.tuning:
        with pytest.raises(BadInput, match="tuned= is for"):
            planned(engine, tuned="parallel=2")


class Machine:
    reporter, key_file = Reporter(), Path("/state/key")

    def model_file(self):
        return Path("/models/m.gguf")

    def free_ports(self, count):
        return list(range(4001, 4001 + count))

    def install(self, folder, spec, program):
        return Path("/bin/true")

    def compile(self, title, target, command):
        return Path("/bin/true")


@pytest.mark.parametrize(
    ("engine", "build"),
    [(e, build) for e in ENGINES.values() if e.runs_locally for build in e.builds or [None]],
    ids=lambda value: getattr(value, "name", value),
)
def test_this_machine_runs_what_was_planned(engine, build):
    options = Options(model=MODEL, engine=engine.name, local=True, build=build, context=3072)
    plan = make_plan(options, local_memory_gib=64)
    launch = engine.launch(plan.engine_settings, plan.build, Machine())
    # `down` knows the process by its key file.
    assert {str(Machine.key_file), str(launch.port), MODEL} <= set(launch.command)
    assert "0.0.0.0" not in shlex.join([*launch.command, *launch.environment.values()])
    if tuning := engine.tuning:
        started = Started(launch.engine_command, [], [], cores=8, nodes=2)
        assert tuning.in_force(started.command, 8)[SLOTS] == str(plan.serving.parallel)
        assert (tuning.model_file(started.command), tuning.added_to(started.command)) == (
            "/models/m.gguf",
            [],
        )
        for name in {name for goal in GOALS for name in tuning.worth_trying(goal, started)}:
            change = tuning.ways(name, started, lambda slots: True)[0][0]
            words = tuning.words(tuning.parse(tuning.spell(change)), 3072)
            assert (
                tuning.settings_of(Started([*started.command, *words], words, [], 8, 2)) == change
            )


def test_names_and_signatures_tell_the_engines_apart():
    owners = [owner for engine in ENGINES.values() for owner in engine.owners]
    assert len(owners) == len(set(owners))
    assert [engine.name for engine in ENGINES.values() if engine.is_reference] == ["llama.cpp"]


def test_no_other_code_decides_by_an_engines_name():
    """The catalog holds each engine's weights, and a preset is named after its engine."""
    allowed = ("infer_cli/engines/", "infer_cli/catalog/models.py", "stacks/presets.py")
    allowed += ("infer_cli/runtime/ollama/",)  # the part of that engine that runs on a host
    found = set()
    for folder in ("infer_cli", "cli", "stacks", "userdata"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                named = isinstance(node, ast.Constant) and node.value in ENGINES
                if isinstance(node, ast.ImportFrom):
                    paths = (f"{node.module}.{alias.name}" for alias in node.names)
                    named = any(re.search(r"engines\.(llamacpp|vllm|ollama)", p) for p in paths)
                found |= {path.relative_to(ROOT).as_posix()} if named else set()
    assert sorted(path for path in found if not path.startswith(allowed)) == []


def test_vllm_is_tuned_by_requests_at_once_and_tokens_in_a_step():
    tuning = ENGINES["vllm"].tuning
    plan = make_plan(
        Options(
            model="llama-3.1-8b",
            instance_type="g6e.12xlarge",
            tuned="parallel=64,batched-tokens=4096",
        )
    )
    assert (plan.serving.parallel, plan.tuned) == (256, ("--max-num-batched-tokens", "4096"))
    command = [*units(plan)["engine"].words[:-1], *plan.tuned]
    started = Started(command, list(plan.tuned), [], 1, 1)
    assert tuning.settings_of(started) == {"batched-tokens": "4096"}
    more, fewer = tuning.ways("parallel", started, lambda slots: slots <= 256)
    assert [step["parallel"] for step in (*more, *fewer)] == ["128", "256", "32", "16"]
