"""Options that several test modules share."""

from dataclasses import replace

from infer_cli import Options

ODD = """it's "$(touch x)" 50% ${HOME} {{resolve:ssm:a}} \\"""
EVERYTHING = Options(
    ttl="24h",
    spot=True,
    webui=True,
    reserve_cores=2,
    reserve_memory=4,
    engine_arg=("--reasoning-budget-message", ODD),
    weights="s3://models/r1/",
    hf_token_secret="hub",
    tag=("team=data",),
    allow=("192.0.2.0/24",),
    permissions_boundary="arn:aws:iam::123456789012:policy/Boundary",
    kms_key="arn:aws:kms:us-east-1:123456789012:key/11111111-2222-3333-4444-555555555555",
)
EVERYTHING_PRIVATE = replace(
    EVERYTHING,
    allow=(),
    private=True,
    vpc_id="vpc-0123456789abcdef0",
    subnet_id=("subnet-0123456789abcdef0", "subnet-0123456789abcdef1"),
)
FLEET = Options(
    hosts=3,
    certificate_arn="arn:aws:acm:us-east-1:123456789012:certificate/11111111-2222-3333-4444-555555555555",
    cache_weights=True,
    job_name="nightly",
)
RECIPES = {
    "graviton": Options(),
    "epyc": replace(EVERYTHING_PRIVATE, host="epyc"),
    "vllm": Options(host="gpu", webui=True),
    "gpu-ollama": Options(host="gpu", engine="ollama"),
    "cpu-ollama": Options(engine="ollama", reserve_memory=8, engine_arg=(f"OLLAMA_A={ODD}",)),
}
