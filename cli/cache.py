"""`cache`."""

import click

from infer_cli.api.registry import Registry
from infer_cli.aws.bucket import Bucket, usd_per_month
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.tables import table
from infer_cli.cli.usage import Command
from infer_cli.errors import BadInput
from infer_cli.naming import WEIGHTS_PREFIX
from infer_cli.reporting import size, suggestion


@click.command(cls=Command)
@click.argument("repo", required=False)
@click.option("--clear", is_flag=True, help="Delete them, or only those of REPO.")
@click.option("--create", is_flag=True, help="Make the bucket, which `cdk deploy` cannot.")
@flags.yes
@flags.as_json
@flags.where
def cache(
    console: Console,
    registry: Registry,
    repo: str | None,
    clear: bool,
    create: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """List or clear the weights that --cache-weights keeps in S3."""
    if registry.local_only:
        raise click.UsageError("This cache is in S3. This machine's is the folder INFER_CLI_CACHE.")
    bucket = Bucket(registry.account)
    if create:
        bucket.ensure()
    held = [
        dict(zip(("repo", "revision", "quant"), folder.rsplit("/", 2), strict=False))
        | {"bytes": count, "usd_per_month": usd_per_month(count)}
        for folder, count in sorted(bucket.sizes(WEIGHTS_PREFIX).items())
    ]
    chosen = [entry for entry in held if repo in (None, entry["repo"])]
    if repo and not chosen:
        raise BadInput(
            f"{repo} is not in the cache.{suggestion(repo, (str(e['repo']) for e in held))}"
        )
    if clear and chosen:
        console.confirm(f"Delete {len(chosen)} cached model(s)?", yes)
        bucket.clear(WEIGHTS_PREFIX + (f"{repo}/" if repo else ""))
    rows = [
        [
            e["repo"],
            e.get("quant"),
            str(e.get("revision"))[:7],
            size(float(e["bytes"])),
            e["usd_per_month"],
        ]
        for e in chosen
    ]
    said = "Deleted these." if clear and chosen else "" if chosen else "No weights are cached."
    console.note(f"s3://{bucket.name}/{WEIGHTS_PREFIX} {said}".strip())
    text = table([("REPOSITORY", "QUANT", "REVISION", "SIZE", "$/MONTH"), *rows]) if rows else ""
    console.result(
        text, {"bucket": bucket.name, "cleared" if clear else "weights": chosen}, as_json
    )
