"""What a boot does, and in what order."""

from typing import NamedTuple

from infer_cli.planning.plan import Plan
from infer_cli.userdata.units import WEBUI_IMAGE, engine_setup


class Stages(NamedTuple):
    """A stage is its name, then the agent's step unless boot.sh does the work itself."""

    first: list[str]
    side_by_side: list[list[str]]
    last: list[str]


def images(plan: Plan) -> list[str]:
    return [image for image in (plan.engine.image, plan.aws.webui and WEBUI_IMAGE) if image]


def gpu_check(plan: Plan) -> list[str]:
    """Make the command that fails, with Docker's message, if the image cannot use the driver."""
    if not (plan.aws.gpus and plan.engine.image):
        return []
    program, *words = engine_setup(plan).gpu_check
    run = ["docker", "run", "--rm", "--gpus", "all", "--entrypoint", program]
    return [*run, plan.engine.image, *words]


def programs(plan: Plan) -> dict[str, str]:
    """Map each program that a boot needs before its packages are installed to its package.

    Left out are those without which the image could not run user-data: bash, coreutils, systemd,
    dnf and its Python, and curl, which rpm requires.
    """
    found = {"aws": "awscli-2", "openssl": "openssl", "useradd": "shadow-utils", "sudo": "sudo"}
    if plan.aws.gpus:
        disk = dict.fromkeys(("blkid", "mount", "mountpoint"), "util-linux")
        return found | disk | {"mkfs.xfs": "xfsprogs", "docker": "docker"}
    return found | {"taskset": "util-linux", "sysctl": "procps-ng"}


def packages(plan: Plan) -> list[str]:
    """List the packages to install. curl would conflict with the image's curl-minimal."""
    wanted = ["nginx", "ec2-instance-connect"]
    wanted += ["python3.11"] if plan.aws.job else []
    wanted += ["python3.11-pip"] if plan.aws.job_output else []
    wanted += engine_setup(plan).packages
    return [*wanted, "docker"] if images(plan) and not plan.aws.gpus else wanted


def stages(plan: Plan) -> Stages:
    hosting, engine = plan.aws, engine_setup(plan)
    first = ["address steps.address"] if hosting.has_address else []
    first += ["disk disk.prepare"] if hosting.gpus else []
    setup = ["keys keys.fetch", f"{'settings' if hosting.gpus else 'cpu'} topology.arrange"]
    software = ["packages", *engine.install_stages]
    software += ["image"] if images(plan) else []
    lanes = [setup, software] + ([] if plan.weights.form == "tag" else [["download weights.fetch"]])
    last = [*engine.load_stages, "load steps.load", "proxy steps.proxy"]
    last += ["webui webui.run"] if hosting.webui else []
    last += ["worker job.fetch"] if hosting.job else []
    last += ["announce steps.announce"]
    last += ["job job.start"] if hosting.job else []
    last += ["cache weights.fill_cache"] if hosting.cache_weights else []
    return Stages(first, lanes, last)
