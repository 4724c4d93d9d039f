"""--debug shows decisions and calls, and never a secret or a row."""

from pathlib import Path

import pytest

from infer_cli.batch.send import runner
from tests.rig.llm import stream
from tests.rig.serving import until

pytestmark = pytest.mark.usefixtures("hub")


def logged(run):
    return "\n".join(line for line in run.err.splitlines() if line.startswith("debug "))


def test_a_batch_logs_its_requests_without_their_text(cli, llm, monkeypatch):
    def reply(request, prompt):
        if "refused" in prompt:
            return request.send(500, {"error": {"message": f"Cannot read {prompt}"}})
        return stream(request, prompt)

    llm.reply = reply
    monkeypatch.setattr(runner, "PAUSES", (0, 0))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-PRIVATE-key")
    Path("in.csv").write_text("text\nPRIVATE row\nPRIVATE refused\n")
    words = ("batch", "in.csv", "-o", "out.csv", "--prompt", "PRIVATE {{ text }}", "--system")
    words += ("PRIVATE", "--endpoint", f"{llm.url}/v1", "--model", "m", "--retry-failed")
    run = cli(*words, "--debug", code=3)
    assert all(part in logged(run) for part in ("2 of 2 rows need an answer", "200", "500"))
    assert "PRIVATE" not in run.err
    assert logged(cli(*words, code=3)) == ""


@pytest.mark.slow
def test_a_deployment_logs_its_plan_and_its_calls_without_its_secrets(cli, cloud, hub):
    hub.token = "hf_PRIVATEtoken"
    cloud.aws.secretsmanager.create_secret(Name="hub", SecretString=hub.token)
    started = cli("up", "--yes", "--no-wait", "--hosts", "2", "--hf-token-secret", "hub", "--debug")
    until(cloud.running)
    shown = cli("env", "--json", "--debug")
    said = "\n".join(map(logged, (started, shown, cli("down", "--debug"))))
    for part in ("Planned SpotFleetStack", "check quota: ok", "AWS cloudformation:CreateStack: ok"):
        assert part in said
    assert "secretsmanager:GetSecretValue" in logged(shown)
    assert not any(
        secret in said for secret in (hub.token, shown.json["OPENAI_API_KEY"], "testing")
    )
