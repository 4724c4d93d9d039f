"""The keywords of each method. None counts as not given.

Written by scripts/signatures.py. Change the declarations, and run that.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from infer_cli.config.option import SchemaClass
from infer_cli.reporting import Question


class AccountKeywords(TypedDict, total=False):
    local: bool | None
    """Use this machine, and never call AWS."""
    region: str | None
    """The AWS region. Default: the AWS CLI's."""
    profile: str | None
    """The AWS profile. Default: the AWS CLI's."""


class ConsentKeywords(TypedDict, total=False):
    yes: bool | None
    """Do not ask first."""
    confirm: Callable[[Question], object] | None


class DeploymentKeywords(TypedDict, total=False):
    model: str | os.PathLike[str] | None
    """A name from `models`, ORG/REPO on the hub, or a path."""
    quant: str | None
    """The quantisation, such as Q8_0."""
    engine: str | None
    """The program that serves the model."""
    context: int | None
    """The most tokens in one request, counting prompt and reply."""
    parallel: int | None
    """How many requests the engine runs at once."""
    engine_arg: str | Sequence[str] | None
    """One more word for the engine's command line."""
    tuned: str | None
    """Engine settings from `tune`. Default: those saved for this model and instance type."""
    build: str | None
    """Whether --local installs the engine or compiles it for this CPU."""
    weights: str | None
    """Take the model's files from S3. They may be a fine-tune, in GGUF or safetensors."""
    lora: str | os.PathLike[str] | None
    """A LoRA adapter to apply: a folder or GGUF file, ORG/REPO on the hub, or s3://…."""
    vision: bool | None
    """Load a GGUF model's vision projector. A batch with images does so by itself."""
    revision: str | None
    """The commit, branch or tag to take from the hub. Default: main."""
    hf_token_secret: str | None
    """The secret in Secrets Manager that holds a token for the hub."""
    host: str | None
    """The kind of host."""
    instance_type: str | Sequence[str] | None
    """An instance type, such as c8g.16xlarge. Several make a fleet."""
    cheapest: bool | None
    """Use the host and engine that `plan` ranks first."""
    spot: bool | None
    """Use a Spot host. It is replaced if AWS reclaims it."""
    hosts: int | None
    """Start a fleet of this many hosts. All but --on-demand are Spot."""
    max_hosts: int | None
    """Grow from --hosts to this many under load, and shrink again."""
    on_demand: int | None
    """How many of a fleet's hosts are On-Demand. Default: 1."""
    on_demand_percent: int | None
    """The percentage of the other hosts that is On-Demand. Default: 0."""
    no_fallback: bool | None
    """Do not fall back to On-Demand when Spot is unavailable."""
    capacity_wait: str | None
    """How long to keep trying when AWS has no host to give. Default: 30m."""
    cache_weights: bool | None
    """Keep the weights in S3, so that later hosts boot sooner."""
    reserve_cores: int | None
    """Leave this many cores for other work on the host."""
    reserve_memory: int | None
    """Leave this many GiB of memory for other work on the host."""
    ttl: str | None
    """Remove it after this long. Default: 24h, or none with --schedule or --on-idle stop."""
    idle: str | None
    """Remove it after this long without a request. Default: 1h."""
    on_idle: Literal["delete", "stop"] | None
    """What --idle does. Default: delete, or stop if there is a schedule."""
    schedule: str | None
    """Run only in these hours, such as 'Mon-Fri 08:00-18:00 Europe/Berlin'."""
    budget: str | int | float | None
    """Remove it before it has cost this many dollars. A batch has a cap by default."""
    name: str | None
    """The deployment's name."""
    allow: str | Sequence[str] | None
    """An IPv4 address or network that may connect. Default: this machine."""
    webui: bool | None
    """Add Open WebUI, which you reach through `tunnel`."""
    certificate_arn: str | None
    """Add a load balancer that uses this certificate from ACM."""
    domain: str | None
    """The certificate's domain name. You point it at the load balancer."""
    vpc_id: str | None
    """Use this VPC instead of making one. It needs --subnet-id."""
    subnet_id: str | Sequence[str] | None
    """A subnet that hosts may use."""
    private: bool | None
    """Give hosts no public address, and reach them by Session Manager."""
    internal: bool | None
    """Give it one address inside --vpc-id, and none on the internet."""
    dashboard: bool | None
    """Add a CloudWatch dashboard, for $3 a month."""
    permissions_boundary: str | None
    """Attach this permissions boundary to every role."""
    kms_key: str | None
    """Encrypt the disk and the secrets with this KMS key."""
    tag: str | Sequence[str] | None
    """A tag for the resources."""
    skip_check: (
        Literal[
            "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
        ]
        | Sequence[
            Literal[
                "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
            ]
        ]
        | None
    )
    """Skip one of the preflight checks: permissions, quota, vpcs, addresses, zones, subnets,
    plugin, weights."""


class PlanKeywords(AccountKeywords, DeploymentKeywords, total=False):
    requests: int | None
    """How many requests the job has. Default: 1000."""
    input_tokens: int | None
    """Tokens in each prompt."""
    output_tokens: int | None
    """Tokens in each reply, counting reasoning."""
    shared_tokens: int | None
    """How many of a prompt's tokens are the same in all."""
    regions: str | None
    """Compare these regions."""
    deadline: str | None
    """The time allowed for the job. Hosts are added or dropped to meet it."""
    all: bool | None
    """Show every candidate, and every reason for rejecting one."""
    live: bool | None
    """Ask AWS for prices. Default: only if there is a login."""
    offline: bool | None


class DoctorKeywords(AccountKeywords, DeploymentKeywords, total=False):
    endpoint: Literal["bedrock"] | None
    """Check Amazon Bedrock instead of a host."""


class UpKeywords(AccountKeywords, ConsentKeywords, DeploymentKeywords, total=False):
    no_wait: bool | None
    """Return as soon as it is starting."""
    out: str | os.PathLike[str] | None
    """With --dry-run, write what would be deployed here."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class BatchKeywords(AccountKeywords, ConsentKeywords, DeploymentKeywords, total=False):
    prompt: str | None
    """A Jinja2 template that is filled from each row, such as 'Sum up: {{ text }}'."""
    prompt_file: str | os.PathLike[str] | None
    """Read the prompt from this file."""
    system: str | None
    """A system message to send with each request."""
    system_file: str | os.PathLike[str] | None
    """Read the system message from this file."""
    embed: str | None
    """Make a vector of this template for each row, such as '{{ text }}'."""
    image: str | None
    """Show the model the images in this column. For PDFs it is `file`, and for mail
    `attachments`."""
    chunk: str | int | None
    """Split long rows into parts of so many tokens. `auto` fills the model's window."""
    schema: str | Mapping[str, Any] | os.PathLike[str] | SchemaClass | None
    """A JSON Schema that replies must follow: a file, or the JSON itself."""
    hide_schema: bool | None
    """Do not show the model the schema. It is still enforced."""
    flatten: bool | None
    """Give each nested field a column, such as sender.name."""
    labels: str | Sequence[str] | Mapping[str, str] | os.PathLike[str] | None
    """Classify: each reply is one of these. Give them with commas, or a file with one a line. A
    JSON object gives each a description."""
    agree: float | None
    """Let a cheap model label the easy rows. With 95% confidence, this share of the labels are
    those that --model would give."""
    cheap_model: str | None
    """The embedding model or small chat model of --agree, which runs on this machine. Default:
    paraphrase-multilingual-MiniLM-L12-v2."""
    truth: str | None
    """The column with the right answers, against which accuracy is measured."""
    max_tokens: int | None
    """The most tokens in a reply, counting reasoning."""
    reasoning_budget: int | None
    """The most tokens to spend on reasoning."""
    thinking: Literal["on", "off"] | None
    """Switch reasoning on or off, for a model that has the switch."""
    temperature: float | None
    """The sampling temperature. 0 picks the likeliest words. Default: 0 for a batch with --schema
    or --labels, and otherwise the model's own."""
    limit: int | None
    """Run only the first N rows."""
    sample: int | None
    """Run only N random rows, which are the same each time."""
    extra_body: str | Mapping[str, Any] | None
    """More fields for each request, such as '{"seed": 1}'."""
    retry_failed: bool | None
    """Send the rows that failed last time again."""
    encoding: str | None
    """The input's encoding. Default: detect it."""
    sheet: str | None
    """The sheet of a workbook to read."""
    concurrency: int | None
    """How many requests to keep in flight. Default: what the server can use."""
    endpoint: str | None
    """Use Amazon Bedrock, or an OpenAI-compatible server whose key is in OPENAI_API_KEY."""
    keep: bool | None
    """With --model, leave the deployment running afterwards."""
    down: bool | None
    """With --name, remove the deployment afterwards."""
    deadline: str | None
    """The time allowed for the job. Hosts are added or dropped to meet it."""
    job_name: str | None
    """The detached job's name. A job with that name is started only once."""
    notify: str | None
    """Tell this SNS topic when the detached job is done, has failed or is out of budget."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class CompareKeywords(AccountKeywords, ConsentKeywords, total=False):
    prompt: str | Sequence[str] | None
    """A Jinja2 template that is filled from each row, such as 'Sum up: {{ text }}'."""
    prompt_file: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    """Read the prompt from this file."""
    system: str | None
    """A system message to send with each request."""
    system_file: str | os.PathLike[str] | None
    """Read the system message from this file."""
    image: str | None
    """Show the model the images in this column. For PDFs it is `file`, and for mail
    `attachments`."""
    schema: str | Mapping[str, Any] | os.PathLike[str] | SchemaClass | None
    """A JSON Schema that replies must follow: a file, or the JSON itself."""
    hide_schema: bool | None
    """Do not show the model the schema. It is still enforced."""
    labels: str | Sequence[str] | Mapping[str, str] | os.PathLike[str] | None
    """Classify: each reply is one of these. Give them with commas, or a file with one a line. A
    JSON object gives each a description."""
    truth: str | None
    """The column with the right answers, against which accuracy is measured."""
    max_tokens: int | None
    """The most tokens in a reply, counting reasoning."""
    reasoning_budget: int | None
    """The most tokens to spend on reasoning."""
    thinking: Literal["on", "off"] | None
    """Switch reasoning on or off, for a model that has the switch."""
    temperature: float | None
    """The sampling temperature. 0 picks the likeliest words. Default: 0 for a batch with --schema
    or --labels, and otherwise the model's own."""
    limit: int | None
    """Run only the first N rows."""
    sample: int | None
    """Run only N random rows, which are the same each time."""
    extra_body: str | Mapping[str, Any] | None
    """More fields for each request, such as '{"seed": 1}'."""
    retry_failed: bool | None
    """Send the rows that failed last time again."""
    encoding: str | None
    """The input's encoding. Default: detect it."""
    sheet: str | None
    """The sheet of a workbook to read."""
    concurrency: int | None
    """How many requests to keep in flight. Default: what the server can use."""
    endpoint: str | None
    """Use Amazon Bedrock, or an OpenAI-compatible server whose key is in OPENAI_API_KEY."""
    model: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    """A name from `models`, ORG/REPO on the hub, or a path."""
    quant: str | None
    """The quantisation, such as Q8_0."""
    engine: str | None
    """The program that serves the model."""
    context: int | None
    """The most tokens in one request, counting prompt and reply."""
    parallel: int | None
    """How many requests the engine runs at once."""
    engine_arg: str | Sequence[str] | None
    """One more word for the engine's command line."""
    tuned: str | None
    """Engine settings from `tune`. Default: those saved for this model and instance type."""
    build: str | None
    """Whether --local installs the engine or compiles it for this CPU."""
    weights: str | None
    """Take the model's files from S3. They may be a fine-tune, in GGUF or safetensors."""
    lora: str | os.PathLike[str] | None
    """A LoRA adapter to apply: a folder or GGUF file, ORG/REPO on the hub, or s3://…."""
    vision: bool | None
    """Load a GGUF model's vision projector. A batch with images does so by itself."""
    revision: str | None
    """The commit, branch or tag to take from the hub. Default: main."""
    hf_token_secret: str | None
    """The secret in Secrets Manager that holds a token for the hub."""
    host: str | None
    """The kind of host."""
    instance_type: str | Sequence[str] | None
    """An instance type, such as c8g.16xlarge. Several make a fleet."""
    cheapest: bool | None
    """Use the host and engine that `plan` ranks first."""
    spot: bool | None
    """Use a Spot host. It is replaced if AWS reclaims it."""
    hosts: int | None
    """Start a fleet of this many hosts. All but --on-demand are Spot."""
    on_demand: int | None
    """How many of a fleet's hosts are On-Demand. Default: 1."""
    on_demand_percent: int | None
    """The percentage of the other hosts that is On-Demand. Default: 0."""
    no_fallback: bool | None
    """Do not fall back to On-Demand when Spot is unavailable."""
    capacity_wait: str | None
    """How long to keep trying when AWS has no host to give. Default: 30m."""
    cache_weights: bool | None
    """Keep the weights in S3, so that later hosts boot sooner."""
    reserve_cores: int | None
    """Leave this many cores for other work on the host."""
    reserve_memory: int | None
    """Leave this many GiB of memory for other work on the host."""
    ttl: str | None
    """Remove it after this long. Default: 24h, or none with --schedule or --on-idle stop."""
    idle: str | None
    """Remove it after this long without a request. Default: 1h."""
    budget: str | int | float | None
    """Remove it before it has cost this many dollars. A batch has a cap by default."""
    allow: str | Sequence[str] | None
    """An IPv4 address or network that may connect. Default: this machine."""
    webui: bool | None
    """Add Open WebUI, which you reach through `tunnel`."""
    certificate_arn: str | None
    """Add a load balancer that uses this certificate from ACM."""
    domain: str | None
    """The certificate's domain name. You point it at the load balancer."""
    vpc_id: str | None
    """Use this VPC instead of making one. It needs --subnet-id."""
    subnet_id: str | Sequence[str] | None
    """A subnet that hosts may use."""
    private: bool | None
    """Give hosts no public address, and reach them by Session Manager."""
    permissions_boundary: str | None
    """Attach this permissions boundary to every role."""
    kms_key: str | None
    """Encrypt the disk and the secrets with this KMS key."""
    tag: str | Sequence[str] | None
    """A tag for the resources."""
    skip_check: (
        Literal[
            "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
        ]
        | Sequence[
            Literal[
                "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
            ]
        ]
        | None
    )
    """Skip one of the preflight checks: permissions, quota, vpcs, addresses, zones, subnets,
    plugin, weights."""
    report: str | os.PathLike[str] | None
    """Write a page of HTML to this file."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class JobsKeywords(AccountKeywords, total=False):
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class ResultsKeywords(AccountKeywords, total=False):
    output: str | os.PathLike[str] | None
    """The file to write. Default: the one that the job was submitted with."""
    wait: bool | None
    """Wait until the job ends."""
    partial: bool | None
    """Write the rows so far, and mark the rest as not_run."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class ResumeKeywords(AccountKeywords, ConsentKeywords, DeploymentKeywords, total=False):
    notify: str | None
    """Tell this SNS topic when the detached job is done, has failed or is out of budget."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class CancelKeywords(AccountKeywords, ConsentKeywords, total=False):
    delete: bool | None
    """Also delete its rows and results from S3."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class BenchKeywords(AccountKeywords, ConsentKeywords, total=False):
    name: str | Sequence[str] | None
    """A deployment to measure. Repeat it to compare several."""
    endpoint: str | None
    """Use this OpenAI-compatible server. Its key goes in OPENAI_API_KEY."""
    model: str | None
    """With --endpoint, the model to ask for."""
    suite: Literal["graviton", "gpu", "epyc"] | None
    """Repeat a published measurement. epyc restarts the engine for each thread count."""
    input_tokens: int | None
    """Tokens in each prompt. Default: 200 more than --shared-tokens."""
    output_tokens: int | None
    """Tokens in each reply, counting reasoning. Default: 100."""
    shared_tokens: int | None
    """How many of a prompt's tokens are the same in every prompt."""
    requests: int | None
    """Requests in each run. Default: twice the concurrency, and at least 4."""
    concurrency: str | int | Sequence[str | int] | None
    """Requests in flight, with one run for each number. Default: from 1 to the engine's slots, or 1
    in a suite."""
    usd_per_hour: float | None
    """The price of an endpoint or of this machine."""
    report: str | os.PathLike[str] | None
    """Also write the results as an HTML page."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class TuneKeywords(AccountKeywords, ConsentKeywords, total=False):
    goal: Literal["throughput", "latency"] | None
    """Tune for every slot busy, or for one request at a time. Default: throughput."""
    input_tokens: int | None
    """Tokens in each prompt. Default: 200 more than --shared-tokens."""
    output_tokens: int | None
    """Tokens in each reply, counting reasoning. Default: 100."""
    shared_tokens: int | None
    """How many of a prompt's tokens are the same in every prompt."""
    time_limit: str | None
    """Stop searching after this long. Default: 30m."""
    reset: bool | None
    """Go back to the default settings, and forget the saved ones."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class LsKeywords(AccountKeywords, total=False):
    all_regions: bool | None
    """Look in every region, and list expired ones too."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class StatusKeywords(AccountKeywords, total=False):
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class EnvKeywords(AccountKeywords, total=False):
    tunnel: bool | None
    """Give the address of `infer-cli tunnel`, on its default port."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class ChatKeywords(AccountKeywords, ConsentKeywords, total=False):
    system: str | None
    """A system message to send with each request."""
    max_tokens: int | None
    """The most tokens in a reply, counting reasoning."""
    temperature: float | None
    """The sampling temperature. 0 picks the likeliest words. Default: 0 for a batch with --schema
    or --labels, and otherwise the model's own."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class LogsKeywords(AccountKeywords, total=False):
    lines: int | None
    """How many lines to show. Default: 200."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class SshKeywords(AccountKeywords, total=False):
    instance: str | None
    """The host of a fleet, as `status` lists it."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class TunnelKeywords(AccountKeywords, total=False):
    port: int | None
    """The local port for the API. Default: 8000."""
    webui_port: int | None
    """The local port for Open WebUI. Default: 3000."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class ExtendKeywords(AccountKeywords, ConsentKeywords, total=False):
    by: str | None
    """Add this much to its lifetime."""
    ttl: str | None
    """Remove it this long from now."""
    idle: str | None
    """Remove it after this long without a request."""
    budget: str | int | float | None
    """The new budget. What it has spent counts towards it."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class ScaleKeywords(AccountKeywords, ConsentKeywords, total=False):
    on_demand: int | None
    """How many of the hosts are On-Demand."""
    skip_check: (
        Literal[
            "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
        ]
        | Sequence[
            Literal[
                "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
            ]
        ]
        | None
    )
    """Skip one of the preflight checks: permissions, quota, vpcs, addresses, zones, subnets,
    plugin, weights."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class StopKeywords(AccountKeywords, ConsentKeywords, total=False):
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class StartKeywords(AccountKeywords, ConsentKeywords, total=False):
    no_wait: bool | None
    """Return as soon as it is starting."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class RotateKeyKeywords(AccountKeywords, ConsentKeywords, total=False):
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class AllowKeywords(AccountKeywords, total=False):
    allow: str | Sequence[str] | None
    """The same as a CIDR argument."""
    remove: bool | None
    """Stop admitting these addresses."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class DownKeywords(AccountKeywords, ConsentKeywords, total=False):
    all: bool | None
    """Remove all that you started, on this machine and in the region."""
    fallback_region: str | Sequence[str] | None
    """Another region to use, if the first has no capacity."""


class CacheKeywords(AccountKeywords, ConsentKeywords, total=False):
    clear: bool | None
    """Delete the cached weights, or only those of REPO."""
    create: bool | None
    """Create the bucket. `cdk deploy` cannot do that itself."""


class LiveCheckKeywords(AccountKeywords, ConsentKeywords, total=False):
    output: str | os.PathLike[str] | None
    """The report to write. Default: live-check-ID.json."""
    host: str | None
    """The kind of host."""
    allow: str | Sequence[str] | None
    """An IPv4 address or network that may connect. Default: this machine."""
    vpc_id: str | None
    """Use this VPC instead of making one. It needs --subnet-id."""
    subnet_id: str | Sequence[str] | None
    """A subnet that hosts may use."""
    permissions_boundary: str | None
    """Attach this permissions boundary to every role."""
    tag: str | Sequence[str] | None
    """A tag for the resources."""
    endpoint: Literal["bedrock"] | None
    """Check Amazon Bedrock instead of a host."""
    skip_check: (
        Literal[
            "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
        ]
        | Sequence[
            Literal[
                "permissions", "quota", "vpcs", "addresses", "zones", "subnets", "plugin", "weights"
            ]
        ]
        | None
    )
    """Skip one of the preflight checks: permissions, quota, vpcs, addresses, zones, subnets,
    plugin, weights."""
