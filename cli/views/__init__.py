"""Results as text."""

from infer_cli.api import results


def screen(result: results.Printable) -> str:
    """Write what a command prints for this result."""
    from infer_cli.cli.views import batches, checks, jobs, measuring, plans

    match result:
        case results.PlanResult():
            return plans.plan(result)
        case results.Preview():
            return plans.preview(result)
        case results.BatchEstimate():
            return plans.estimate(result)
        case results.JobStatus():
            return jobs.status(result)
        case results.CompareResult():
            return batches.compared(result)
        case results.BenchResult():
            return measuring.bench(result)
        case results.DoctorResult():
            return checks.doctor(result)
        case results.LiveCheckResult():
            return checks.live_check(result)
    raise TypeError(type(result))
