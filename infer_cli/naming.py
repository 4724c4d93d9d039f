"""Names by which a deployment's stack, hosts and guard and the CLI find each other in AWS.

Deployments already running depend on them: treat every one as a stored format. Hosts and the guard
get this file too, so it may use only Python 3.9's standard library.
"""

FORMAT = 1
ROOT = "/infer-cli"
NAME_TAG = "infer-cli:name"
FORMAT_TAG = "infer-cli:format"
LOGIN_TAG, MACHINE_TAG = "infer-cli:started-by", "infer-cli:started-from"
READY_TAG = "infer-cli:ready"
ACTIVE_TAG = "infer-cli:active"
BOOT_TAG = "infer-cli:boot"
"""When a host's boot ended, in seconds since 1970. After a failure, the reason follows."""
KEY_TAG = "infer-cli:key"
"""Identifies the last `rotate-key` that a host has carried out."""
SSH_KEY_TAG = "infer-cli:ssh-key"
# On a host's loopback, and the same on the user's end of a tunnel.
PLAIN_PORT, WEBUI_PORT = 8000, 3000
TUNNEL_URL = f"http://127.0.0.1:{PLAIN_PORT}/v1"
WEBUI_URL = f"http://127.0.0.1:{WEBUI_PORT}"
WEBUI_EMAIL = "admin@example.com"
MANIFEST_SUFFIX = ".manifest.json"
WEIGHTS_PREFIX, JOBS_PREFIX, CHATS_PREFIX = "weights/", "jobs/", "chats/"
JOB_DELIVERY = "work/output"
"""In a job's folder, the note that its output is in place, or why it is not."""
JOB_REPORT = "work/report"
JOB_DEPLOYMENT_PREFIX = "job-"
LEASE_SECONDS = 120
"""How long a shard stays a worker's without being renewed."""
DRAINING_FILE = "/var/lib/infer/draining"
STAGING_STACK = "infer-cli-staging-2"
"""The commands' staging stack. Its bucket has a new name each time, because S3 may refuse
the name of a deleted bucket for an hour."""
CDK_STAGING_STACK = "infer-cli-staging"
"""The cdk command's staging stack. Its bucket has a fixed name, known in advance. Deployments
that the commands made before version 0.2.0 use it too."""
STAGING_STACKS = (STAGING_STACK, CDK_STAGING_STACK)
STAGING_DESCRIPTION = "infer-cli: the bucket for deployments' templates and code"
"""This tells a staging stack from another stack with the same name."""


def bucket_name(account: str, region: str) -> str:
    """Name the bucket for detached jobs, cached weights and saved chats."""
    return f"infer-cli-{account}-{region}"


def has_account_namespace(region: str) -> bool:
    """Say whether S3 reserves bucket names that end in -ACCOUNT-REGION-an for that account."""
    return region not in ("me-central-1", "me-south-1")


def staging_bucket_name(account: str, region: str, mark: str = "") -> str:
    ending = "an" if has_account_namespace(region) else ""
    return "-".join(filter(None, ["infer-cli-staging", mark, account, region, ending]))


def staging_export(stack: str) -> str:
    """The name under which a staging stack exports its bucket's name."""
    return f"{stack}-bucket"


def engine_unit(number: int) -> str:
    """Name the service that runs one copy of the model on a host."""
    return f"engine-{number}" if number else "engine"


class AwsNames:
    def __init__(self, name: str) -> None:
        self.name, self.parameters = name, f"{ROOT}/{name}"
        self.limits = f"{self.parameters}/limits"
        """The parameter where `extend` overrides the stack's own limits."""
        self.record = f"{self.parameters}/record"
        """The parameter that says what was deployed. Only the stack writes it."""
        self.facts = f"{self.parameters}/facts"
        """The parameter where hosts keep the model's revision and what they run."""
        self.certificate = f"{self.parameters}/certificate"
        """The parameter with the certificate that callers are to trust."""
        self.guard_state = f"{self.parameters}/guard"
        self.chats = f"{CHATS_PREFIX}{name}/"
        """The folder in the bucket with the copy of Open WebUI's data."""
        self.log_prefix = f"{ROOT}/{name}/"
        self.group = f"infer-cli-{name}"
        self.guard = f"infer-cli-{name}-guard"
        """The guard's function, and the rule that calls it."""

    def role_path(self, region: str) -> str:
        return f"{ROOT}/{region}/{self.name}/"


def beside_output(url: str) -> tuple[str, str]:
    """Name the manifest and the journal's folder of an output in S3.

    Those of table/day=3/ start with table.day=3, since a table's readers refuse any other file.
    """
    steps = url.rstrip("/").split("/")
    first = next((at for at in range(4, len(steps)) if "=" in steps[at][1:]), len(steps))
    stem = ".".join(["/".join(steps[:first]), *steps[first:]])
    return f"{stem}{MANIFEST_SUFFIX}", f"{stem}.journal/"
