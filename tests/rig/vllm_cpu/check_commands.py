"""Put command lines through vLLM's own parser, and its checks of a model's config on a GPU.

Nothing is loaded or run, so vLLM's CUDA platform needs only to be told of a card.
It runs in vLLM's environment.

usage: check_commands.py COMMANDS_JSON VERDICTS_JSON
"""

import json
import sys
import types
from pathlib import Path

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common import cli_args
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.models import ModelRegistry, registry
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.encoder_budget import MultiModalBudget
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser


def load_code_for(folders):
    """On a GPU these imports would look for compiled kernels, so they come first."""
    registry._run_in_subprocess = lambda inspect: inspect()
    get_quantization_config("fp8")
    for file in filter(Path.exists, (Path(folder, "config.json") for folder in folders)):
        (architecture,) = json.loads(file.read_text())["architectures"]
        ModelRegistry._try_inspect_model_cls(architecture)


def become_a_gpu():
    sys.modules["vllm._C_stable_libtorch"] = types.ModuleType("kernels")
    from vllm.platforms.cuda import CudaPlatformBase, DeviceCapability

    class Blackwell(CudaPlatformBase):
        """The GPU of g7e, which has every number format."""

        import_kernels = classmethod(lambda cls: None)
        device_count = classmethod(lambda cls: 8)
        get_device_name = classmethod(lambda cls, device_id=0: "NVIDIA RTX PRO 6000")
        get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(12, 0))
        get_device_total_memory = classmethod(lambda cls, device_id=0: 96 * 2**30)
        is_fully_connected = classmethod(lambda cls, device_ids: False)
        is_integrated_gpu = classmethod(lambda cls, device_id=0: False)
        num_compute_units = classmethod(lambda cls, device_id=0: 188)

    current_platform.__class__ = Blackwell


def check(parser, words):
    arguments = parser.parse_args(words)
    cli_args.validate_parsed_serve_args(arguments)
    if arguments.reasoning_parser:
        ReasoningParserManager.get_reasoning_parser(arguments.reasoning_parser)
    if arguments.tool_call_parser:
        ToolParserManager.get_tool_parser(arguments.tool_call_parser)
    arguments.model = arguments.model_tag
    if not Path(arguments.model, "config.json").exists():
        return "parsed"
    engine = AsyncEngineArgs.from_cli_args(arguments)
    config = engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
    if config.scheduler_config.disable_chunked_mm_input:  # a step must then hold a whole item
        MultiModalBudget(config, MULTIMODAL_REGISTRY)
    return "valid"


def verdict(parser, words):
    try:
        return check(parser, words)
    except (Exception, SystemExit) as error:
        return repr(error)


if __name__ == "__main__":
    commands = json.loads(Path(sys.argv[1]).read_text())
    load_code_for({words[0] for words in commands})
    become_a_gpu()
    parser = cli_args.make_arg_parser(FlexibleArgumentParser())
    Path(sys.argv[2]).write_text(json.dumps([verdict(parser, words) for words in commands]))
