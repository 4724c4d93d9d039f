"""The files that a plan puts on a host: its settings, its boot script, the proxy and the units."""

import json
import shlex
from typing import NamedTuple

import jinja2

from infer_cli import naming
from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.engines import llamacpp, ollama
from infer_cli.planning.plan import Plan
from infer_cli.userdata import stages, units

QUEUED_PER_SLOT = 16
STALL_SECONDS = 15 * 60
STALL_SECONDS_PER_GB = 2  # one step of a very large model can take longer
# Ollama shows no progress inside a reply that is not streamed, which may take an hour.
OLLAMA_STALL_SECONDS = 65 * 60

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("infer_cli.userdata"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters["words"] = shlex.join


class HostFile(NamedTuple):
    path: str
    mode: int
    text: str


def _draining(plan: Plan) -> str | None:
    """A lone host serves until the last moment, since no other could take its requests."""
    return naming.DRAINING_FILE if plan.aws.fleet or plan.aws.job else None


def _config(plan: Plan) -> str:
    hosting, weights, kind = plan.aws, plan.weights, HOST_KINDS[plan.aws.host]
    built, on_ollama = (plan.serving.engine == engine.NAME for engine in (llamacpp, ollama))
    settings = {
        "metadata_url": hosting.metadata_url,
        "parameters": naming.AwsNames(plan.name).parameters,
        "group": naming.AwsNames(plan.name).group,
        "boot_timeout": hosting.boot_timeout_seconds,
        "active_tag": naming.ACTIVE_TAG,
        "ready_tag": naming.READY_TAG,
        "ssh_key_tag": naming.SSH_KEY_TAG,
        "model": plan.model,
        "quant": weights.file or plan.serving.quant,
        "form": weights.form,
        "hub_url": plan.hub_url,
        "repo": weights.repo,
        "token_secret": hosting.account.hf_token_secret,
        "s3": weights.s3,
        "models": units.models_folder(plan),
        "engine_url": f"http://127.0.0.1:{units.ENGINE_PORT}",
        "stall_seconds": max(
            OLLAMA_STALL_SECONDS if on_ollama else STALL_SECONDS,
            STALL_SECONDS_PER_GB * weights.size_bytes // 10**9,
        ),
        "draining": _draining(plan),
        "gpus": hosting.gpus,
        "memory_gib": plan.memory_needed_gib,
        "reserve_cores": hosting.reserve_cores,
        "cpu_flags": kind.cpu_flags if built else (),
        "cpu_features": kind.cpu_features if built else (),
    }
    if on_ollama:
        settings |= {"ollama_url": units.OLLAMA_URL, "registry_url": plan.registry_url}
        settings |= {"tag": weights.tag}
    if plan.tuned:
        settings |= {"tuned": {hosting.instance_type: " ".join(plan.tuned)}}
    if hosting.cache_weights:
        settings |= {"label": plan.serving.quant}
    if hosting.job:
        settings |= {"job": hosting.job, "parallel": plan.serving.parallel}
        settings |= {"shares_prompts": built}
    if hosting.webui:
        settings |= {"webui_url": naming.WEBUI_URL, "webui_email": naming.WEBUI_EMAIL}
    return json.dumps(settings) + "\n"


def render_template(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.j2").render(values)


def host_files(plan: Plan) -> list[HostFile]:
    """All but the agent."""
    found = [HostFile("/etc/infer/config.json", 0o600, _config(plan))]
    build = []
    if plan.serving.engine == llamacpp.NAME:
        options = llamacpp.build_options(HOST_KINDS[plan.aws.host].cpu_options)
        build = [units.ENGINE_FOLDER, plan.engine_sources, *options]
        recipe = llamacpp.recipe().read_text(encoding="utf-8")
        found.append(HostFile("/opt/infer/build-llama.sh", 0o755, recipe))
    boot = render_template(
        "boot.sh",
        stages=stages.stages(plan),
        packages=stages.packages(plan),
        binary=units.BINARY,
        build_arguments=build,
        images=stages.images(plan),
        gpu_check=stages.gpu_check(plan),
        nvme=units.NVME if plan.aws.gpus else None,
    )
    queue = plan.serving.parallel * QUEUED_PER_SLOT
    proxy = render_template(
        "nginx.conf",
        port=units.ENGINE_PORT,
        plain_port=naming.PLAIN_PORT,
        queue=queue,
        draining=_draining(plan),
    )
    found += [
        HostFile("/opt/infer/boot.sh", 0o755, boot),
        HostFile("/etc/infer/nginx.conf", 0o644, proxy),
    ]
    for name, unit in units.units(plan).items():
        path = f"/etc/systemd/system/infer-{name}.service"
        found.append(HostFile(path, 0o644, render_template("unit.service", unit=unit)))
    return found
