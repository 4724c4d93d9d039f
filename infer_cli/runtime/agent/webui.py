"""Start Open WebUI with its admin already made."""

from __future__ import annotations

import contextlib
import hashlib
import json
from http.client import HTTPException

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.runtime.agent.host import Host, api_key, output, start, write

UNIT = "infer-webui.service"


def run(host: Host) -> None:
    url, email, password = (
        host.config["webui_url"],
        host.config["webui_email"],
        host.secret("webui_secret"),
    )
    hidden = {
        "WEBUI_ADMIN_EMAIL": email,
        "WEBUI_ADMIN_PASSWORD": password,
        "WEBUI_SECRET_KEY": hashlib.sha256(password.encode()).hexdigest(),
        "OPENAI_API_KEY": api_key(),
    }
    write("webui.env", "".join(f"{name}={value}\n" for name, value in hidden.items()))
    settings = {}

    def answers() -> bool:
        with (
            contextlib.suppress(OSError, HTTPException),
            probe.call(f"{url}/api/config", "", None, 9) as reply,
        ):
            settings.update(json.load(reply))
        return bool(settings)

    start(UNIT, answers, "Open WebUI stopped while starting")
    # If it cannot make the admin it starts all the same, and its first visitor becomes one.
    if settings.get("onboarding"):
        output("systemctl", "stop", UNIT)
        raise StepError("Open WebUI did not make its admin")
