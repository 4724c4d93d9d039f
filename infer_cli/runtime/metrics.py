"""The metrics that hosts send to CloudWatch. Users' alarms depend on these names."""

from __future__ import annotations

NAMESPACE, DIMENSION = "infer-cli", "Deployment"
REQUESTS, ERRORS = "Requests", "Errors"
INPUT_TOKENS, OUTPUT_TOKENS = "InputTokens", "OutputTokens"
IN_FLIGHT, WAITING = "RequestsInFlight", "RequestsWaiting"
COUNTS = (REQUESTS, ERRORS, INPUT_TOKENS, OUTPUT_TOKENS)  # of one host in one minute
LEVELS = (IN_FLIGHT, WAITING)  # one host's mean over that minute; the first includes the second


def dimensions(deployment: str) -> list[dict[str, str]]:
    return [{"Name": DIMENSION, "Value": deployment}]
