"""Whole boots under real cloud-init, systemd, journald, mdadm and Docker."""

import pytest

from tests.rig.command import Running, infer
from tests.rig.host import source
from tests.rig.host.hosts import Hosts
from tests.rig.host.sandbox import METADATA_PORT
from tests.rig.hub import Hub
from tests.rig.serving import until
from tests.vm import image
from tests.vm.guest import Guest

CPU = ("--model", "r1-distill-70b", "--parallel", 1, "--context", 512, "--engine-arg=--no-warmup")
GPU = ("--model", "smollm2-135m", "--host", "gpu")
PATIENCE = 1800


@pytest.fixture(scope="session")
def commit(parts, tmp_path_factory):
    Guest.image = folder = tmp_path_factory.mktemp("image")
    made = source.commit(folder / "source", "")
    image.pack(image.build(parts, folder), folder / "source")
    return made


@pytest.fixture
def hosts(commit, cloud, parts, monkeypatch):
    model = parts.model.read_bytes()
    with Hub({"m-Q4_0.gguf": model, "model.safetensors": model, "config.json": b"{}"}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("INFER_CLI_LLAMA_SOURCES", f"git file:///rig/source {commit}")
        monkeypatch.setenv("INFER_CLI_HOST_METADATA_URL", f"http://127.0.0.1:{METADATA_PORT}")
        monkeypatch.setattr(Hosts, "machine", Guest)
        cloud.capacity.left = 1
        yield (booted := Hosts(cloud, hub, parts, None))
        booted.close()


def up(*words, code=0):
    run = Running("up", *words, "--yes")
    run.process.wait(PATIENCE)
    return run.ends(code)


def on_host(command):
    return infer("ssh", "--", f"sudo -n sh -c '{command}'").out


def answers():
    return infer("chat", "-m", "Hi", "--max-tokens", 1, "--json").json["usage"]["completion_tokens"]


def test_graviton_outlasts_a_reboot_in_mid_boot_and_confines_its_engine(cloud, hosts):
    hosts.faults["build"] = "reboot"
    told = up(*CPU).err
    assert "failed" not in told
    assert on_host("ls -d /var/rebooted; systemctl --failed --no-legend") == "/var/rebooted\n"
    units = "infer-engine infer-proxy infer-watchdog infer-lifecycle"
    assert on_host(f"systemctl is-active {units}").split() == ["active"] * 4
    assert on_host("ps -o user= -C llama-server") == "infer\n"
    assert answers()

    # A trial that cannot start says why, in the engine's own words, and the old settings return.
    retuned = on_host("python3 /opt/infer/infer_cli/runtime/agent/retune.py start --no-such-flag")
    assert "--no-such-flag" in retuned
    assert '"went_back": true' in retuned
    infer("down")
    assert cloud.everything() == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("error", "it does not compile"),
        ("memory", "ran out of memory, and the kernel killed tail"),
        ("killed", "own process was killed"),
    ],
)
def test_a_failed_stage_gives_its_cause_and_powers_off(cloud, hosts, fault, words):
    hosts.faults |= {"build": fault, "powers_off": True}
    told = up(*CPU, code=1).err
    assert "The boot failed in stage build" in told
    assert words in told
    assert "reboot: Power down" in until(lambda: hosts.past_logs, 300)[0]
    assert cloud.everything() == []


@pytest.mark.parametrize(("disks", "device"), [(1, "/dev/nvme"), (2, "/dev/md")])
def test_a_gpu_host_formats_only_its_instance_store_and_keeps_it(cloud, hosts, disks, device):
    hosts.faults["local_disks"] = disks
    up(*GPU)
    _, guest = hosts.only()
    assert on_host("findmnt -no SOURCE /opt/dlami/nvme").startswith(device)
    assert on_host("findmnt -no SOURCE /var/lib/docker").startswith(device)
    assert on_host("docker ps --format {{.Names}}") == "vllm\n"
    assert answers()

    served = len(hosts.hub.served)
    on_host("systemd-run --on-active=1 systemctl reboot")
    until(lambda: infer("logs").out.count("say that it is ready): done") == 2, PATIENCE)
    assert (answers(), len(hosts.hub.served)) == (1, served)
    assert (guest.io / "ebs").stat().st_blocks == 0
    infer("down")
    assert cloud.everything() == []
