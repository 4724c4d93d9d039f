"""The CDK app behind `cdk deploy`."""

import json
import os
import sys

# First, so that the CDK finds the Node that pip installed.
from infer_cli.stacks.presets import add_presets  # isort: skip

import aws_cdk as cdk

from infer_cli import InferError
from infer_cli.config.spelling import as_context_key, spelled
from infer_cli.stacks.context import check_keys

try:
    check_keys(json.loads(os.environ.get("CDK_CONTEXT_JSON", "{}")))
    app = cdk.App()
    with spelled(as_context_key):
        add_presets(app)
except InferError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)
app.synth()
