"""`doctor --endpoint bedrock`: find out whether a batch could run there."""

from contextlib import closing

from infer_cli.api.batch import bedrock
from infer_cli.api.call import Context
from infer_cli.aws import findings
from infer_cli.aws.bedrock import ACTION
from infer_cli.aws.findings import Finding
from infer_cli.batch.protocol.bedrock import body_of, tier_of
from infer_cli.batch.protocol.request import Request
from infer_cli.batch.send.bedrock import THROTTLED, complaint_of
from infer_cli.catalog.bedrock import Offer, models
from infer_cli.errors import InferError
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT
from infer_cli.http.transport import NoReply

_HELLO = Request(None, CHAT, {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 16})


def _access(endpoint: Endpoint, offer: Offer) -> Finding:
    """Send one request. Nothing else shows that the account may use the model."""
    try:
        with closing(Client(endpoint)) as client:
            reply = client.complete(CHAT, body_of(_HELLO, offer), stream=False)
    except NoReply as error:
        said = f"{endpoint.address} cannot be reached: {error}"
        return Finding("bedrock", "error", said, "Check the network.")
    if reply.status in THROTTLED:
        said = f"Bedrock is throttling. {complaint_of(reply)}"
        return Finding("bedrock", "warning", said, "If that lasts, ask AWS Support for a quota.")
    if reply.status != 200:
        fix = f"It needs a current login with {ACTION}, which `infer-cli doctor --policy` grants."
        return Finding("bedrock", "error", f"Bedrock refuses. {complaint_of(reply)}", fix)
    said = f"It answered one request at the tier {tier_of(reply)}, for under $0.0001."
    return Finding("bedrock", "ok" if tier_of(reply) == offer.tier else "warning", said)


def findings_for(context: Context, model: str | None) -> list[Finding]:
    found, check = list[Finding](), "model"
    try:
        offer = bedrock.offer_in(context, model or models()[0])
        found.append(Finding(check, "ok", f"Bedrock serves {offer.model} in {offer.region}."))
        check = "credentials"
        return [*found, _access(bedrock.endpoint_for(offer, context.registry.profile), offer)]
    except InferError as error:
        return [*found, findings.failed(check, error)]
