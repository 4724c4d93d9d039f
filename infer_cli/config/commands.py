"""The options that each command takes. `Session`'s method of the same name takes them too."""

from collections.abc import Mapping
from dataclasses import replace

from infer_cli.config.option import Option
from infer_cli.config.options import DEPLOYMENT_OPTIONS, OPTIONS, SERVICE_OPTIONS
from infer_cli.config.rows import ROW_OPTIONS
from infer_cli.engines.tuning import GOALS
from infer_cli.naming import PLAIN_PORT, WEBUI_PORT

CHECKS = ("permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights")
USUAL_INPUT_TOKENS, USUAL_OUTPUT_TOKENS = 200, 100
MOST_CALLERS, MOST_IN_FLIGHT = 1024, 16_384


def _switch(name: str, help: str, **more: object) -> Option:
    return Option(name, help, kind=bool, **more)  # type: ignore[arg-type]


def _count(name: str, help: str, least: int, most: int | None, **more: object) -> Option:
    return Option(name, help, "N", int, bounds=(least, most), **more)  # type: ignore[arg-type]


ACCOUNT_OPTIONS = (
    OPTIONS["local"],
    Option(
        "region",
        "The AWS region. Default: the AWS CLI's.",
        "NAME",
        pattern=(r"([a-z]+(-[a-z]+)+-\d+)?", "a region's name, such as us-east-1"),
        section="Account",
    ),
    Option("profile", "The AWS profile. Default: the AWS CLI's.", "NAME", section="Account"),
)
YES = _switch("yes", "Do not ask first.", short="-y")
JSON = _switch("json", "Print the result as JSON.", screen_only=True)
DEBUG = _switch("debug", "Show a log of decisions and calls.", section="General", screen_only=True)
CONFIG = Option(
    "config",
    "Read options from this TOML file. Default: infer.toml, if this folder has one.",
    "FILE|none",
    is_path=True,
    section="General",
    screen_only=True,
)
SKIP_CHECK = Option(
    "skip_check",
    f"Skip one of the preflight checks: {', '.join(CHECKS)}.",
    "NAME",
    repeats=True,
    choices=CHECKS,
)
_DEADLINE = Option(
    "deadline", "The time allowed for the job. Hosts are added or dropped to meet it.", "8h"
)
_OUTPUT = Option(
    "output",
    "The .csv, .xlsx, .jsonl or .parquet file to write, or FOLDER/ for Parquet. It may be in S3.",
    "FILE",
    short="-o",
    is_path=True,
)
_FALLBACK = replace(
    ACCOUNT_OPTIONS[1],
    name="fallback_region",
    help="Another region to use, if the first has no capacity.",
    repeats=True,
)
_DEPLOYING = (*DEPLOYMENT_OPTIONS, SKIP_CHECK)
_USUAL = (JSON, *ACCOUNT_OPTIONS)
_ASKING = (YES, *_USUAL)
_BEDROCK = Option(
    "endpoint",
    "Check Amazon Bedrock instead of a host.",
    choices=("bedrock",),
    beats=tuple(name for name in OPTIONS if name != "model"),
)
_BATCH = (
    _OUTPUT,
    ROW_OPTIONS["prompt"],
    Option(
        "prompt_file", "Read the prompt from this file.", "FILE", is_path=True, beats=("prompt",)
    ),
    ROW_OPTIONS["system"],
    Option(
        "system_file",
        "Read the system message from this file.",
        "FILE",
        is_path=True,
        beats=("system",),
    ),
    *(option for name, option in ROW_OPTIONS.items() if name not in ("prompt", "system")),
    _count(
        "concurrency",
        "How many requests to keep in flight. Default: what the server can use.",
        1,
        MOST_IN_FLIGHT,
    ),
    Option(
        "endpoint",
        "Use Amazon Bedrock, or an OpenAI-compatible server whose key is in OPENAI_API_KEY.",
        "URL|bedrock",
        spares=("bedrock", "budget"),
        beats=(
            *(name for name in OPTIONS if name != "model"),
            *("keep", "down", "detach", "deadline"),
        ),
    ),
    _switch("keep", "With --model, leave the deployment running afterwards.", beats=("down",)),
    _switch("down", "With --name, remove the deployment afterwards.", beats=("keep",)),
    _DEADLINE,
    _switch("dry_run", "Only check the input, and estimate the time and cost."),
    _switch("detach", "Hand the job to its hosts and return. See `jobs` and `results`."),
    OPTIONS["job_name"],
    OPTIONS["notify"],
)
_NOT_COMPARED = (
    *("output", "keep", "down", "deadline", "dry_run", "detach", "job_name", "name"),
    *("notify", "embed", "chunk", "flatten", "agree", "cheap_model", *SERVICE_OPTIONS),
)
_SEVERAL = ("model", "prompt", "prompt_file")
_COMPARE = (
    *(
        replace(option, repeats=True) if option.name in _SEVERAL else option
        for option in (*_BATCH, *_DEPLOYING)
        if option.name not in _NOT_COMPARED
    ),
    Option("report", "Write a page of HTML to this file.", "FILE", is_path=True),
)
_WORKLOAD = (
    _count(
        "input_tokens",
        f"Tokens in each prompt. Default: {USUAL_INPUT_TOKENS} more than --shared-tokens.",
        1,
        10**6,
    ),
    _count(
        "output_tokens",
        f"Tokens in each reply, counting reasoning. Default: {USUAL_OUTPUT_TOKENS}.",
        1,
        10**6,
    ),
    _count(
        "shared_tokens", "How many of a prompt's tokens are the same in every prompt.", 0, 10**6
    ),
)
SHARED = frozenset((*_DEPLOYING, *ACCOUNT_OPTIONS, _FALLBACK, *_BATCH))
"""What describes a job. At the top of a project file, a key with such a name means only this."""

_OWN: dict[str, tuple[Option, ...]] = {
    "models": (JSON,),
    "plan": (
        *_DEPLOYING,
        _count("requests", "How many requests the job has. Default: 1000.", 1, 10**12),
        _count("input_tokens", "Tokens in each prompt.", 1, 10**12),
        _count("output_tokens", "Tokens in each reply, counting reasoning.", 0, 10**12),
        _count("shared_tokens", "How many of a prompt's tokens are the same in all.", 0, 10**12),
        Option("regions", "Compare these regions.", "all|A,B"),
        _DEADLINE,
        _switch("all", "Show every candidate, and every reason for rejecting one."),
        _switch(
            "live", "Ask AWS for prices. Default: only if there is a login.", opposite="offline"
        ),
        *_USUAL,
    ),
    "doctor": (
        *_DEPLOYING,
        _BEDROCK,
        _switch("policy", "Only print the IAM policy that the commands need.", screen_only=True),
        *_USUAL,
    ),
    "up": (
        *_DEPLOYING,
        _switch("no_wait", "Return as soon as it is starting."),
        _switch("dry_run", "Only show the plan. This needs no account."),
        Option("out", "With --dry-run, write what would be deployed here.", "FOLDER", is_path=True),
        *_ASKING,
    ),
    "batch": (*_BATCH, *_DEPLOYING, *_ASKING),
    "compare": (*_COMPARE, *_ASKING),
    "jobs": _USUAL,
    "results": (
        Option(
            "output",
            "The file to write. Default: the one that the job was submitted with.",
            "FILE",
            short="-o",
            is_path=True,
        ),
        _switch("wait", "Wait until the job ends."),
        _switch("partial", "Write the rows so far, and mark the rest as not_run."),
        *_USUAL,
    ),
    "resume": (*_DEPLOYING, OPTIONS["notify"], *_ASKING),
    "cancel": (_switch("delete", "Also delete its rows and results from S3."), *_ASKING),
    "bench": (
        Option(
            "name", "A deployment to measure. Repeat it to compare several.", "NAME", repeats=True
        ),
        Option(
            "endpoint", "Use this OpenAI-compatible server. Its key goes in OPENAI_API_KEY.", "URL"
        ),
        Option("model", "With --endpoint, the model to ask for.", "NAME"),
        Option(
            "suite",
            "Repeat a published measurement. epyc restarts the engine for each thread count.",
            choices=("graviton", "gpu", "epyc"),
        ),
        *_WORKLOAD,
        _count(
            "requests",
            "Requests in each run. Default: twice the concurrency, and at least 4.",
            1,
            10**4,
        ),
        Option(
            "concurrency",
            "Requests in flight, with one run for each number. Default: from 1 to the engine's "
            "slots, or 1 in a suite.",
            "1,4,16",
            also=(int,),
            repeats=True,
        ),
        Option(
            "usd_per_hour",
            "The price of an endpoint or of this machine.",
            "USD",
            float,
            bounds=(0, 10**6),
        ),
        Option("report", "Also write the results as an HTML page.", "FILE", is_path=True),
        *_ASKING,
    ),
    "tune": (
        Option(
            "goal",
            "Tune for every slot busy, or for one request at a time. Default: throughput.",
            spelled="for",
            choices=GOALS,
            default=GOALS[0],
        ),
        *_WORKLOAD,
        Option("time_limit", "Stop searching after this long. Default: 30m.", "30m", default="30m"),
        _switch("reset", "Go back to the default settings, and forget the saved ones."),
        *_ASKING,
    ),
    "ls": (_switch("all_regions", "Look in every region, and list expired ones too."), *_USUAL),
    "status": _USUAL,
    "env": (
        _switch("tunnel", "Give the address of `infer-cli tunnel`, on its default port."),
        Option(
            "shell",
            "The shell to write for. Default: powershell on Windows, and sh elsewhere.",
            choices=("sh", "powershell"),
            screen_only=True,
        ),
        *_USUAL,
    ),
    "chat": (
        Option(
            "message",
            "Ask this and exit. Piped text does the same.",
            "TEXT",
            short="-m",
            screen_only=True,
        ),
        *(ROW_OPTIONS[name] for name in ("system", "max_tokens", "temperature")),
        *_ASKING,
    ),
    "logs": (
        _count("lines", "How many lines to show. Default: 200.", 1, None, short="-n", default=200),
        _switch("follow", "Keep showing new lines until Ctrl-C.", short="-f", screen_only=True),
        *_USUAL,
    ),
    "ssh": (
        Option("instance", "The host of a fleet, as `status` lists it.", "ID"),
        *ACCOUNT_OPTIONS,
    ),
    "tunnel": (
        _count(
            "port",
            f"The local port for the API. Default: {PLAIN_PORT}.",
            0,
            65535,
            default=PLAIN_PORT,
        ),
        _count(
            "webui_port",
            f"The local port for Open WebUI. Default: {WEBUI_PORT}.",
            0,
            65535,
            default=WEBUI_PORT,
        ),
        *_USUAL,
    ),
    "extend": (
        Option("by", "Add this much to its lifetime.", "4h", beats=("ttl",)),
        Option("ttl", "Remove it this long from now.", "24h|none", beats=("by",)),
        Option("idle", "Remove it after this long without a request.", "1h|none"),
        Option(
            "budget",
            "The new budget. What it has spent counts towards it.",
            "USD|none",
            also=(int, float),
        ),
        *_ASKING,
    ),
    "scale": (
        Option("hosts", "The same as the HOSTS argument.", "N", int),
        Option("on_demand", "How many of the hosts are On-Demand.", "N", int),
        SKIP_CHECK,
        *_ASKING,
    ),
    "stop": _ASKING,
    "start": (_switch("no_wait", "Return as soon as it is starting."), *_ASKING),
    "rotate-key": _ASKING,
    "allow": (
        Option("allow", "The same as a CIDR argument.", "CIDR", repeats=True),
        _switch("remove", "Stop admitting these addresses."),
        *_USUAL,
    ),
    "down": (
        _switch("all", "Remove all that you started, on this machine and in the region."),
        *_ASKING,
    ),
    "cache": (
        _switch("clear", "Delete the cached weights, or only those of REPO."),
        _switch("create", "Create the bucket. `cdk deploy` cannot do that itself."),
        *_ASKING,
    ),
    "live-check": (
        Option(
            "output",
            "The report to write. Default: live-check-ID.json.",
            "FILE",
            short="-o",
            is_path=True,
        ),
        *(
            OPTIONS[name]
            for name in ("host", "allow", "vpc_id", "subnet_id", "permissions_boundary", "tag")
        ),
        _BEDROCK,
        SKIP_CHECK,
        *_ASKING,
    ),
    "completion": (),
}
_IN_ONE_REGION = ("models", "plan", "doctor", "cache", "live-check", "completion")
COMMAND_OPTIONS: Mapping[str, tuple[Option, ...]] = {
    command: (*options, *(() if command in _IN_ONE_REGION else [_FALLBACK]), CONFIG, DEBUG)
    for command, options in _OWN.items()
}
