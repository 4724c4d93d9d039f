"""The files that a plan puts on a host: its settings, its boot script, the proxy and the units."""

import json
import re
import shlex
from typing import NamedTuple

import jinja2

from infer_cli import naming
from infer_cli.planning.plan import Plan
from infer_cli.userdata import stages, units

STALL_SECONDS_PER_GB = 2  # one step of a very large model can take longer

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
        stages=stages.stages(plan),
        packages=stages.packages(plan),
        install_stages=engine.install_stages,
        images=stages.images(plan),
        gpu_check=stages.gpu_check(plan),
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
