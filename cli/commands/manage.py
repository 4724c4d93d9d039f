"""The commands that look at, change and remove what runs."""

import click

from infer_cli.api.handle import DeploymentHandle
from infer_cli.cli.options import Call, command, optional
from infer_cli.cli.views import deployments, models


@command()
def ls(call: Call) -> None:
    """List the deployments on this machine and in the region, with spend and time left."""

    def show(found: list[DeploymentHandle]) -> None:
        call.show([deployment.last_status() for deployment in found], deployments.list_text)
        for deployment in found:
            if deployment.state == "expired":
                call.console.note(f"{deployment.name}: {deployment.detail}")

    with call.showing_partial(show):
        found = call.session.deployments(**call.options)
    show(found)


@command(optional())
def status(call: Call, name: str | None) -> None:
    """Show a deployment's stage, health, cost and time left."""
    call.show(call.deployment(name).status(), deployments.status_text)


@command(optional())
def extend(call: Call, name: str | None) -> None:
    """Change a deployment's lifetime, idle limit or budget, without restarting its hosts.

    \b
      infer-cli extend --by 4h
      infer-cli extend --budget 50
    """
    call.run(call.deployment(name).extend, view=deployments.status_text)


@command(optional())
def stop(call: Call, name: str | None) -> None:
    """Stop a deployment's hosts, and keep its address, key and certificate.

    Requests in flight finish first. Its lifetime and budget go on counting. `down` removes it all.
    """
    call.run(call.deployment(name).stop, view=deployments.status_text)


@command(optional())
def start(call: Call, name: str | None) -> None:
    """Give a stopped deployment its hosts again, and wait until it answers."""
    call.run(call.deployment(name).start, view=deployments.status_text)


@command(optional())
def rotate_key(call: Call, name: str | None) -> None:
    """Replace a deployment's key. Its hosts go on running, and refuse the old one."""
    found = call.deployment(name)
    said = f"The old key no longer works. For the new one: infer-cli env {found.name} {found.flags}"
    call.run(found.rotate_key, view=lambda _: said)


@command(click.Argument(["words"], nargs=-1, metavar="[NAME] [HOSTS]"))
def scale(call: Call, words: tuple[str, ...]) -> None:
    """Change how many hosts a fleet has."""
    names = [word for word in words if not word.isdecimal()]
    sizes = [int(word) for word in words if word.isdecimal()]
    if (
        names[1:]
        or sizes[1:]
        or (sizes and click.get_current_context().params["hosts"] is not None)
    ):
        raise click.UsageError("Give one name and one number of hosts.")
    call.options |= {"hosts": sizes[0]} if sizes else {}
    call.run(call.deployment(next(iter(names), None)).scale, view=deployments.status_text)


@command(click.Argument(["words"], nargs=-1, metavar="[NAME] [CIDR]..."))
def allow(call: Call, words: tuple[str, ...]) -> None:
    """Let addresses connect to a deployment. With no CIDR, it admits this machine."""
    name = words[0] if words and words[0][:1].isalpha() else None
    call.run(
        call.deployment(name).allow,
        *words[bool(name) :],
        view=lambda now: f"{now.name} admits {', '.join(now.allow) or 'nobody'}.",
    )


@command(optional())
def down(call: Call, name: str | None) -> None:
    """Remove a deployment, check that nothing of it is left, and say what it cost.

    One that you did not start goes only if you name it, or agree to a question that lists it.
    --yes does not answer that question.
    """
    call.run(call.session.down, name, view=lambda _: "")


@command(optional("repo"))
def cache(call: Call, repo: str | None) -> None:
    """List or clear the weights that --cache-weights keeps in S3."""
    call.run(call.session.cache, repo, view=models.cached)


@command()
def live_check(call: Call) -> None:
    """Try a whole deployment in your account, under a budget of $1, and write a report.

    It starts the smallest model on a Graviton host with 4 vCPUs, runs a batch of eight made-up
    rows, times it, and removes everything, even after a failure or Ctrl-C. The report is for a bug
    report: keys, account ids and addresses are taken out. With --endpoint bedrock, it sends the
    rows there instead, for at most $0.05.
    """
    call.run(call.session.live_check)
