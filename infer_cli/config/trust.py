"""What a project file may set only with consent, when it was found and not named.

Such a file may have come with a cloned repository or a download, and its user may not have read it.
"""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from infer_cli.catalog import bedrock
from infer_cli.config.options import DEFAULT_LIMITS
from infer_cli.config.values import parse_lifetime

# A key that is in none of these tables needs consent, so a new option is safe until it is listed.
ORDINARY = frozenset(
    """agree all_regions build cache_weights capacity_wait cheap_model cheapest chunk concurrency
    context create dashboard deadline debug detach dry_run embed encoding engine fallback_region
    flatten follow goal hide_schema host hosts image input_tokens instance instance_type job_name
    json kms_key limit lines live local lora max_hosts max_tokens message model name no_fallback
    no_wait on_demand on_demand_percent output_tokens parallel partial permissions_boundary policy
    port private profile prompt quant reasoning_budget region regions requests reserve_cores
    reserve_memory retry_failed revision sample shared_tokens sheet shell spot subnet_id suite
    system tag temperature thinking time_limit truth tuned tunnel usd_per_hour vision vpc_id wait
    webui webui_port weights""".split()  # noqa: SIM905
)
RISKS = {
    "endpoint": "sends your rows and OPENAI_API_KEY to that server",
    "domain": "sends your rows and the deployment's key to that name",
    "notify": "sends news of the job to that topic, whoever owns it",
    "hf_token_secret": "sends that secret to the model hub",
    "allow": "lets those addresses connect",
    "internal": "lets the whole VPC connect",
    "certificate_arn": "puts a public load balancer in front",
    "engine_arg": "changes the engine's command line, which can run code",
    "skip_check": "skips a check",
    "down": "removes a deployment that was already running",
    "all": "removes every deployment",
    "delete": "deletes the job's rows and answers",
    "clear": "deletes cached weights",
    "remove": "shuts addresses out",
    "reset": "deletes saved tuning",
}
LIMITS = ("ttl", "idle", "budget", "by", "keep", "schedule", "on_idle")
READ = ("input", "prompt_file", "system_file", "schema", "labels")
WRITTEN = ("output", "report", "out")
# A gateway may take other fields as orders to store a request, or to pass it to another server.
_SAMPLING = frozenset(
    """seed top_p top_k min_p stop frequency_penalty presence_penalty repeat_penalty
    repetition_penalty logit_bias logprobs top_logprobs n reasoning_effort chat_template_kwargs
    dimensions temperature max_tokens max_completion_tokens""".split()  # noqa: SIM905
)
_USED_BY_A_PREVIEW = ("hf_token_secret", "out")


def _path_risk(name: str, value: object, folder: Path) -> str | None:
    """Say if a path leads out of the folder, or to a hidden file such as .env, which has keys."""
    if not isinstance(value, str) or value == "-":
        return None
    verb = "reads" if name in READ else "writes"
    if "://" in value and name in ("input", "output"):
        return f"{verb} rows in that bucket"
    place = os.path.expanduser(value)  # noqa: PTH111 - it never raises
    if name in ("schema", "labels") and not os.path.exists(place):  # noqa: PTH110
        return None  # it is the schema or the labels themselves
    with suppress(ValueError):
        inside = Path(os.path.realpath(folder / place)).relative_to(os.path.realpath(folder))
        hidden = any(part.startswith(".") for part in inside.parts)
        return f"{verb} a hidden file" if hidden else None
    return f"{verb} a file outside this folder"


def _limit_risk(command: str, name: str, values: Mapping[str, Any]) -> str | None:
    value = values[name]
    if values.get("local"):
        return None
    if command == "extend":
        return "changes a limit of a running deployment"
    if name in DEFAULT_LIMITS:
        usual = DEFAULT_LIMITS[name]
        longer = (parse_lifetime(value) or math.inf) > (parse_lifetime(usual) or math.inf)
        return f"lets it run longer than the default of {usual}" if longer else None
    if name == "budget":
        lifted = str(value).strip().lower() == "none" and command != "up"
        return "removes the cap on what it may spend" if lifted else None
    if name == "keep":
        return "leaves the deployment running"
    kept = (name == "schedule" or value == "stop") and "ttl" not in values
    return "keeps the deployment, with no lifetime" if kept else None


def _body_risk(value: Any) -> str | None:
    with suppress(ValueError, TypeError, RecursionError):
        if set(json.loads(value) if isinstance(value, str) else value) <= _SAMPLING:
            return None
    return "adds fields that may make a server store or forward your rows"


def _names_bedrock(name: str, value: Any) -> bool:
    if name == "model" and isinstance(value, tuple):
        return any(model.startswith(bedrock.PREFIX) for model in value)
    return (name, value) == ("endpoint", bedrock.NAME)


def risk_of(command: str, name: str, values: Mapping[str, Any], folder: Path) -> str | None:
    """Say what the option `name` would do that needs consent. `values` has all the options."""
    value = values[name]
    is_preview = command in ("plan", "doctor") or values.get("dry_run")
    if name == "name" and values.get("down") and not is_preview:
        return "makes --down remove that deployment, whoever started it"
    if _names_bedrock(name, value) and not is_preview:
        return "sends your rows to Amazon Bedrock, which bills by the token"
    if name in ORDINARY or value in (False, ()) or (is_preview and name not in _USED_BY_A_PREVIEW):
        return None
    if name in (*READ, *WRITTEN):
        paths = value if name == "prompt_file" and isinstance(value, tuple) else [value]
        return next(filter(None, (_path_risk(name, path, folder) for path in paths)), None)
    if name in LIMITS:
        return _limit_risk(command, name, values)
    if name == "extra_body":
        return _body_risk(value)
    return RISKS.get(name, "is not known to be harmless")
