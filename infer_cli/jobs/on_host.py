"""The worker as a host runs it, from the bundle."""

import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from infer_cli.aws.account import Account
from infer_cli.aws.bucket import Bucket
from infer_cli.batch.send.runner import in_flight_for
from infer_cli.errors import InferError
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.jobs.folder import JobFolder, Manifest
from infer_cli.jobs.lease import Queue
from infer_cli.jobs.worker import Pace, Worker
from infer_cli.naming import LEASE_SECONDS, TUNNEL_URL
from infer_cli.process_settings import own_process
from infer_cli.reporting import Reporter
from infer_cli.runtime.agent.host import BUSY, api_key, settings


class _Printer(Reporter):
    def note(self, text: str) -> None:
        print(text, flush=True)


def _deliver(folder: JobFolder, manifest: Manifest) -> bool:
    if not manifest.delivers:
        return True
    from infer_cli.jobs.delivery import deliver  # only such a job's hosts have what it imports

    return deliver(folder, manifest, LEASE_SECONDS, _Printer(), BUSY.touch)


def main() -> None:
    own_process()
    config = settings()
    account, notice = Account(config["region"], None), Path(config["draining"])
    folder = JobFolder(Bucket(account, config["bucket"].split("-")[2]), config["job"])
    manifest = folder.manifest()
    # A shutdown gives no grace, but the shards are still saved and released.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        engine = Endpoint(TUNNEL_URL, api_key(), config["model"])
        ending = None
        if manifest:
            ending = Worker(
                folder,
                manifest,
                Queue(account, config["queue"], LEASE_SECONDS),
                Client(engine),
                concurrency=in_flight_for(config["parallel"]),
                must_go=notice.exists,
                reporter=_Printer(),
                pace=Pace(),
                label_field=config["label_field"],
                deliver=partial(_deliver, folder, manifest),
            ).run()
        if ending == "left":
            time.sleep(LEASE_SECONDS)
        else:
            step = "job.spare" if ending == "spare" else "job.finish"
            subprocess.run(["/usr/bin/python3", "/opt/infer", step], check=False)


if __name__ == "__main__":
    try:
        main()
    except InferError as error:
        sys.exit(str(error))
