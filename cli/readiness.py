"""Wait for a deployment, which on this machine may be one that gives only embeddings."""

import time
from contextlib import closing, suppress

from infer_cli.cli.batch_engines import EMBEDDING_FLAGS
from infer_cli.deployment.base import Deployment, Status
from infer_cli.errors import InferError
from infer_cli.http.client import EMBEDDINGS, Client, NoReply
from infer_cli.local.deployment import LOAD_TIMEOUT_SECONDS, LocalDeployment
from infer_cli.reporting import Reporter


def embeds(status: Status) -> bool:
    return bool(EMBEDDING_FLAGS.intersection(status.engine_command or ()))


def wait(deployment: Deployment, reporter: Reporter) -> None:
    """`Deployment.wait` asks for a completion, which an embedding model can never give."""
    if not (isinstance(deployment, LocalDeployment) and embeds(status := deployment.status())):
        return deployment.wait(reporter)
    deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
    while status.state == "starting" and time.monotonic() < deadline:
        time.sleep(0.2)
        status = deployment.status()
    if status.state == "failed":
        return deployment.wait(reporter)  # which clears it away, and shows the engine's last words
    complaint = status.detail or "it hung up"
    with closing(Client(deployment.endpoint())) as client, suppress(NoReply):
        if (reply := client.complete(EMBEDDINGS, {"input": "Hi"})).status == 200:
            return reporter.note(f"{client.endpoint.model} gives embeddings.")
        complaint = reply.complaint
    deployment.down(Reporter())
    raise InferError(f"The engine gives no embeddings: {complaint}", "Check any --engine-arg.")
