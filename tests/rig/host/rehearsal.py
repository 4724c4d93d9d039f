"""What the tests that boot hosts have in common."""

import json
import re
import signal

from tests.rig.command import ROOT

# With the default of 16 slots, each start would spend seconds on clearing 3 GB of memory.
SMALL = ("--model", "r1-distill-70b", "--parallel", 2)
EMAILS = [
    *(ROOT / "examples/emails.csv", "-o", "out.csv", "--temperature", "0"),
    *("--schema", ROOT / "examples/email.schema.json", "--prompt", "Email: {{ body }}\n\nAs JSON:"),
]


def failure_in(log):
    """The last lines of each stage that a host reported as failed."""
    events = map(json.loads, re.findall(r'(?m)^\{.*"status": "failed".*', log))
    return {event["stage"]: "\n".join(event["lines"]) for event in events}


def stop(running):
    running.process.send_signal(signal.SIGINT)
    return running.ends()
