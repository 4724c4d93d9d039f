"""Signatures, schemas and bodies, each held to the stand-in's reading of AWS's documents."""

import json
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import jsonschema
import pytest

from infer_cli.aws.bedrock import Login, address
from infer_cli.batch.protocol import bedrock as protocol
from infer_cli.batch.protocol.bedrock_schema import for_bedrock
from infer_cli.batch.protocol.request import Request
from infer_cli.batch.send.bedrock import Pace
from infer_cli.catalog.bedrock import listed, models, offer_for
from infer_cli.errors import BadInput
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT, Reply
from tests.rig.bedrock import MODELS, Refusal, check_schema

HI = {"messages": [{"role": "user", "content": "Grüße"}]}
OSS = offer_for("gpt-oss-20b")
TEXT = {"type": "string"}


def an_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def ask(server, body, offer=OSS, **changes):
    endpoint = Endpoint(server.url + offer.path, "", offer.id, signer=Login("us-east-1", None))
    with closing(Client(replace(endpoint, **changes))) as client:
        return client.complete(CHAT, body, stream=False)


@pytest.mark.parametrize("model", models())
def test_each_model_has_the_right_id_route_and_price(bedrock, model):
    offer = offer_for(model)
    reply = ask(bedrock, protocol.body_of(Request(None, CHAT, HI), offer), offer)
    assert (reply.status, reply.body["service_tier"]) == (200, "flex")
    assert protocol.usd_of(reply, offer) == pytest.approx(bedrock.usd)
    assert len(models()) == len(MODELS)


def test_an_offer_is_for_one_region_and_never_for_a_legacy_model():
    assert offer_for("gpt-oss:20b", "eu-west-2").output == 0.235
    assert offer_for("gemma-4-31b", "eu-west-2") is offer_for("llama-3.3-70b") is None
    assert listed("llama-3.3-70b").usd(10**6, 1, 1) == 0.72
    assert OSS._replace(tier="default").usd(2, 10**6, 10**6) == pytest.approx(0.74)


def test_the_address_is_the_regions_own_unless_it_is_replaced(monkeypatch, tmp_path):
    assert address("eu-west-1", None) == "http://127.0.0.1:9"
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert address("eu-west-1", None) == "https://bedrock-mantle.eu-west-1.api.aws"
    (config := tmp_path / "config").write_text("[profile p]\nendpoint_url = http://127.0.0.1:8/\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    assert address("eu-west-1", "p") == "http://127.0.0.1:8"
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_MANTLE", "127.0.0.1:8")
    with pytest.raises(BadInput, match="is not a URL"):
        address("eu-west-1", "p")
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    assert address("eu-west-1", "p") == "https://bedrock-mantle.eu-west-1.api.aws"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize(("secret", "status"), [("testing", "200"), ("wrong", "401")])
def test_the_stand_in_and_curl_agree_on_signatures(bedrock, secret, status):
    signing = ("--aws-sigv4", "aws:amz:us-east-1:bedrock-mantle", "--user", f"testing:{secret}")
    body = ("-H", "Content-Type: application/json", "-d", json.dumps(HI | {"model": OSS.id}))
    words = ["curl", "-qs", "-o", "reply", "-w", "%{http_code}", *signing, *body]
    ran = subprocess.run([*words, bedrock.url + CHAT], capture_output=True, text=True, check=True)
    assert ran.stdout == status


def test_our_signature_is_the_one_that_aws_crt_makes(monkeypatch):
    from datetime import UTC, datetime
    from io import BytesIO

    from awscrt import auth, http

    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    host, content = "bedrock-mantle.eu-west-1.api.aws", json.dumps(HI).encode()
    ours = Login("eu-west-1", None).headers("POST", f"https://{host}{CHAT}", content)
    config = auth.AwsSigningConfig(
        credentials_provider=auth.AwsCredentialsProvider.new_static("testing", "testing", "token"),
        region="eu-west-1",
        service="bedrock-mantle",
        date=datetime.strptime(ours["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC),
    )
    request = http.HttpRequest("POST", CHAT, http.HttpHeaders([("Host", host)]), BytesIO(content))
    assert dict(auth.aws_sign_request(request, config).result().headers) == ours | {"Host": host}


def test_the_stand_in_rejects_a_bad_signature_model_route_tier_or_schema(bedrock):
    bounded = {"type": "json_schema", "json_schema": {"schema": {"type": "integer", "minimum": 1}}}
    assert ask(bedrock, HI).status == 200
    assert ask(bedrock, HI, signer=None).status == 401
    assert ask(bedrock, HI, signer=Login("us-west-2", None)).status == 401
    assert ask(bedrock, HI, model="openai.gpt-oss-20b-1:0").status == 404
    assert ask(bedrock, HI, model="google.gemma-4-31b").status == 400
    assert ask(bedrock, HI | {"service_tier": "batch"}).status == 400
    assert ask(bedrock, HI | {"response_format": bounded}).status == 400
    bedrock.logins["testing"] = "another secret", None
    assert ask(bedrock, HI).status == 401


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"type": "integer", "minimum": 1, "multipleOf": 2}, 2, "2"),
        ({"type": ["string", "null"], "pattern": "^a", "maxLength": 3, "default": None}, None, 1),
        ({"type": "array", "items": TEXT, "minItems": 2, "maxItems": 3}, ["a", "b"], []),
        ({"oneOf": [an_object(minimum=TEXT), {"type": "null"}]}, {"minimum": "a"}, {}),
        ({"type": "string", "anyOf": [{"maxLength": 1}, {"format": "iri"}]}, "a", 1),
        ({"allOf": [an_object(a=TEXT), an_object(b=TEXT)]}, {"a": "", "b": ""}, {"a": ""}),
        ({"$ref": "#/$defs/size"}, "big", "huge"),
    ],
)
def test_a_schema_is_loosened_until_bedrock_takes_it(schema, right, wrong):
    whole = an_object(field=schema) | {"$defs": {"size": {"enum": ["big", "small"]}}}
    with pytest.raises(Refusal):
        check_schema(whole)
    check_schema(taken := for_bedrock(whole))
    validator = jsonschema.Draft202012Validator(taken)
    assert validator.is_valid({"field": right})
    assert not validator.is_valid({"field": wrong})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "object", "additionalProperties": TEXT},
        an_object(a=TEXT) | {"required": ["a", "b"]},
        an_object(a=TEXT) | {"anyOf": [an_object(b=TEXT)]},
        {"type": "array", "items": {"$ref": "#"}},
        {"type": "array", "prefixItems": [TEXT]},
        {"enum": [[1], [2]]},
        {},
    ],
    ids=str,
)
def test_a_schema_that_closing_would_spoil_is_only_shown_to_the_model(bedrock, schema):
    described = {"name": "own", "schema": an_object(field=schema)}
    request = Request(None, CHAT, HI | {"response_format": {"json_schema": described}})
    assert ask(bedrock, body := protocol.body_of(request, OSS)).status == 200
    assert body["response_format"] == {"type": "json_object"}
    assert json.dumps(schema, separators=(",", ":")) in body["messages"][0]["content"]


@pytest.mark.parametrize("field", [{"type": "integer", "maximum": 9}, {"type": "object"}])
def test_a_strict_tool_is_sent_in_a_form_that_it_takes(bedrock, field):
    function = {"name": "f", "strict": True, "parameters": an_object(field=field)}
    body = HI | {"tools": [{"type": "function", "function": function}]}
    assert ask(bedrock, body).status == 400
    assert ask(bedrock, protocol.body_of(Request(None, CHAT, body), OSS)).status == 200


@pytest.mark.parametrize(
    ("ending", "read", "written", "is_cut"),
    [
        ("length", 10, 40, True),
        ("throttled", 10, 40, True),
        ("length", 10, 100, False),
        ("length", OSS.context - 40, 40, False),
        ("stop", 10, 40, False),
    ],
)
def test_a_quotas_cut_is_told_from_the_users_limit_and_the_contexts(ending, read, written, is_cut):
    usage = {"prompt_tokens": read, "completion_tokens": written}
    reply = Reply(200, {"choices": [{"finish_reason": ending}], "usage": usage})
    assert protocol.was_cut_by_quota(reply, {"max_tokens": 100}, OSS) is is_cut


@pytest.mark.parametrize(("quota", "sporadic"), [(3, 0), (60, 0), (60, 30), (1000, 30)])
def test_the_pace_settles_near_the_quota_despite_sporadic_refusals(quota, sporadic):
    pace = Pace()
    for number in range(1, 20_000):
        is_refused = pace.limit > quota or (sporadic and number % sporadic == 0)
        pace.throttled() if is_refused else pace.answered()
    assert abs(pace.limit - min(quota, 256)) <= 2
