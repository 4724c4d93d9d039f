"""The files that a plan puts on a host: its settings, its boot script, the proxy and the units."""

import json
import re
import shlex
from typing import NamedTuple

import jinja2

from infer_cli import naming
from infer_cli.planning.plan import Plan
from infer_cli.userdata import units

STALL_SECONDS_PER_GB = 2  # one step of a very large model can take longer

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("infer_cli.userdata"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["words"] = shlex.join


class Stages(NamedTuple):
    """A stage is its name, then the agent's step unless boot.sh does the work itself."""

    first: list[str]
    side_by_side: list[list[str]]
    last: list[str]


def images(plan: Plan) -> list[str]:
    return [image for image in (plan.engine.image, plan.aws.webui and units.WEBUI_IMAGE) if image]


def gpu_check(plan: Plan) -> list[str]:
    """Make the command that fails, with Docker's message, if the image cannot use the driver."""
    if not (plan.aws.gpus and plan.engine.image):
        return []
    program, *words = units.engine_setup(plan).gpu_check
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
    wanted += units.engine_setup(plan).packages
    return [*wanted, "docker"] if images(plan) and not plan.aws.gpus else wanted


def stages(plan: Plan) -> Stages:
    """List what a boot does, in order."""
    hosting, engine = plan.aws, units.engine_setup(plan)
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
        "models": units.models_folder(plan),
        "engine_url": f"http://127.0.0.1:{units.ENGINE_PORT}",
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
        **units.engine_setup(plan).agent_settings,
    }
    if hosting.gpus:
        settings |= {"local_disk": units.NVME}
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
    engine = units.engine_setup(plan)
    found += [HostFile(path, 0o755, text) for path, text in engine.scripts.items()]
    boot = render_template(
        "boot.sh",
        stages=stages(plan),
        packages=packages(plan),
        install_stages=engine.install_stages,
        images=images(plan),
        gpu_check=gpu_check(plan),
        local_disk=plan.aws.gpus and units.NVME,
    )
    proxy = render_template(
        "nginx.conf",
        ports=range(units.ENGINE_PORT, units.ENGINE_PORT + plan.serving.copies),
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
    for name, unit in units.units(plan).items():
        path = f"/etc/systemd/system/infer-{name}.service"
        found.append(HostFile(path, 0o644, render_template("unit.service", unit=unit)))
    return found
