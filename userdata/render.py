"""A plan, as the script that a host runs at its first boot."""

import json
from dataclasses import asdict, dataclass

from infer_cli.planning.plan import Plan
from infer_cli.userdata import stages
from infer_cli.userdata.archive import Archive, agent_files, pack
from infer_cli.userdata.files import host_files, render_template


@dataclass(frozen=True)
class References:
    """What only CloudFormation knows. The defaults stand in for a reader."""

    region: str = "REGION"
    stack: str = "STACK_ID"
    agent_resource: str = "RESOURCE_WITH_THE_ARCHIVE"
    signal_url: str = "WAIT_CONDITION"
    log_group: str = "LOG_GROUP"
    address: str = "ELASTIC_IP"
    allocation_id: str | None = "ELASTIC_IP_ALLOCATION"
    key_secret: str = "SECRET_WITH_THE_KEY"
    certificate_secret: str = "SECRET_WITH_THE_CERTIFICATE"
    webui_secret: str | None = None
    bucket: str | None = None
    queue: str | None = None


def archive(plan: Plan) -> Archive:
    modules = [
        f"infer_cli.runtime.agent.{name}"
        for name in ("lifecycle", *stages.stages(plan).agent_modules())
    ]
    modules += ["infer_cli.runtime.ollama.adapter"] * (plan.serving.engine == "ollama")
    return pack([*agent_files(modules), *host_files(plan)])


def user_data(plan: Plan, refs: References | None = None) -> str:
    """Without `refs`, the script for a reader: it spells out the packed files too."""
    known = asdict(refs or References())
    for_agent = {k: v for k, v in known.items() if v and k not in ("stack", "agent_resource")}
    return render_template(
        "user-data.sh",
        files=[] if refs else host_files(plan),
        refs=known,
        stack_json=json.dumps(for_agent, separators=(",", ":")),
        sha256=archive(plan).sha256,
    )
