"""A deployment's record in its first format."""

SERVING_1 = {
    "model": "smollm2-135m",
    "quant": "Q8_0",
    "engine": "llama.cpp",
    "context": 8192,
    "parallel": 4,
    "weights_id": "smollm2-135m:Q8_0",
}
AWS_RECORD_1 = {
    "version": 1,
    "name": "a",
    "stack_id": "arn:aws:cloudformation:us-east-1:123456789012:stack/a/1",
    "owns_stack": True,
    "serving": SERVING_1,
    "instance_type": "c8g.4xlarge",
    "usd_per_hour": 0.65,
    "stop_after_seconds": None,
    "base_url": "https://192.0.2.1/v1",
    "security_group": "sg-1",
    "key_secret": "arn:key",
    "certificate_secret": "arn:certificate",
    "log_group": "/infer-cli/a/1",
    "host": "graviton",
    "private": False,
    "spot": False,
    "webui_secret": None,
    "fingerprints": {},
}
