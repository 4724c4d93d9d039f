"""Start Open WebUI with its admin already made, and the chats that earlier hosts saved."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
from http.client import HTTPException

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.naming import WEBUI_EMAIL, WEBUI_URL
from infer_cli.runtime.agent import chats
from infer_cli.runtime.agent.host import Host, api_key, output, start, write

UNIT = "infer-webui.service"
RESTORED = chats.DATA.with_suffix(".restored")


def _serve(host: Host) -> None:
    password = host.secret("webui_secret")
    hidden = {
        "WEBUI_ADMIN_EMAIL": WEBUI_EMAIL,
        "WEBUI_ADMIN_PASSWORD": password,
        "WEBUI_SECRET_KEY": hashlib.sha256(password.encode()).hexdigest(),
        "OPENAI_API_KEY": api_key(),
    }
    write("webui.env", "".join(f"{name}={value}\n" for name, value in hidden.items()))
    settings = {}

    def answers() -> bool:
        with (
            contextlib.suppress(OSError, HTTPException),
            probe.call(f"{WEBUI_URL}/api/config", "", None, 9) as reply,
        ):
            settings.update(json.load(reply))
        return bool(settings)

    start(UNIT, answers, "Open WebUI stopped while starting")
    # If it cannot make the admin it starts all the same, and its first visitor becomes one.
    if settings.get("onboarding"):
        output("systemctl", "stop", UNIT)
        raise StepError("Open WebUI did not make its admin")


def _restore(host: Host) -> None:
    shutil.rmtree(copy := chats.DATA.with_suffix(".copy"), ignore_errors=True)
    if (is_ours := chats.fetch(host, copy)) is None:
        return
    if not is_ours:
        # Only Open WebUI can hash this deployment's password, and only in an empty folder.
        shutil.rmtree(chats.DATA, ignore_errors=True)
        _serve(host)
        output("systemctl", "stop", UNIT)
        chats.take_login(copy / chats.DATABASE, chats.DATA / chats.DATABASE)
    shutil.rmtree(chats.DATA, ignore_errors=True)
    copy.rename(chats.DATA)
    print("Restored the saved chats.")


def run(host: Host) -> None:
    if not RESTORED.exists():  # after a reboot, the disk has the newer chats
        _restore(host)
        RESTORED.touch()
    if (database := chats.DATA / chats.DATABASE).exists():
        chats.set_engine_key(database, api_key())
    _serve(host)
    chats.Saver(host).save()  # a host that cannot save chats must not take any
    output("systemctl", "start", "infer-chats.service")
