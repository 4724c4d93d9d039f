"""`jobs`, `results`, `resume` and `cancel`."""

import click

from infer_cli.cli.commands.batch import EXIT_FAILED_ROWS
from infer_cli.cli.options import Call, command, optional
from infer_cli.cli.views import batches
from infer_cli.cli.views.jobs import listing


@command(optional("job"))
def jobs(call: Call, job: str | None) -> None:
    """List detached jobs, with their progress, time left and spend."""
    call.run(call.session.jobs, job, view=listing)


@command(click.Argument(["job"]))
def results(call: Call, job: str) -> None:
    """Write a detached job's output, as an attached batch would have."""
    if call.run(call.session.results, job, view=batches.collected).failed:
        raise click.exceptions.Exit(EXIT_FAILED_ROWS)


@command(click.Argument(["job"]), common="budget hosts host instance_type cheapest yes json region")
def resume(call: Call, job: str) -> None:
    """Start a new fleet for an unfinished job. Flags override those it was submitted with."""
    call.run(call.session.resume, job)


@command(click.Argument(["job"]))
def cancel(call: Call, job: str) -> None:
    """Cancel a detached job and remove its hosts. Its results stay in S3, unless --delete."""
    call.run(call.session.cancel, job)
