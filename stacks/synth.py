"""Make the templates and assets that `cdk deploy` would, without the cdk command."""

import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import aws_cdk as cdk

from infer_cli.planning.plan import Plan
from infer_cli.stacks.presets import PRESETS
from infer_cli.userdata.assets import Asset, guard_asset, host_asset, sample_user_data

_one_at_a_time = threading.Lock()  # the CDK's bridge to Node is not safe for threads


class Synthesised(NamedTuple):
    template: str
    tags: dict[str, str]
    staging_template: str
    assets: dict[str, Asset]
    """By their keys in the staging bucket."""

    def write(self, plan: Plan, folder: Path) -> list[Path]:
        """Write everything that would be deployed, for a person to read."""
        host = host_asset(plan)
        folder.mkdir(parents=True, exist_ok=True)
        files = {
            folder / "template.json": self.template,
            folder / "user-data.sh": sample_user_data(plan, host),
            folder / "staging-template.json": self.staging_template,
        }
        for path, text in files.items():
            path.write_text(text, encoding="utf-8", newline="\n")
        return [*files, *host.write(folder / "host"), *guard_asset().write(folder / "guard")]


def synthesise(plan: Plan) -> Synthesised:
    preset = plan.aws.preset
    with _one_at_a_time, tempfile.TemporaryDirectory() as folder:
        # The CDK's own validation would double the time. The tests run it on every preset.
        app = cdk.App(outdir=folder, tree_metadata=False, builtin_cloud_formation_validation=False)
        stack = PRESETS[preset](
            app, preset, env=cdk.Environment(region=plan.aws.region), _plan=plan
        )
        (staging,) = stack.dependencies
        assembly = app.synth()
        template, staging_template = (
            Path(folder, each.template_file).read_text(encoding="utf-8")
            for each in (stack, staging)
        )
        tags = dict(assembly.get_stack_artifact(stack.artifact_id).tags)
    return Synthesised(template, tags, staging_template, stack._assets)
