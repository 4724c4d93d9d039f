import pytest

from infer_cli.catalog.hosts import CHIPS, instance_types
from infer_cli.catalog.models import models
from infer_cli.planning import doubt, speed
from scripts import calibrate
from tests.rig.command import ROOT

JOB = ("--requests", 2_000_000, "--input-tokens", 800, "--output-tokens", 150)


def on(host, model, engine, quant):
    instance = instance_types()[host]
    weights = models()[model].engines[engine][quant]
    return speed.Setup(instance, engine, quant, weights, instance.gpus, weights.size_bytes / 2**30)


def test_the_constants_are_those_of_the_fit():
    best = calibrate.fitted(calibrate.RUNS)
    assert best.efficiency == pytest.approx(speed.CALIBRATED, rel=0.01)
    for name, chip in CHIPS.items():
        assert best.chips[name].gains == chip.gains
        assert best.chips[name]._replace(gains=0) == pytest.approx(chip._replace(gains=0), rel=0.01)


@pytest.mark.slow
def test_the_ranges_and_the_manual_hold_the_errors():
    found = calibrate.all_errors()
    ranges = {kind: calibrate.shown(shares) for kind, shares in calibrate.by_kind(found).items()}
    assert ranges == doubt.RANGES
    assert calibrate.table(found) in (ROOT / "docs/tuning.md").read_text()


def test_a_figure_that_is_left_out_has_no_say_in_its_prediction():
    runs = [run for run in calibrate.RUNS if run.setup.instance.chip == "genoa"]
    changed = [run._replace(value=run.value * 2) if run.model == "phi-4" else run for run in runs]

    def predicted(runs, model):
        return [run.value * share for run, share in calibrate.held_out(runs) if run.model == model]

    assert predicted(changed, "phi-4") == pytest.approx(predicted(runs, "phi-4"))
    assert predicted(changed, "llama-7b") != pytest.approx(predicted(runs, "llama-7b"))


def test_runs_that_no_fit_saw_are_within_half_as_much_again():
    shares = [calibrate.ratio(run, calibrate.Constants()) for run in calibrate.UNSEEN]
    assert not set(calibrate.UNSEEN) & set(calibrate.RUNS)
    assert 1 / 1.5 < min(shares) < max(shares) < 1.5


def test_no_estimate_passes_a_faster_engines_published_speed():
    shares = [calibrate.ratio(run, calibrate.Constants()) for run in calibrate.CEILINGS]
    assert len(shares) == 10
    assert max(shares) < 1


def test_fp4_on_the_rtx_pro_6000_has_its_kernels_rate():
    setup = on("g7e.2xlarge", "llama-3.3-70b", "vllm", "NVFP4")
    tera_ops = 2 * setup.weights.parameters / speed.machine(setup).multiplying / 1e12
    assert 1160 < tera_ops < 1390


@pytest.mark.parametrize(
    ("host", "peak"), [("m8g.24xlarge", 537.6), ("m7a.24xlarge", 460.8), ("m8a.24xlarge", 614)]
)
def test_no_socket_reads_faster_than_its_memory(host, peak):
    machine = speed.machine(on(host, "llama-3.3-70b", "llama.cpp", "Q4_0"))
    assert peak / 2 < machine.bytes_per_second / 1e9 < peak


@pytest.mark.parametrize(
    ("model", "host", "quant", "kind"),
    [
        ("llama-3.1-8b", "g6e.xlarge", "FP8", "GPU under load"),
        ("gpt-oss-20b", "g6e.xlarge", "MXFP4", "GPU, mixture of experts"),
        ("smollm2-135m", "g6e.xlarge", "BF16", "GPU, under 1B"),
        ("llama-3.3-70b", "g7e.2xlarge", "NVFP4", None),
        ("llama-3.1-8b", "c8g.4xlarge", "Q8_0", None),
    ],
)
def test_a_plan_shows_the_range_of_runs_like_it(cli, model, host, quant, kind):
    words = ("--model", model, "--instance-type", host, "--quant", quant, *JOB)
    option = cli("plan", "--offline", "--json", *words).json["options"][0]
    name = "output_tokens_per_second_at_full_load"
    shares = [option["figures"][name][end] / option[name] for end in ("low", "high")]
    assert shares == pytest.approx(doubt.RANGES[kind] if kind else doubt.UNMEASURED, rel=0.02)
