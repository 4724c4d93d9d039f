"""`batch` and `compare`."""

import click

from infer_cli.cli.options import Call, command, files
from infer_cli.cli.views import batches

EXIT_FAILED_ROWS = 3
_INPUT = click.Argument(["input"], required=False, shell_complete=files)


@command(
    _INPUT,
    common="""output prompt prompt_file schema labels agree embed chunk max_tokens sample truth
    retry_failed model local endpoint name cheapest budget deadline dry_run detach yes json
    region""",
)
def batch(call: Call, input: str | None) -> None:
    """Run every row of a file through a model. The same command resumes it.

    INPUT is CSV, TSV, xlsx, JSON, JSON Lines, Parquet, mail, PDF, Word, HTML, an image or a folder
    of them, and then needs --prompt or --embed. It may also be OpenAI Batch or Bedrock JSONL. It
    may be gzipped, in s3://, or - for stdin.

    With --model, it starts the model, runs the rows and removes the deployment. Unless you add
    --local, that happens on AWS, after you have agreed to the price. With --endpoint bedrock, it
    starts nothing and pays Amazon Bedrock by the token.

    \b
      infer-cli batch in.csv -o out.csv --prompt 'Sum up: {{ text }}' \\
        --model qwen3-8b
    """
    if (input := input or call.screen.get("input")) is None:
        raise click.UsageError("Missing argument 'INPUT'.")
    if call.options.get("dry_run") or call.options.get("detach"):
        call.run(call.session.batch, input)
    elif "output" not in call.options:
        raise click.UsageError("Missing option '--output' / '-o'.")
    elif call.run(call.session.batch, input, view=batches.attached).failed:
        raise click.exceptions.Exit(EXIT_FAILED_ROWS)


@command(
    _INPUT,
    common="""model prompt prompt_file schema labels truth sample report local endpoint budget yes
    json region""",
)
def compare(call: Call, input: str | None) -> None:
    """Try each --model with each --prompt on one sample, and show accuracy beside cost.

    The sample has 100 rows, unless --sample or --limit says otherwise. With --truth it gives each
    candidate's accuracy, and otherwise how often they agree. The same command resumes it.
    --model bedrock:NAME tries a model on Amazon Bedrock.

    \b
      infer-cli compare in.csv --prompt '{{ text }}' --labels labels.txt --truth category \\
        --model qwen3-8b --model gpt-oss-20b --report compare.html
    """
    if (input := input or call.screen.get("input")) is None:
        raise click.UsageError("Missing argument 'INPUT'.")
    call.run(call.session.compare, input)
