"""Options that several commands share."""

import functools
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import completion
from infer_cli.cli.console import Console
from infer_cli.cli.usage import SharedOption
from infer_cli.config.options import AWS_ONLY, Options, parse_lifetime
from infer_cli.planning.checks import flag

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
DEFAULT_TTL, DEFAULT_IDLE = "24h", "1h"
CHECKS = ("permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights")

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
name = click.argument("name", required=False)


def _deadline(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if (seconds := parse_lifetime(text, "deadline")) == 0:
        raise click.BadParameter("it must be longer than nothing.")
    return seconds


def _skip(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> None:
    context.ensure_object(Console).skipped_checks = names


def _region(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", text):
        raise click.BadParameter(f"{text!r} is not written as a region is: us-east-1, for one.")
    return text


skip_check = click.option(
    "--skip-check",
    multiple=True,
    type=click.Choice(CHECKS),
    metavar="NAME",
    expose_value=False,
    callback=_skip,
    help=f"Leave out one of `doctor`'s checks: {', '.join(CHECKS)}.",
)
deadline = click.option(
    "--deadline", metavar="8h", callback=_deadline, help="Time allowed for the job."
)


def _all(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(decorators), command)


def _section(heading: str, options: dict[str, dict[str, Any]]) -> dict[str, Decorator]:
    return {
        name: click.option(name, cls=SharedOption, section=heading, **settings)
        for name, settings in options.items()
    }


def _text(metavar: str, help: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


def _number(help: str, metavar: str = "N") -> dict[str, Any]:
    return _text(metavar, help, type=int)


def _switch(help: str) -> dict[str, Any]:
    return {"is_flag": True, "help": help}


def _one_of(choices: str, help: str) -> dict[str, Any]:
    """The planner refuses any other word, for the CDK and Python too."""
    offered = completion.among(lambda: choices.split("|"))
    return _text(choices, help, type=str.lower, shell_complete=offered)


_ACCOUNT = _section(
    "Account",
    {
        "--local": _switch("On this machine; never call AWS."),
        "--region": _text("NAME", "AWS region, as for the AWS CLI.", callback=_region),
        "--profile": _text("NAME", "AWS profile, as for the AWS CLI."),
    },
)


def where(command: Command) -> Command:
    """Gives the command `console` and `registry`."""

    @_all(*_ACCOUNT.values())
    @click.pass_obj
    @functools.wraps(command)
    def run(console: Console, /, local: bool, region: str, profile: str, **rest: Any) -> None:
        command(console=console, registry=Registry(console, region, profile, local), **rest)

    return run


_MODEL = {
    "--model": _text(
        "NAME",
        "A name from `models`, ORG/REPO on the hub, or a path.",
        shell_complete=completion.models,
    ),
    "--quant": _text("NAME", "Quantisation, such as Q8_0."),
    "--engine": _one_of("llama.cpp|vllm|ollama", "What serves the model."),
    "--context": _number("Tokens a request: prompt and reply together."),
    "--parallel": _number("Requests that the engine runs at once."),
    "--engine-arg": _text("WORD", "One more word for the engine.", multiple=True),
    "--tuned": _text("SETTINGS|none", "What `tune` printed [what it found for the like]."),
    "--build": _one_of("prebuilt|native", "Which llama.cpp --local runs."),
    "--weights": _text("s3://BUCKET/PREFIX", "Take the model's files from S3."),
    "--revision": _text("COMMIT", "The commit to take from the hub [main]."),
    "--hf-token-secret": _text("NAME", "The secret that holds a hub token."),
}
_HOSTS = {
    "--host": _one_of("graviton|epyc|gpu", "The kind of host."),
    "--instance-type": _text(
        "TYPE",
        "Such as c8g.16xlarge. Repeat it for a fleet.",
        multiple=True,
        shell_complete=completion.instance_types,
    ),
    "--cheapest": _switch("Take what `plan` ranks first."),
    "--spot": _switch("A Spot host, replaced if AWS takes it back."),
    "--hosts": _number("A fleet of so many, on Spot but for --on-demand."),
    "--on-demand": _number("How many of a fleet are never Spot [1]."),
    "--on-demand-percent": _number("The share of the rest that is never Spot [0]."),
    "--no-fallback": _switch("Never buy On-Demand for want of Spot."),
    "--cache-weights": _switch("Keep the weights in S3 for later hosts."),
    "--reserve-cores": _number("Cores to leave for other work on the host."),
    "--reserve-memory": _number("Memory to leave likewise.", "GIB"),
}
_LIMITS = {
    "--ttl": _text("24h|none", f"Remove it after this long [{DEFAULT_TTL}]."),
    "--idle": _text("1h|none", f"Or after this long unused [{DEFAULT_IDLE}]."),
    "--budget": _text("USD|none", "Or before it has cost this much."),
}
_ACCESS = {
    "--name": _text("NAME", "The deployment's name."),
    "--allow": _text("CIDR", "Whom to admit [this machine].", multiple=True),
    "--webui": _switch("Add Open WebUI, reached through `tunnel`."),
    "--certificate-arn": _text("ARN", "Add a load balancer, with this from ACM."),
    "--domain": _text("NAME", "The certificate's name, which you point at the load balancer."),
    "--vpc-id": _text("ID", "Use this VPC of yours, with --subnet-id."),
    "--subnet-id": _text("ID", "A subnet that the host may use.", multiple=True),
    "--private": _switch("No public address: only Session Manager."),
    "--permissions-boundary": _text("ARN", "For every role that it makes."),
    "--kms-key": _text("ARN", "Encrypt the disk and secrets with this key."),
    "--tag": _text("KEY=VALUE", "Tag the resources.", multiple=True),
}
_WHAT = {
    **_section("Model", _MODEL),
    **_section("Hosts", _HOSTS),
    **_section("Limits", _LIMITS),
    **_section("Access", _ACCESS),
}
what = _all(*_WHAT.values(), skip_check)


def some_of_what(*names: str) -> Decorator:
    return _all(*(_WHAT[name] for name in names), skip_check)


def take_given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the flags of `what` from `arguments`, and return those that were used."""
    taken = {field.name: arguments.pop(field.name, None) for field in fields(Options)}
    return {
        key: value
        for key, value in taken.items()
        if value is not False and value is not None and value != ()
    }


def spelled(names: list[str]) -> str:
    return ", ".join(map(flag, names))


def options_from(given: dict[str, Any], local: bool, console: Console) -> Options:
    chosen = dict(given)
    if not local:
        return Options(**{"ttl": DEFAULT_TTL, "idle": DEFAULT_IDLE, **chosen})
    if "model" not in chosen:
        raise click.UsageError("--local needs --model. smollm2-135m is small enough to try.")
    if unused := [key for key in AWS_ONLY if chosen.pop(key, None) is not None]:
        console.note(f"With --local there is no use for {spelled(unused)}.")
    return Options(local=True, **chosen)
