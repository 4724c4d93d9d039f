"""What --notify publishes when a job's fleet stops."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from infer_cli.runtime.limits import BUDGET, JOB_DONE, GuardState


def message(
    notice: Mapping[str, Any], state: GuardState, delivery: Mapping[str, Any], region: str
) -> dict[str, Any]:
    """The request to SNS. `delivery` is the note that a host leaves after writing the output."""
    written = bool(delivery) and not delivery.get("error")
    reason = delivery.get("error") or " ".join(filter(None, [f"{state.stopped}.", state.failure]))
    status = "out_of_budget" if state.stopped == BUDGET else "failed"
    if written or (state.stopped == JOB_DONE and not delivery):
        status, reason = "done", None
    elif status == "out_of_budget":
        reason += f" To go on: infer-cli resume {notice['job']} --region {region}"
    fields = {
        "version": 1,
        "job": notice["job"],
        "status": status,
        "reason": reason,
        "output": notice["output"] if written else None,
        "rows": delivery.get("rows"),
        "failed": delivery.get("failed"),
        "usd": round(state.spent, 2),
    }
    return {
        "TopicArn": notice["topic"],
        "Subject": f"infer-cli: {notice['job']}: {status.replace('_', ' ')}",
        "Message": json.dumps(fields),
        "MessageAttributes": {"status": {"DataType": "String", "StringValue": status}},
    }
