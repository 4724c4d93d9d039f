"""Small GGUF files with whatever header a test needs."""

import tempfile
from pathlib import Path

import gguf
import numpy as np


def made(*, kind="llama", file_type=7, tensor_type=0, tensors=None, floats=64, **settings):
    """`settings` are under the architecture's name, with __ for a dot."""
    shape = {"block_count": 2, "context_length": 4096, "embedding_length": 512}
    shape |= {"attention__head_count": 8, "attention__head_count_kv": 4}
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "m"), kind)
        writer.add_token_list(["a", "b"])
        writer.add_file_type(file_type)
        for key, value in (shape | settings).items():
            name = key.replace("__", ".")
            add = writer.add_array if isinstance(value, list) else writer.add_uint32
            add(name if name.startswith("split.") else f"{kind}.{name}", value)
        for name, count in (tensors or {"output.weight": floats}).items():
            writer.add_tensor(name, np.zeros(count, np.float32))
            writer.tensors[0][name].dtype = tensor_type
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Path(folder, "m").read_bytes()


def parts(stem, count, **how):
    return {
        f"{stem}-{n + 1:05}-of-{count:05}.gguf": made(split__no=n, split__count=count, **how)
        for n in range(count)
    }
