"""Who may connect. Changes go straight to the security group, never through the stack."""

import ipaddress
import os
from collections.abc import Iterable
from contextlib import closing
from itertools import product
from typing import Any

from urllib3.util import parse_url

from infer_cli.aws import findings
from infer_cli.aws.account import Account
from infer_cli.aws.remote import RemoteStack
from infer_cli.config.options import Options
from infer_cli.config.values import check_inside
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.transport import NoReply, Transport

PORT, SSH_PORT = 443, 22


def caller_network() -> str:
    url = os.environ.get("INFER_CLI_ADDRESS_URL") or "https://checkip.amazonaws.com"
    try:
        with (
            closing(Transport(Endpoint(url, "", None), {})) as transport,
            transport.send(parse_url(url).path or "/", None, 10) as reply,
        ):
            text = b"".join(reply.blocks).decode(errors="replace")
        if reply.status != 200:
            raise NoReply(f"HTTP {reply.status}")
        return f"{ipaddress.IPv4Address(text.strip())}/32"
    except (NoReply, ValueError) as error:
        raise InferError(
            f"This machine's public IPv4 address could not be found at {url}: {str(error)[:100]}",
            f"Name the address to admit, as in {flag('allow', '203.0.113.7')}.",
        ) from None


def inside(account: Account, options: Options) -> dict[str, Any]:
    """Look up the options that --internal implies: whom to admit, and whether it is private."""
    ours = [{"Name": "vpc-id", "Values": [options.vpc_id]}]
    blocks = account.items(
        "ec2:DescribeVpcs", "Vpcs[].CidrBlockAssociationSet[].CidrBlock", Filters=ours
    )
    tables = account.items("ec2:DescribeRouteTables", "RouteTables", Filters=ours)
    public = all(findings.is_public(subnet, tables) for subnet in options.subnet_id)
    return {"allow": options.allow or tuple(blocks), "private": options.private or not public}


def covers(admitted: Iterable[str], network: str) -> bool:
    wanted = ipaddress.IPv4Network(network)
    return any(wanted.subnet_of(ipaddress.IPv4Network(other)) for other in admitted)


def admitted(remote: RemoteStack) -> list[str]:
    return remote.account.items(
        "ec2:DescribeSecurityGroups",
        f"SecurityGroups[].IpPermissions[] | [?FromPort==`{PORT}`].IpRanges[].CidrIp",
        GroupIds=[remote.whole_record().security_group],
    )


def shut_out(remote: RemoteStack) -> str | None:
    """Explain a connection that timed out, if the caller's address is not admitted."""
    try:
        caller, listed = caller_network(), admitted(remote)
    except InferError:
        return None
    if covers(listed, caller):
        return None
    name = remote.names.name
    admits = f"admits only {', '.join(listed)}" if listed else "admits nobody"
    return (
        f"This machine's address is {caller.removesuffix('/32')}, and {name} {admits}. "
        f"To admit it: infer-cli allow {name} {remote.account.flags}"
    )


def _change(remote: RemoteStack, action: str, harmless: str, networks: Iterable[str]) -> None:
    record = remote.whole_record()
    if record.private and not record.internal:
        raise BadInput(f"{record.name} is private, and has no address.", "Use `infer-cli tunnel`.")
    for network, port in product(networks, (PORT,) if record.internal else (PORT, SSH_PORT)):
        sources = [{"CidrIp": network}]
        rule = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": sources}
        remote.account.call(action, harmless, GroupId=record.security_group, IpPermissions=[rule])


def admit(remote: RemoteStack, networks: Iterable[str]) -> None:
    if remote.whole_record().internal:
        check_inside(networks := list(networks))
    _change(remote, "ec2:AuthorizeSecurityGroupIngress", "InvalidPermission.Duplicate", networks)


def revoke(remote: RemoteStack, networks: Iterable[str]) -> None:
    _change(remote, "ec2:RevokeSecurityGroupIngress", "InvalidPermission.NotFound", networks)
