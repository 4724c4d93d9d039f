"""S3 as a batch sees it, with the jobs that may hold a claim on its output."""

import time
from collections.abc import Iterator

from infer_cli.aws.account import Account
from infer_cli.aws.bucket import Bucket
from infer_cli.aws.objects import Objects
from infer_cli.batch.protocol.request import Request
from infer_cli.batch.storage import Job
from infer_cli.errors import InferError
from infer_cli.http.replies import Reply
from infer_cli.jobs import transfer
from infer_cli.jobs.folder import JobFolder


class BatchStore(Objects):
    def _folder(self, job: Job) -> JobFolder:
        return JobFolder(Bucket(Account(job.region, self._account.profile)), job.name)

    def answers_of(self, job: Job) -> Iterator[tuple[str, Request, Reply]]:
        folder = self._folder(job)
        if (manifest := folder.manifest()) and not folder.receipt():
            yield from ((manifest.model_id, *one) for one in transfer.answers(folder, manifest))

    def is_running(self, job: Job) -> bool:
        from infer_cli.jobs.progress import progress

        try:
            manifest = (folder := self._folder(job)).manifest()
            return bool(manifest and progress(folder, manifest, time.time()).is_live)
        except InferError as error:
            raise InferError(
                f"The job {job.name} has claimed this output, and cannot be seen. {error.message}",
                "Run this once with a login that can run `infer-cli jobs`.",
            ) from None
