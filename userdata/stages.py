"""What a boot does, and in what order."""

from typing import NamedTuple

from infer_cli.engines import llamacpp, ollama, vllm
from infer_cli.planning.plan import Plan
from infer_cli.userdata.units import WEBUI_IMAGE

_ENGINE_IMAGES = {vllm.NAME: vllm.IMAGE, ollama.NAME: ollama.IMAGE}
_GPU_CHECKS = {
    vllm.NAME: ["python3", vllm.IMAGE, "-c", "import torch; torch.zeros(1).cuda()"],
    ollama.NAME: ["nvidia-smi", ollama.IMAGE, "-L"],
}


class Stages(NamedTuple):
    """A stage is its name, then the agent's step unless boot.sh does the work itself."""

    first: list[str]
    side_by_side: list[list[str]]
    last: list[str]

    def agent_modules(self) -> list[str]:
        stages = [*self.first, *(stage for lane in self.side_by_side for stage in lane), *self.last]
        return [stage.split()[1].partition(".")[0] for stage in stages if " " in stage]


def images(plan: Plan) -> list[str]:
    engine = _ENGINE_IMAGES.get(plan.serving.engine)
    return [image for image in (engine, plan.aws.webui and WEBUI_IMAGE) if image]


def gpu_check(plan: Plan) -> list[str]:
    """Fails, with Docker's own message, if the image cannot use this driver."""
    run = ["docker", "run", "--rm", "--gpus", "all", "--entrypoint"]
    return [*run, *_GPU_CHECKS[plan.serving.engine]] if plan.aws.gpus else []


def packages(plan: Plan) -> list[str]:
    """Never curl, which conflicts with the image's curl-minimal. The GPU image has Docker."""
    wanted = ["nginx", "ec2-instance-connect", *["python3.11"] * bool(plan.aws.job)]
    if plan.serving.engine == llamacpp.NAME:
        wanted += ["gcc14", "gcc14-c++", "cmake", "make", "git", "python3-pip", "numactl"]
    return [*wanted, "docker"] if images(plan) and not plan.aws.gpus else wanted


def stages(plan: Plan) -> Stages:
    hosting, engine = plan.aws, plan.serving.engine
    first = ["address steps.address"] if hosting.has_address else []
    first += ["disk"] if hosting.gpus else []
    setup = ["keys steps.keys"] + ([] if hosting.gpus else ["cpu topology.arrange"])
    software = ["packages"]
    software += ["build"] if engine == llamacpp.NAME else []
    software += ["image"] if images(plan) else []
    download = f"download {'cache' if hosting.cache_weights else 'weights'}.fetch"
    lanes = [setup, software] + ([] if plan.weights.form == "tag" else [[download]])
    last = ["pull ollama_steps.pull"] if engine == ollama.NAME else []
    last += ["load steps.load", "door steps.proxy"]
    last += ["webui webui.run"] if hosting.webui else []
    last += ["worker job.fetch"] if hosting.job else []
    last += ["announce steps.announce"]
    last += ["job job.start"] if hosting.job else []
    return Stages(first, lanes, [*last, "cache cache.fill"] if hosting.cache_weights else last)
