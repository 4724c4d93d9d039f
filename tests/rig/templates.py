"""Synthesise a stack, and find resources in its template."""

import aws_cdk as cdk
import cdk_nag


def synthesised(build):
    """Raises if cdk-nag finds anything."""
    app = cdk.App()
    stack = build(app)
    cdk.Validations.of(app).add_plugins(cdk_nag.AwsSolutionsChecks(app))
    assembly = app.synth()
    return assembly.get_stack_artifact(stack.artifact_id).template, assembly


def of_type(template, kind):
    return {
        k: v.get("Properties") for k, v in template["Resources"].items() if v["Type"].endswith(kind)
    }


def only(template, kind):
    (properties,) = of_type(template, kind).values()
    return properties
