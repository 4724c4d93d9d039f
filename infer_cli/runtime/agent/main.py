"""usage: agent stage NAME COMMAND... | agent MODULE.STEP"""

from __future__ import annotations

import importlib
import subprocess
import sys

from infer_cli.errors import StepError
from infer_cli.runtime.agent.host import Host
from infer_cli.runtime.agent.stage import run_stage


def main() -> None:
    action, *arguments = sys.argv[1:]
    try:
        if action == "stage":
            sys.exit(run_stage(Host(), arguments[0], arguments[1:]))
        module, step = action.split(".")
        getattr(importlib.import_module(f".{module}", __package__), step)(Host())
    except (StepError, OSError, subprocess.SubprocessError) as error:
        sys.stdout.flush()
        sys.exit(str(error))
