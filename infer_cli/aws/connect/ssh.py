"""SSH to a deployment's host, with no key pair and no trust on first use.

The host publishes its key as a tag, and ours is made anew and sent through EC2 Instance Connect.
A private host is reached through Session Manager.
"""

import base64
import io
import json
import logging
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from urllib.parse import urlsplit

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from infer_cli.aws.account import Account, Json
from infer_cli.aws.connect import access
from infer_cli.aws.remote import RemoteStack
from infer_cli.errors import InferError
from infer_cli.http.transport import keep_alive
from infer_cli.runtime.observed import HostState

_RESPONSE = "AWS_SSM_START_SESSION_RESPONSE"
USER = "ec2-user"
TIMEOUT_SECONDS = 15
KEEPALIVE_SECONDS = 30
logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks


def plugin() -> str:
    if found := shutil.which("session-manager-plugin"):
        return found
    raise InferError(
        "A private deployment is reached through AWS's session-manager-plugin, which is missing.",
        "Install it: docs.aws.amazon.com/systems-manager/latest/userguide/"
        "session-manager-working-with-install-plugin.html",
    )


@contextmanager
def _session_manager(account: Account, instance: str) -> Iterator[socket.socket]:
    """Open a socket to an instance's SSH port through Session Manager."""
    program = plugin()
    request: Json = {
        "Target": instance,
        "DocumentName": "AWS-StartSSHSession",
        "Parameters": {"portNumber": ["22"]},
    }
    reply = account.call("ssm:StartSession", **request)
    session = {key: reply[key] for key in ("SessionId", "TokenValue", "StreamUrl")}
    words = [_RESPONSE, account.region, "StartSession", account.profile or "", json.dumps(request)]
    near, far = socket.socketpair()
    with near:
        with far:
            process = subprocess.Popen(
                [program, *words, account.endpoint_of("ssm")],
                stdin=far.fileno(),
                stdout=far.fileno(),
                # The token goes in the environment, where other users cannot read it.
                env={**os.environ, _RESPONSE: json.dumps(session)},
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        try:
            yield near
        finally:
            process.kill()
            process.wait()
            with suppress(InferError):
                account.call("ssm:TerminateSession", SessionId=session["SessionId"])


def _new_key() -> paramiko.Ed25519Key:
    text = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    return paramiko.Ed25519Key(file_obj=io.StringIO(text.decode()))


def _way_to(remote: RemoteStack, host: HostState) -> AbstractContextManager[socket.socket]:
    record = remote.whole_record()
    if record.private:
        return _session_manager(remote.account, host.id)
    address = host.address if record.fleet else urlsplit(record.base_url).hostname
    return keep_alive(socket.create_connection((address, access.SSH_PORT), TIMEOUT_SECONDS))


def _signed_in(
    remote: RemoteStack, wire: socket.socket, instance: str, pinned: str
) -> paramiko.Transport:
    transport, key = paramiko.Transport(wire), _new_key()
    try:
        transport.get_security_options().key_types = ["ssh-ed25519"]
        transport.start_client(timeout=TIMEOUT_SECONDS)
        if transport.get_remote_server_key().asbytes() != base64.b64decode(pinned.split()[-1]):
            raise InferError(
                f"The machine that answered is not {instance}: its SSH host key differs.",
                "Nothing was sent to it. If the host is being replaced, try again shortly.",
            )
        remote.account.call(
            "ec2-instance-connect:SendSSHPublicKey",
            InstanceId=instance,
            InstanceOSUser=USER,
            SSHPublicKey=f"{key.get_name()} {key.get_base64()}",
        )
        transport.auth_publickey(USER, key)
    except BaseException:
        transport.close()
        raise
    transport.set_keepalive(KEEPALIVE_SECONDS)
    return transport


def reachable(remote: RemoteStack, only: str | None = None) -> list[HostState]:
    """List the hosts that serve, or else one that has got as far as publishing its key."""
    name = remote.names.name
    hosts = [h for h in remote.instances() if h.alive and h.ssh_key and only in (None, h.id)]
    if not hosts:
        host = f"host {only}" if only else "host"
        raise InferError(
            f"{name} has no {host} to connect to now.", f"See `infer-cli status {name}`."
        )
    return [h for h in hosts if h.serves] or hosts[:1]


@contextmanager
def connect(remote: RemoteStack, host: HostState | None = None) -> Iterator[paramiko.Transport]:
    name, host = remote.names.name, host or reachable(remote)[0]
    with ExitStack() as held:
        try:
            wire = held.enter_context(_way_to(remote, host))
            transport = _signed_in(remote, wire, host.id, str(host.ssh_key))
        except (OSError, EOFError, paramiko.SSHException) as error:
            cause = None if remote.whole_record().private else access.shut_out(remote)
            raise InferError(f"SSH to {name} failed: {error}", cause or "") from None
        try:
            yield held.enter_context(closing(transport))
        except (EOFError, paramiko.SSHException) as error:
            raise InferError(f"The connection to {name} was lost. {error}".strip()) from None
