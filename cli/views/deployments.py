"""Plans and deployments as text and as JSON."""

import json
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Any

from infer_cli.cli.tables import table
from infer_cli.engines.llamacpp import SLOW_ENGINE
from infer_cli.planning.plan import Hosting, Plan, Serving
from infer_cli.reporting import dollars, duration, size

if TYPE_CHECKING:
    from infer_cli.deployment.base import Status


def _serving_text(serving: Serving) -> str:
    return (
        f"{serving.model} at {serving.quant} on {serving.engine}, "
        f"{serving.parallel} requests at once of {serving.context:,} tokens each"
    )


def _serving_json(serving: Serving | None) -> dict[str, Any]:
    keys = ("model", "quant", "engine", "context", "parallel")
    return {key: getattr(serving, key, None) for key in keys}


def _limit(value: float | None, show: Callable[[float], str], more: str) -> str:
    return "none" if value is None else show(value) + more


def _hosts_text(hosting: Hosting) -> str:
    if (fleet := hosting.fleet) is None:
        return "Spot " * hosting.spot + hosting.instance_type
    spot = hosting.limits.hosts - (on_demand := fleet.on_demand_hosts(hosting.limits.hosts))
    fallback = " (On-Demand if there is none)" if spot and fleet.fallback else ""
    return f"{on_demand} On-Demand and {spot} Spot{fallback}, of {', '.join(fleet.instance_types)}"


def plan_text(plan: Plan, where: str) -> str:
    rows = [
        ("Name", plan.name),
        ("Model", _serving_text(plan.serving)),
        (
            "Memory",
            f"{plan.memory_needed_gib} GiB, with {size(plan.weights.size_bytes)} of weights",
        ),
    ]
    if hosting := plan.hosting:
        price, terms = plan.usd_per_hour, hosting.limits
        nobody = "Session Manager only" if hosting.account.private else "the address that runs `up`"
        nobody = "nobody: its hosts need only S3 and SQS" if hosting.job else nobody
        kind, ceiling = _hosts_text(hosting), bool(hosting.spot or hosting.fleet)
        rows += [
            (
                "Host",
                f"{kind} in {where}, {hosting.disk.size_gib} GiB of disk",
            ),
            ("Admits", ", ".join(hosting.allow) or nobody),
            (
                "Price",
                f"{'at most ' * ceiling}${price:.2f} an hour, from {hosting.price_basis}",
            ),
            (
                "Lifetime",
                _limit(
                    terms.lifetime, duration, f", or ${price * (terms.lifetime or 0) / 3600:,.2f}"
                ),
            ),
            ("Idle stop", _limit(terms.idle, duration, " without a request")),
            (
                "Budget",
                _limit(terms.budget, dollars, f", or {duration(terms.budget_seconds or 0)}"),
            ),
        ]
        if not terms.stop_after_seconds:
            rows.append(
                ("Warning", f"in use, it bills ${price * 24:,.2f} a day until you remove it")
            )
        if terms.budget and terms.markup != 1:
            rows.append(
                ("", f"counted at {terms.markup} times that price: this region's is not known")
            )
        if hosting.webui:
            rows.append(("Web UI", "its chats live on the host, and end with it"))
    return table(rows)


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "name": plan.name,
        **_serving_json(plan.serving),
        "instance_type": plan.instance_type,
        "memory_needed_gib": plan.memory_needed_gib,
        "usd_per_hour": plan.usd_per_hour,
        "stop_after_seconds": plan.stop_after_seconds,
        "hosts": plan.hosting and plan.hosting.limits.hosts,
        "instance_types": plan.hosting and plan.hosting.instance_types,
        "idle_seconds": plan.hosting and plan.hosting.limits.idle,
        "budget_usd": plan.hosting and plan.hosting.limits.budget,
    }


def status_json(status: "Status", now: float) -> dict[str, Any]:
    shown = {
        key: value
        for key, value in asdict(status).items()
        if key not in ("serving", "fingerprints")
    }
    spent = 0.0 if status.where == "local" else status.usd_so_far
    return {
        **shown,
        **_serving_json(status.serving),
        "usd_so_far": spent and round(spent, 2),
        "seconds_left": max(round(status.stop_at - now), 0) if status.stop_at else None,
    }


def _time_left(data: dict[str, Any]) -> str:
    if data["state"] in ("stopped", "stopping", "expired"):
        return "-"
    return "no limit" if data["seconds_left"] is None else duration(data["seconds_left"])


def status_text(status: "Status", now: float) -> str:
    data = status_json(status, now)
    through = f", while `infer-cli tunnel {status.name}` runs"
    features = " ".join(status.cpu_features or ()) or None
    rows = [
        ("Name", status.name),
        ("State", f"{status.state}. {status.detail}" if status.detail else status.state),
        ("Stage", status.stage),
        ("Model", status.serving and _serving_text(status.serving)),
        ("Where", " in ".join(filter(None, (status.instance_type, status.where)))),
        ("Base URL", f"{status.base_url}{through}" if status.tunnelled else status.base_url),
        ("Web UI", status.webui_url and f"{status.webui_url}{through}"),
        ("Vector instructions", features and f"{features} ({status.build} build)"),
    ]
    if price := status.usd_per_hour:
        rows.append(("Cost", f"${price:.2f} an hour, about ${data['usd_so_far']:.2f} so far"))
        rows.append(("Time left", _time_left(data)))
        rows.append(("Idle stop", _limit(status.idle_seconds, duration, " without a request")))
        rows.append(("Budget", _limit(status.budget_usd, dollars, "")))
    text = table([row for row in rows if row[1]])
    if status.fleet and status.hosts:
        hosts = [("HOST", "TYPE", "PURCHASE", "ZONE", "STAGE"), *map(astuple, status.hosts)]
        text += f"\n\n{table(hosts)}"
    return f"{text}\n{SLOW_ENGINE}" if status.build == "prebuilt" else text


def status_views(status: "Status") -> tuple[str, dict[str, Any]]:
    now = time.time()
    return status_text(status, now), status_json(status, now)


def list_text(statuses: list["Status"], now: float) -> str:
    rows: list[Sequence[object]] = [
        ("NAME", "STATE", "MODEL", "WHERE", "$/HOUR", "$ SO FAR", "LEFT")
    ]
    for data in (status_json(status, now) for status in statuses):
        spent = None if data["usd_so_far"] is None else f"{data['usd_so_far']:.2f}"
        words = [data[key] for key in ("name", "state", "model", "where")]
        rows.append([*words, f"{data['usd_per_hour']:.2f}", spent, _time_left(data)])
    return table(rows)


def curl_line(status: "Status", flags: str, embeds: bool) -> str:
    """The key reaches curl through a pipe, because other users can read command lines."""
    route = "embeddings" if embeds else "chat/completions"
    question = {"role": "user", "content": "Say hello."}
    body = {"model": _serving_json(status.serving)["model"]}
    body |= {"input": "Hello."} if embeds else {"messages": [question]}
    return (
        f'eval "$(infer-cli env {status.name} {flags})" && '
        "printf 'Authorization: Bearer %s' \"$OPENAI_API_KEY\" | "
        f"curl -sS {status.base_url}/{route} -H @- -H 'Content-Type: application/json' "
        f"-d {shlex.quote(json.dumps(body))}"
    )
