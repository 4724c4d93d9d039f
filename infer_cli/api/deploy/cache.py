"""`cache`: the weights that --cache-weights keeps in S3."""

from infer_cli.api.call import Context
from infer_cli.api.results import CacheResult
from infer_cli.aws.bucket import Bucket, usd_per_month
from infer_cli.errors import BadInput
from infer_cli.naming import WEIGHTS_PREFIX
from infer_cli.reporting import suggestion


def cache(context: Context, repo: str | None, clear: bool, create: bool) -> CacheResult:
    if context.registry.local_only:
        raise BadInput("This cache is in S3.", "This machine's is the folder INFER_CLI_CACHE.")
    bucket = Bucket(context.registry.account)
    if create:
        bucket.ensure()
    held = [
        dict(zip(("repo", "revision", "quant"), folder.rsplit("/", 2), strict=False))
        | {"bytes": count, "usd_per_month": usd_per_month(count)}
        for folder, count in sorted(bucket.sizes(WEIGHTS_PREFIX).items())
    ]
    chosen = [entry for entry in held if repo in (None, entry["repo"])]
    if repo and not chosen:
        hint = suggestion(repo, (str(entry["repo"]) for entry in held))
        raise BadInput(f"{repo} is not in the cache.{hint}")
    if clear and chosen:
        context.consent.to_change(f"Delete {len(chosen)} cached model(s)?")
        bucket.clear(WEIGHTS_PREFIX + (f"{repo}/" if repo else ""))
    said = "Deleted these." if clear and chosen else "" if chosen else "No weights are cached."
    context.reporter.note(f"s3://{bucket.name}/{WEIGHTS_PREFIX} {said}".strip())
    return CacheResult({"bucket": bucket.name, "cleared" if clear else "weights": chosen})
