import pytest

from infer_cli.api.measure.live_report import redact, secrets_in

KEY = "aB3" * 16


@pytest.mark.parametrize(
    ("text", "private"),
    [
        (f"key={KEY}.", KEY[:9]),
        ("Authorization: Bearer abc123", "abc123"),
        ("with AKIAIOSFODNN7EXAMPLE", "IOSFODNN"),
        ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "K7MDENG"),
        ("token hf_" + "b" * 34, "bbbb"),
        ("-----BEGIN PRIVATE KEY-----\nshort\n-----END PRIVATE KEY-----", "short"),
        ("-----BEGIN PRIVATE KEY-----\ncut", "cut"),
        ("Encoded authorization failure message: x_y-z", "x_y-z"),
        ("arn:aws:sts::210987654321:assumed-role/Admin/nora is not authorized", "nora"),
        ("arn:aws:iam::210987654321:user/team/nora", "210987654321"),
        ("s3://infer-cli-210987654321-us-east-1/jobs", "210987654321"),
        ("arn%3Aaws%3Acloudformation%3Aus-east-1%3A210987654321%3Astack", "210987654321"),
        ("Admits 203.0.113.7/32.", "113"),
        ("It is 203.0.113.7.", "113"),
        ("ec2-203-0-113-7.compute-1.amazonaws.com", "113"),
        ("ip-10-0-113-7 login:", "113"),
        ("from [2001:db8::7]:443", "db8"),
        ("by nora@example.com", "nora"),
        ("proxy http://nora:pw@proxy.corp.example:3128", "pw"),
        ("proxy http://nora:pw@proxy.corp.example:3128", "corp"),
        ("https://github.com.corp.example/", "corp"),
        ("https://b.s3.amazonaws.com/x?Signature=abc&Expires=1", "abc"),
    ],
)
def test_what_is_private_goes(text, private):
    assert private in text
    assert private not in redact({"deep": [text]}, {})["deep"][0]


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-02 03:04:05 i-0123456789abcdef0 build (build the engine): done in 3m",
        "/var/lib/infer/models/SmolLM2-135M-Instruct-Q8_0.gguf",
        "https://huggingface.co/api/models at 12fd25f77366fa6b3b4b768ec3050bf629380bac",
        "https://ec2.us-east-1.amazonaws.com/ refused AWS::EC2::EIP, with boto3 1.45.8",
    ],
)
def test_what_explains_a_fault_stays(text):
    assert redact(text, {}) == text


def test_the_environment_names_its_own_secrets():
    known = secrets_in({"HF_TOKEN": "letmein", "KEYS": "1", "HOME": "/home/n"})
    assert redact(["1 letmein /home/n", 7, None], known) == ["1 <secret> /home/n", 7, None]
