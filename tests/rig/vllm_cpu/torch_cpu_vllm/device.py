import os
from unittest import mock

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.utils import cpu_resource_utils

# A rehearsed host has no lscpu.
cpu_resource_utils._get_cpu_list = cpu_resource_utils._synthesize_cpu_list


class TorchCpu(CpuPlatform):
    supported_dtypes = property(lambda _: [torch.float32])  # bfloat16 is slow without AVX-512

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def pre_register_and_update(cls, parser=None):
        from vllm.model_executor.models import registry

        # Only CUDA needs a model to be inspected in a new process, which imports everything again.
        registry._run_in_subprocess = lambda inspect: inspect()

    @classmethod
    def uses_standalone_cpu_model_runner(cls):
        return True  # vLLM's own runner for CPUs without Triton

    @classmethod
    def check_and_update_config(cls, config):
        from vllm.config import CompilationMode

        config.compilation_config.mode = CompilationMode.NONE
        config.compilation_config.custom_ops = ["none"]
        config.kernel_config.enable_jit_warmup = False
        config.parallel_config.worker_cls = "torch_cpu_vllm.worker.Worker"
        with mock.patch("vllm.triton_utils.HAS_TRITON", True):
            super().check_and_update_config(config)
        config.parallel_config.distributed_executor_backend = "uni"  # one process fewer
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # and it need not import again
