"""Replace a deployment's key while its hosts run."""

import secrets
import time

from infer_cli.aws.account import patiently
from infer_cli.aws.boot import POLL_SECONDS
from infer_cli.aws.remote import RemoteStack
from infer_cli.errors import InferError
from infer_cli.runtime.limits import KeyChanges

PATIENCE_SECONDS = 240


def rotate(remote: RemoteStack) -> None:
    """Replace the key, and wait until no ready host takes the old one."""
    secret, mark = remote.whole_record().key_secret, time.time_ns() // 10**6
    action = "secretsmanager:PutSecretValue"
    remote.account.call(action, SecretId=secret, SecretString=secrets.token_hex(24))
    remote.change_limits(KeyChanges(key_at=mark))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while behind := [
        host.id
        for host in patiently(remote.instances, POLL_SECONDS)
        if host.alive and host.ready and not (host.key.isdecimal() and int(host.key) >= mark)
    ]:
        if time.monotonic() > deadline:
            name, flags = remote.names.name, remote.account.flags
            raise InferError(
                f"The key was replaced, but {', '.join(behind)} may still take the old one.",
                f"To replace the hosts: infer-cli stop {name} {flags}, and then start it.",
            )
        time.sleep(POLL_SECONDS)
