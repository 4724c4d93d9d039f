"""Ask the model the event's question. The key is read each time, so `rotate-key` breaks nothing."""

import json
import os
import ssl
from urllib.request import Request, urlopen

import boto3


def handler(event, context):
    key = boto3.client("secretsmanager").get_secret_value(SecretId=os.environ["KEY_SECRET"])
    trusted = boto3.client("ssm").get_parameter(Name=os.environ["CERTIFICATE_PARAMETER"])
    body = {
        "model": os.environ["MODEL"],
        "messages": [{"role": "user", "content": event["question"]}],
        "max_tokens": event.get("max_tokens", 1000),
    }
    request = Request(
        f"{os.environ['MODEL_URL']}/chat/completions",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {key['SecretString']}", "Content-Type": "application/json"},
    )
    trust = ssl.create_default_context(cadata=trusted["Parameter"]["Value"])
    with urlopen(request, context=trust) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
