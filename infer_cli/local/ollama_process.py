"""Run Ollama behind its adapter, for as long as Ollama lives.

usage: ollama_process BINARY ADAPTER_ARGUMENT...
"""

import signal
import subprocess
import sys
import threading

from infer_cli.runtime.ollama.adapter import Adapter

if __name__ == "__main__":
    threading.Thread(target=Adapter(*sys.argv[2:]).run, daemon=True).start()
    with subprocess.Popen([sys.argv[1], "serve"]) as engine:
        signal.signal(signal.SIGTERM, lambda *_: engine.terminate())
