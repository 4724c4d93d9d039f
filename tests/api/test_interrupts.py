"""Ctrl-C, SIGTERM and SIGHUP always arrive, and the clean-up always runs."""

import contextlib
import csv
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import awscrt.io
import pytest

from infer_cli import InferError, Session, interrupts
from infer_cli.api.cleanup import STOPPING, always, on_failure
from infer_cli.batch.storage import scratch_folder
from infer_cli.reporting import Reporter
from tests.rig.interrupter import Interrupter
from tests.rig.samples.models import SMALL
from tests.rig.serving import until

pytestmark = pytest.mark.usefixtures("hub")
BATCH = ("batch", "in.csv", "--prompt", "{{ text }}")


@pytest.fixture(autouse=True)
def usual_handlers():
    """As the command has them."""
    before = {n: signal.signal(n, signal.default_int_handler) for n in interrupts.SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def press(number=signal.SIGINT):
    signal.raise_signal(number)


def wait_for_it():
    threading.Event().wait(60)
    pytest.fail("the interrupt was lost")


class Notes(Reporter):
    def __init__(self):
        self.said = []

    def note(self, text):
        self.said.append(text)


def in_del(number):
    type("Doomed", (), {"__del__": lambda self: press(number)})()


def in_weakref_callback(number):
    return weakref.ref(Notes(), lambda _: press(number))


def in_bare_except(number):
    with contextlib.suppress(BaseException):
        press(number)


def as_another_error(number):
    try:
        press(number)
    except KeyboardInterrupt:
        raise RuntimeError("AWS_ERROR_UNKNOWN") from None


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("then", [wait_for_it, lambda: None], ids=["waiting", "returning"])
@pytest.mark.parametrize("number", interrupts.SIGNALS)
@pytest.mark.parametrize("lose", [in_del, in_weakref_callback, in_bare_except, as_another_error])
def test_an_interrupt_that_a_library_would_lose_arrives(lose, number, then):
    cleaned = []
    with (
        pytest.raises(KeyboardInterrupt),
        interrupts.watched(),
        on_failure(lambda: cleaned.append(True), Reporter()),
    ):
        lose(number)
        then()
    assert cleaned == [True]


def test_an_interrupt_while_awscrt_signs_a_request(cli, cloud, monkeypatch):
    seek, presses = awscrt.io.InputStream._seek, [signal.SIGINT]

    def interrupted(*arguments):
        if presses and threading.current_thread() is threading.main_thread():
            press(presses.pop())
        return seek(*arguments)

    monkeypatch.setattr(awscrt.io.InputStream, "_seek", interrupted)
    assert cli("ls", code=130).err.strip() == "Interrupted."


@pytest.mark.parametrize("failure", [None, InferError("The boot failed.")])
def test_a_first_interrupt_lets_a_clean_up_finish_and_says_so(failure):
    notes = Notes()

    def clean_up():
        press()
        until(lambda: notes.said)
        notes.note("done")

    with pytest.raises(KeyboardInterrupt) as caught, always(clean_up, notes):
        if failure:
            raise failure
    assert (notes.said, caught.value.__cause__) == ([STOPPING, "done"], failure)


@pytest.mark.parametrize("number", interrupts.SIGNALS)
def test_only_a_second_ctrl_c_skips_the_clean_up(number):
    notes = Notes()

    def clean_up():
        press(number)
        notes.note("done")

    with pytest.raises(KeyboardInterrupt), interrupts.watched(), always(clean_up, notes):
        press(number)
    assert ("done" in notes.said) == (number != signal.SIGINT)


@pytest.mark.parametrize("temporary", [tempfile.TemporaryDirectory, scratch_folder])
def test_a_first_interrupt_waits_until_a_slow_disk_has_deleted_a_folder(temporary, monkeypatch):
    unlink = os.unlink

    def slowly(*arguments, **keywords):
        press(signal.SIGTERM)  # only the first counts
        time.sleep(0.02)
        unlink(*arguments, **keywords)

    with pytest.raises(KeyboardInterrupt), interrupts.watched(), temporary() as folder:
        for number in range(40):
            Path(folder, str(number)).touch()
        monkeypatch.setattr(os, "unlink", slowly)
    assert not Path(folder).exists()


def test_a_session_leaves_a_programs_signals_as_they_were(llm):
    def handlers():
        return [sys.unraisablehook, *map(signal.getsignal, signal.valid_signals())]

    def batch(number):
        session = Session(progress=lambda *_: presses and press(presses.pop()))
        presses = [number]
        return session.batch(
            [{"text": number.name}], prompt="{{ text }}", endpoint=llm.url, model="m"
        )

    caught = []
    signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    before = handlers()
    with pytest.raises(KeyboardInterrupt):
        batch(signal.SIGINT)
    assert [batch(signal.SIGTERM).succeeded, batch(signal.SIGHUP).succeeded] == [1, 1]
    assert (caught, handlers()) == ([signal.SIGTERM], before)


@pytest.mark.slow
def test_the_cdk_survives_ctrl_c_at_a_terminal():
    """A terminal signals every process of the group, and so would reach Node."""
    program = """
import os, signal, time
from infer_cli import Session
signal.signal(signal.SIGINT, lambda *_: None)
for folder in "ab":
    Session(region="us-east-1").up(dry_run=True, out=folder)
    os.killpg(0, signal.SIGINT)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], start_new_session=True, capture_output=True, text=True
    )
    assert (run.returncode, "Traceback" in run.stderr) == (0, False), run.stderr
    assert Path("b/template.json").exists()


@pytest.mark.slow
def test_an_interrupt_while_aws_creates_the_stack_leaves_none(cloud):
    usual, gave_up, answered = cloud.answer, threading.Event(), threading.Event()

    def slowly(request):
        body = request.body()
        request.body = lambda: body
        if b"Action=CreateStack" not in body or b"TemplateURL" not in body:
            return usual(request)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        gave_up.wait(3)
        try:
            return usual(request)
        finally:
            answered.set()

    cloud.answer = slowly
    with pytest.raises(KeyboardInterrupt):
        Session().up(yes=True)
    gave_up.set()
    assert answered.wait(60)
    assert [stack.status for stack in cloud.formation.stacks] == ["DELETE_COMPLETE"]
    assert cloud.everything() == []


@pytest.fixture
def interrupter(tmp_path, monkeypatch):
    Path("in.csv").write_text("text\n" + "".join(f"row {n}\n" for n in range(8)))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return Interrupter


def at_random_moments(runs, count, seconds, words):
    """Yields after each run, which has ended as an interrupted one should."""
    chance, held = random.Random(count), set(os.listdir("tmp"))  # noqa: PTH208
    for turn in range(count):
        number, after = chance.choice(interrupts.SIGNALS), chance.uniform(0, seconds)
        code, err, _ = runs.run(*words(turn), number=number, after=after)
        assert (code, "Traceback" in err, "Exception" in err) == (130, False, False), err
        assert set(os.listdir("tmp")) == held, err  # noqa: PTH208
        yield turn, err


@pytest.mark.slow
def test_200_interrupted_batches_can_each_be_resumed(interrupter, llm, cli):
    def words(turn):
        return (*BATCH, "-o", f"out{turn}.csv", "--endpoint", llm.url, "--model", "m")

    with interrupter() as runs:
        assert runs.load(*words("-loaded")) == 0
        for turn, _ in at_random_moments(runs, 200, runs.run(*words("-timed")).seconds, words):
            cli(*words(turn))
            rows = list(csv.DictReader(Path(f"out{turn}.csv").read_text().splitlines()))
            assert [row["answer"] for row in rows] == [f"row {n}" for n in range(8)]
    left = {path.name.partition(".")[2] for path in Path().glob("*out*")}
    assert left == {"csv", "csv.journal", "csv.manifest.json"}


@pytest.mark.slow
@pytest.mark.parametrize(("count", "loaded"), [(100, True), (8, False)])
def test_interrupts_among_imports_and_calls_to_aws(interrupter, cloud, count, loaded):
    with interrupter() as runs:
        assert not (loaded and runs.load("ls"))
        for _, err in at_random_moments(runs, count, runs.run("ls").seconds, lambda _: ["ls"]):
            assert err.endswith("Interrupted.\n")


@pytest.mark.slow
def test_interrupted_batches_leave_no_engine(fast, engines, interrupter):
    def words(turn):
        return (
            *BATCH,
            "-o",
            f"out{turn}.csv",
            "--labels",
            "a,b",
            "--limit",
            1,
            *SMALL,
            "--context",
            256,
        )

    with interrupter() as runs:
        assert runs.load(*words("-loaded")) == 0
        for _, err in at_random_moments(runs, 20, runs.run(*words("-timed")).seconds, words):
            assert (engines(), list(Path().glob("home/local/*/record.json"))) == ([], []), err


@pytest.mark.slow
def test_interrupted_batches_leave_no_stack(cloud, interrupter):
    """No host ever boots. The runs share one Node, so each must leave jsii's pipe in order."""

    def words(turn):
        return (
            *BATCH,
            "-o",
            f"out{turn}.csv",
            "--model",
            "r1-distill-8b",
            "--host",
            "graviton",
            "--yes",
        )

    with interrupter() as runs:
        assert runs.load("up", "--yes", "--no-wait") == runs.load("down", "--yes") == 0
        seconds = runs.run("up", "--yes", "--no-wait").seconds
        assert runs.run("down", "--yes").code == 0
        for _, err in at_random_moments(runs, 10, seconds * 1.2, words):
            assert cloud.everything() == [], err
