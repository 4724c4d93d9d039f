"""Make the template that `cdk deploy` would, without the cdk command."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import aws_cdk as cdk

from infer_cli.errors import BadInput
from infer_cli.planning.plan import Plan
from infer_cli.stacks.presets import PRESETS
from infer_cli.userdata.render import user_data

TEMPLATE_BYTES = 51200


class Synthesised(NamedTuple):
    template: str
    tags: dict[str, str]

    def write(self, plan: Plan, folder: Path) -> list[Path]:
        """Write everything that would be deployed, for a person to read."""
        # Indented no further, so that the file itself is within CloudFormation's limit.
        readable = json.dumps(json.loads(self.template), indent=0)
        folder.mkdir(parents=True, exist_ok=True)
        files = {
            folder / "template.json": readable + "\n",
            folder / "user-data.sh": user_data(plan),
        }
        for path, text in files.items():
            path.write_text(text, encoding="utf-8", newline="\n")
        return list(files)


def synthesise(plan: Plan) -> Synthesised:
    preset = plan.aws.preset
    with tempfile.TemporaryDirectory() as folder:
        app = cdk.App(outdir=folder, tree_metadata=False)
        stack = PRESETS[preset](
            app, preset, env=cdk.Environment(region=plan.aws.region), _plan=plan
        )
        artifact = app.synth().get_stack_artifact(stack.artifact_id)
        template = json.dumps(artifact.template, separators=(",", ":"))
        if len(template) > TEMPLATE_BYTES:
            raise BadInput(
                f"The stack's template would have {len(template):,} bytes, "
                f"and CloudFormation takes {TEMPLATE_BYTES:,}.",
                "Give fewer or shorter --tag, --engine-arg or --allow. "
                "`infer-cli allow` can admit more addresses afterwards.",
            )
        return Synthesised(template, dict(artifact.tags))
