"""The files that a plan puts on a host: its settings, its boot script, the proxy and the units."""

import json
import re
import shlex
from typing import NamedTuple

import jinja2

from infer_cli import naming
from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.engines.base import HostSetup, TargetHost
from infer_cli.engines.units import Unit, container
from infer_cli.planning.plan import Plan

ENGINE_PORT = 8080
NVME = "/opt/dlami/nvme"
ADAPTER = "/opt/infer/adapter"
WEBUI_IMAGE = "ghcr.io/open-webui/open-webui:v0.12.4"
_BOOT = "/opt/infer/boot.sh"
# By default, systemd answers an out-of-memory kill by stopping the stage that would report it.
_BOOT_SETTINGS = ("OOMPolicy=continue", f"ExecStopPost={_BOOT} ended")
_WEBUI = {
    "HOST": "127.0.0.1",
    "PORT": str(naming.WEBUI_PORT),
    "OPENAI_API_BASE_URL": naming.TUNNEL_URL,
    "ENABLE_OLLAMA_API": "false",
    "ENABLE_SIGNUP": "false",
    "OFFLINE_MODE": "true",
    # Each is another whole reply after every message, which takes minutes on a CPU.
    "ENABLE_FOLLOW_UP_GENERATION": "false",
    "ENABLE_TAGS_GENERATION": "false",
    "ENABLE_TITLE_GENERATION": "false",
}
STALL_SECONDS_PER_GB = 2  # one step of a very large model can take longer

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("infer_cli.userdata"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["words"] = shlex.join


def models_folder(plan: Plan) -> str:
    return f"{NVME}/infer" if plan.aws.gpus else "/var/lib/infer/models"


def engine_setup(plan: Plan) -> HostSetup:
    hosting = plan.aws
    kind, folder = HOST_KINDS[hosting.host], models_folder(plan)
    host = TargetHost(kind, hosting.gpus, hosting.memory_limit_gib, folder, ADAPTER, ENGINE_PORT)
    return plan.engine.on_host(plan.engine_settings, host)


def units(plan: Plan) -> dict[str, Unit]:
    """Describe a host's services, by name."""
    nginx = ["/usr/sbin/nginx", "-e", "stderr", "-c", "/etc/infer/nginx.conf"]
    agent = ["/usr/bin/python3", "/opt/infer"]
    found = {
        "boot": Unit("Prepare and start the model", [_BOOT], _BOOT_SETTINGS, at_boot=True),
        **engine_setup(plan).units,
        "proxy": Unit("TLS, the key and a bounded queue", nginx),
        "watchdog": Unit("Restart a stalled engine", [*agent, "watchdog.run"]),
        "lifecycle": Unit("Report use, and end the host on time", [*agent, "lifecycle.run"]),
    }
    if plan.aws.job:
        words = ["/usr/bin/python3.11", "-m", "infer_cli.jobs.on_host"]
        # The output is put together on the disk, and /tmp is in memory.
        folders = "Environment=TMPDIR=/var/lib/infer INFER_CLI_HOME=/var/lib/infer/state"
        settings = ["WorkingDirectory=/opt/infer/worker", folders]
        found["worker"] = Unit("The job's worker", words, settings)
    if plan.aws.webui:
        # It uses the host's network, because the proxy's plain port is on loopback.
        options = ["--network", "host", "--env-file", "/etc/infer/webui.env"]
        options += ["-v", "/var/lib/infer/webui:/app/backend/data"]
        found["webui"] = container("webui", options, _WEBUI, [WEBUI_IMAGE])
        # At a shutdown only the agent gets the signal, so that its upload goes on.
        found["chats"] = Unit(
            "Save the chats in S3", [*agent, "webui.keep_saving"], ["KillMode=mixed"]
        )
    return found


class Stages(NamedTuple):
    """A stage is its name, then the agent's step unless boot.sh does the work itself."""

    first: list[str]
    side_by_side: list[list[str]]
    last: list[str]


def images(plan: Plan) -> list[str]:
    return [image for image in (plan.engine.image, plan.aws.webui and WEBUI_IMAGE) if image]


def gpu_check(plan: Plan) -> list[str]:
    """Make the command that fails, with Docker's message, if the image cannot use the driver."""
    if not (plan.aws.gpus and plan.engine.image):
        return []
    program, *words = engine_setup(plan).gpu_check
    run = ["docker", "run", "--rm", "--gpus", "all", "--entrypoint", program]
    return [*run, plan.engine.image, *words]


def programs(plan: Plan) -> dict[str, str]:
    """Map each program that a boot needs before its packages are installed to its package.

    Left out are those without which the image could not run user-data: bash, coreutils, systemd,
    dnf and its Python, and curl, which rpm requires.
    """
    found = {"aws": "awscli-2", "openssl": "openssl", "useradd": "shadow-utils", "sudo": "sudo"}
    if plan.aws.gpus:
        disk = dict.fromkeys(("blkid", "mount", "mountpoint"), "util-linux")
        return found | disk | {"mkfs.xfs": "xfsprogs", "docker": "docker"}
    return found | {"taskset": "util-linux", "sysctl": "procps-ng"}


def packages(plan: Plan) -> list[str]:
    """List the packages to install. curl would conflict with the image's curl-minimal."""
    wanted = ["nginx", "ec2-instance-connect"]
    wanted += ["python3.11"] if plan.aws.job else []
    wanted += ["python3.11-pip"] if plan.aws.job_output else []
    wanted += engine_setup(plan).packages
    return [*wanted, "docker"] if images(plan) and not plan.aws.gpus else wanted


def stages(plan: Plan) -> Stages:
    """List what a boot does, in order."""
    hosting, engine = plan.aws, engine_setup(plan)
    first = ["address steps.address"] if hosting.has_address else []
    first += ["disk disk.prepare"] if hosting.gpus else []
    setup = ["keys keys.fetch", f"{'settings' if hosting.gpus else 'cpu'} topology.arrange"]
    software = ["packages", *engine.install_stages]
    software += ["image"] if images(plan) else []
    lanes = [setup, software] + ([] if plan.weights.form == "tag" else [["download weights.fetch"]])
    last = [*engine.load_stages, "load steps.load", "proxy steps.proxy"]
    last += ["webui webui.run"] if hosting.webui else []
    last += ["worker job.fetch"] if hosting.job else []
    last += ["announce steps.announce"]
    last += ["job job.start"] if hosting.job else []
    last += ["cache weights.fill_cache"] if hosting.cache_weights else []
    return Stages(first, lanes, last)


class HostFile(NamedTuple):
    path: str
    mode: int
    text: str


def queue_size(parallel: int) -> int:
    """Count the requests that the proxy admits, running or waiting."""
    return max(min(16 * parallel, 256), 4 * parallel)


def _config(plan: Plan) -> str:
    hosting, weights = plan.aws, plan.weights
    longest_step = STALL_SECONDS_PER_GB * weights.size_bytes // 10**9
    settings = {
        "name": plan.name,
        "metadata_url": hosting.metadata_url,
        "boot_timeout": hosting.boot_timeout_seconds,
        "fleet": bool(hosting.fleet),
        "model": plan.model,
        "quant": weights.file or plan.serving.quant,
        "form": weights.form,
        "projector": weights.with_projector,
        "embeds": weights.embeds,
        "hub_url": plan.hub_url,
        "repo": weights.repo,
        "token_secret": hosting.account.hf_token_secret,
        "s3": weights.s3,
        "models": models_folder(plan),
        "engine_url": f"http://127.0.0.1:{ENGINE_PORT}",
        "copies": plan.serving.copies,
        "has_tokenize_routes": plan.engine.has_tokenize_routes,
        "last_word": plan.engine.tuning and plan.engine.tuning.last_word,
        "stall_seconds": max(plan.engine.stall_seconds, longest_step),
        "draining": naming.DRAINING_FILE,
        "balanced": hosting.has_balancer,
        "gpus": hosting.gpus,
        "memory_gib": plan.memory_needed_gib,
        "reserve_cores": hosting.reserve_cores,
        "cpu_flags": (),
        "cpu_features": (),
        **engine_setup(plan).agent_settings,
    }
    if hosting.gpus:
        settings |= {"local_disk": NVME}
    if plan.tuned:
        settings |= {"tuned": {hosting.instance_type: " ".join(plan.tuned)}}
    if hosting.cache_weights:
        settings |= {"label": plan.cache_label}
    if hosting.job:
        settings |= {"job": hosting.job, "parallel": plan.serving.parallel}
        settings |= {"label_field": plan.engine.label_field}
    return json.dumps(settings) + "\n"


def _described(plan: Plan) -> str:
    """Describe the model as OpenAI's and Anthropic's clients expect. No engine has that route."""
    assert re.fullmatch(r"[\w./:+-]+", plan.model), "the name would be syntax to nginx"
    openai = {"id": plan.model, "object": "model", "created": 0, "owned_by": plan.engine.owners[0]}
    anthropic = {"type": "model", "display_name": plan.model, "created_at": "1970-01-01T00:00:00Z"}
    return json.dumps(openai | anthropic)


def render_template(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.j2").render(values)


def host_files(plan: Plan) -> list[HostFile]:
    """List a host's files, apart from the agent."""
    found = [HostFile("/etc/infer/config.json", 0o600, _config(plan))]
    engine = engine_setup(plan)
    found += [HostFile(path, 0o755, text) for path, text in engine.scripts.items()]
    boot = render_template(
        "boot.sh",
        stages=stages(plan),
        packages=packages(plan),
        install_stages=engine.install_stages,
        images=images(plan),
        gpu_check=gpu_check(plan),
        local_disk=plan.aws.gpus and NVME,
    )
    proxy = render_template(
        "nginx.conf",
        ports=range(ENGINE_PORT, ENGINE_PORT + plan.serving.copies),
        plain_port=naming.PLAIN_PORT,
        queue=queue_size(plan.serving.parallel),
        draining=naming.DRAINING_FILE,
        model=plan.model,
        described=_described(plan),
    )
    found += [
        HostFile("/opt/infer/boot.sh", 0o755, boot),
        HostFile("/etc/infer/nginx.conf", 0o644, proxy),
    ]
    for name, unit in units(plan).items():
        path = f"/etc/systemd/system/infer-{name}.service"
        found.append(HostFile(path, 0o644, render_template("unit.service", unit=unit)))
    return found
