"""Deployments as text."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence

from infer_cli.api.deploy.quote import a_month, idle_text, serving_text
from infer_cli.api.results import DeploymentStatus
from infer_cli.engines import ENGINES
from infer_cli.reporting import dollars, duration, table

_SERVED = (
    "{requests:,.0f} requests, {errors:,.0f} errors, {input_tokens:,.0f} tokens in and "
    "{output_tokens:,.0f} out"
)
_QUEUE = "{in_flight:g} requests in flight, of which {waiting:g} wait"


def _time_left(status: DeploymentStatus) -> str:
    if status.state in ("stopped", "stopping", "expired"):
        return "-"
    return "no limit" if status.seconds_left is None else duration(status.seconds_left)


def status_text(status: DeploymentStatus) -> str:
    through = f", while `infer-cli tunnel {status.name}` runs"
    features = " ".join(status.cpu_features or ()) or None
    rows = [
        ("Name", status.name),
        ("State", f"{status.state}. {status.detail}" if status.detail else status.state),
        ("Stage", status.stage),
        ("Model", status.model and serving_text(status)),
        ("Where", " in ".join(filter(None, (status.instance_type, status.where)))),
        ("Started by", status.started_by),
        ("Base URL", f"{status.base_url}{through}" if status.tunnelled else status.base_url),
        ("Web UI", status.webui_url and f"{status.webui_url}{through}"),
        ("Vector instructions", features and f"{features} ({status.build} build)"),
    ]
    if price := status.usd_per_hour:
        hourly = dollars(price) if status.state == "paused" else f"${price:.2f}"
        rows.append(("Cost", f"{hourly} an hour, about ${status.usd_so_far:.2f} so far"))
        if status.state == "paused":
            rows.append(("Stopped", a_month(price)))
        elif status.seconds_left is None or status.schedule or status.on_idle == "stop":
            rows.append(("Running", f"{a_month(price)}, if it runs all the time"))
        rows.append(("Time left", _time_left(status)))
        rows.append(("When idle", idle_text(status.idle_seconds, status.on_idle == "stop")))
        rows.append(("Budget", dollars(status.budget_usd) if status.budget_usd else "none"))
    rows += [("Schedule", status.schedule), ("Dashboard", status.dashboard_url)]
    if status.activity:
        rows.append(("Last hour", _SERVED.format_map(status.activity)))
        rows.append(("Queue", _QUEUE.format_map(status.activity)))
    text = table([row for row in rows if row[1]])
    if status.fleet and status.hosts:
        hosts = [
            ("HOST", "TYPE", "PURCHASE", "ZONE", "STAGE"),
            *((h.id, h.instance_type, h.purchase, h.zone, h.stage) for h in status.hosts),
        ]
        text += f"\n\n{table(hosts)}"
    engine = ENGINES.get(status.engine or "")
    advice = engine and engine.advice_on(status.build)
    return f"{text}\n{advice}" if advice else text


def list_text(statuses: Sequence[DeploymentStatus]) -> str:
    rows: list[Sequence[object]] = [
        ("NAME", "STATE", "MODEL", "WHERE", "$/HOUR", "$ SO FAR", "LEFT", "STARTED BY")
    ]
    for status in statuses:
        spent = None if status.usd_so_far is None else f"{status.usd_so_far:.2f}"
        words = [status.name, status.state, status.model, status.where]
        rows.append(
            [*words, f"{status.usd_per_hour:.2f}", spent, _time_left(status), status.started_by]
        )
    return table(rows) if statuses else ""


def example(status: DeploymentStatus, flags: str, shell: str) -> str:
    """Write a first request. The key reaches curl by a pipe: others can read command lines."""
    engine = ENGINES.get(status.engine or "") if status.where == "local" else None
    embeds = engine and engine.is_embedding(status.engine_command or ())
    if shell != "sh" and embeds:
        return f"infer-cli env {status.name} {flags} | Invoke-Expression"
    if shell != "sh":
        return f'infer-cli chat {status.name} {flags} -m "Say hello."'
    route = "embeddings" if embeds else "chat/completions"
    question = {"role": "user", "content": "Say hello."}
    body: dict[str, object] = {"model": status.model}
    body |= {"input": "Hello."} if embeds else {"messages": [question]}
    return (
        f'eval "$(infer-cli env {status.name} {flags})" && '
        "printf 'Authorization: Bearer %s' \"$OPENAI_API_KEY\" | "
        f"curl -sS {status.base_url}/{route} -H @- -H 'Content-Type: application/json' "
        f"-d {shlex.quote(json.dumps(body))}"
    )


def usual_shell() -> str:
    """Git Bash and its like set SHELL on Windows too."""
    return "powershell" if sys.platform == "win32" and not os.environ.get("SHELL") else "sh"


def assignment(shell: str, name: str, value: str) -> str:
    if shell == "sh":
        return f"export {name}={shlex.quote(value)}"
    # Only ASCII is written, since PowerShell reads a pipe in a code page of its own choosing.
    escaped = re.sub('["$`]', r"`\g<0>", value)
    plain = re.sub("[^ -~]", lambda found: f"$([char]::ConvertFromUtf32({ord(found[0])}))", escaped)
    return f'$env:{name} = "{plain}"'
