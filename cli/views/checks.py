"""What `doctor` and `live-check` found."""

from infer_cli.api.results import DoctorResult, LiveCheckResult
from infer_cli.reporting import duration, table


def doctor(result: DoctorResult) -> str:
    from infer_cli.api.deploy.preflight import finding_text

    return "\n".join(map(finding_text, result.findings))


def live_check(result: LiveCheckResult) -> str:
    steps = [
        (s.name, s.result, None if s.seconds is None else duration(s.seconds)) for s in result.steps
    ]
    lines = [table(steps)]
    for verb, name in (("Read", "input"), ("Wrote", "output")) if result.speed else ():
        rate = (result.speed or {})[f"{name}_tokens_per_second"]
        lines.append(
            f"{verb} {rate['measured']} tokens a second. The planner says {rate['planned']}."
        )
    return "\n".join([*lines, f"The report is {result._path}."])
