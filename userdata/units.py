"""The services that a host runs."""

from infer_cli.catalog.hosts import HOST_KINDS
from infer_cli.engines.base import HostSetup, TargetHost
from infer_cli.engines.units import Unit, container
from infer_cli.naming import TUNNEL_URL, WEBUI_PORT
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
    "PORT": str(WEBUI_PORT),
    "OPENAI_API_BASE_URL": TUNNEL_URL,
    "ENABLE_OLLAMA_API": "false",
    "ENABLE_SIGNUP": "false",
    "OFFLINE_MODE": "true",
    # Each is another whole reply after every message, which takes minutes on a CPU.
    "ENABLE_FOLLOW_UP_GENERATION": "false",
    "ENABLE_TAGS_GENERATION": "false",
    "ENABLE_TITLE_GENERATION": "false",
}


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
