"""S3 as a batch sees it, with the jobs that may hold a claim on its output."""

import time

from infer_cli.aws.account import Account
from infer_cli.aws.bucket import Bucket
from infer_cli.aws.objects import Objects
from infer_cli.batch.storage import Job
from infer_cli.errors import InferError


class BatchStore(Objects):
    def is_running(self, job: Job) -> bool:
        from infer_cli.jobs.folder import JobFolder
        from infer_cli.jobs.progress import progress

        try:
            folder = JobFolder(Bucket(Account(job.region, self._account.profile)), job.name)
            manifest = folder.manifest()
            return bool(manifest and progress(folder, manifest, time.time()).is_live)
        except InferError as error:
            raise InferError(
                f"The job {job.name} has claimed this output, and cannot be seen. {error.message}",
                "Run this once with a login that can run `infer-cli jobs`.",
            ) from None
