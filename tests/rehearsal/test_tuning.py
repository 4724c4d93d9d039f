"""`bench` and `tune` on a host, over real SSH."""

import json
from contextlib import closing

import pytest

from infer_cli.api import results_store
from infer_cli.api.deploy.lookup import Registry
from infer_cli.aws.connect.restarts import HostEngine
from infer_cli.deployment.base import DidNotStart
from infer_cli.planning.measured import Subject
from infer_cli.reporting import Reporter
from tests.rig.serving import until

pytestmark = pytest.mark.slow
SUBJECT = Subject("r1-distill-70b", "llama.cpp", "Q4_0", "c8g.16xlarge")
SMALL = ("--input-tokens", 40, "--output-tokens", 4, "--json")


def status(cli):
    return cli("status", "--json").json


def test_a_host_is_measured_and_tuned_and_its_replacement_keeps_the_settings(cli, cloud, hosts):
    results_store.save_tuning(SUBJECT, "parallel=2,ubatch-size=256", Reporter())
    asked = ("--model", SUBJECT.model, "--quant", SUBJECT.quant, "--context", 512)
    first = cli("up", *asked, "--engine", "llama.cpp", "--yes", "--json").json
    assert (first["parallel"], first["engine_command"][-2:]) == (2, ["--ubatch-size", "256"])

    runs = cli("bench", *SMALL).json["runs"]
    assert [run["num_concurrent_requests"] for run in runs] == [1, 2]
    assert {(run["purchase"], run["usd_per_hour"]) for run in runs} == {
        ("on-demand", first["usd_per_hour"])
    }
    assert {run.subject for run in results_store.measurements(Reporter())} == {SUBJECT}

    tuned = cli("tune", *SMALL, "--time-limit", "30s").json
    assert tuned["trials"][0]["tuned"] == "ubatch-size=256"
    assert tuned["failed"] == []

    deployment = Registry(Reporter()).pick(None)
    with closing(HostEngine(deployment.remote, Reporter())) as engine:
        before = engine.started()
        with pytest.raises(DidNotStart, match="--no-such-flag"):
            engine.restart(["--no-such-flag"])
        assert engine.started() == before
        engine.keep(engine.restart(["--parallel", "3", "--ctx-size", "1536"]))
    assert (status(cli)["parallel"], status(cli)["state"]) == (3, "ready")

    old, _ = hosts.only()
    hosts.terminate(old)
    until(lambda: set(hosts.sandboxes) - {old} and status(cli)["state"] == "ready", 300)
    assert hosts.only()[1].process_with("--alias").cmdline()[-2:] == ["--ctx-size", "1536"]

    cli("tune", "--reset")
    facts = cloud.aws.ssm.get_parameter(Name=f"/infer-cli/{first['name']}/facts")["Parameter"]
    assert json.loads(facts["Value"])["tuned"] == {SUBJECT.instance_type: ""}
    assert status(cli)["engine_command"] == first["engine_command"][:-2]
    assert results_store.tunings(Reporter()) == {}
    cli("down")
    assert cloud.everything() == []
