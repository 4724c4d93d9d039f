"""Read the manual's examples, and compare the screens that it shows with real ones."""

import re
import shlex

from tests.rig.command import ROOT, Running

FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
LEFT_OUT = "…"
# All that may differ between a screen in the manual and a run. Prices and estimates may not.
VARYING = {
    "time taken": r"(?<=after )(?:\d+m \d+s|\d+[ms])|(?:\d+m \d+s|\d+[ms])(?= after the)",
    "id": r"(?:(?<=batch-)|(?<=\bi-))[0-9a-f]{8,17}\b",
}


def prose(page):
    return FENCE.sub("", page.read_text())


def blocks(page, language):
    return [text for kind, text in FENCE.findall(page.read_text()) if kind == language]


def lines(page, *programs):
    """Yield the words after one of `programs`, in each command of the page's shell examples."""
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(re.sub(r'^eval "\$\((.*)\)"', r"\1", line), comments=True)
            ends = [at for at, word in enumerate(words) if word in ("|", ">", "&&")]
            if words and words[0] in programs:
                yield words[1 : min(ends, default=len(words))]


def ours(page):
    return list(lines(page, "infer-cli", "./infer"))


def screens(page):
    """Pair each `text` block with the shell example before it."""
    pairs, script = [], None
    for kind, text in FENCE.findall(page.read_text()):
        if kind == "text":
            assert script, f"{page.relative_to(ROOT)} shows output with no command:\n{text}"
            pairs.append((script, text))
        script = text if kind == "sh" else None
    return pairs


def run(script, answer=None):
    """Run a shell example and return its screen. `answer` is typed at a terminal, if it asks."""
    script = script.replace("./infer ", "infer-cli ")
    typed = f"{answer}\n" if answer else None
    ran = Running("-ec", f"exec 2>&1\n{script}", program=["bash"], typed=typed)
    assert ran.process.wait(600) == 0, ran.out
    return re.sub(r"(?i)(\[y/n\]: )", rf"\g<1>{answer}\n", ran.ends().out)


def _steady(text):
    for name, pattern in VARYING.items():
        text = re.sub(pattern, f"<{name}>", text)
    return [line.rstrip() for line in text.splitlines()]


def shows(shown, printed):
    """Tell whether the manual's screen is the printed one, line for line."""
    pattern = "".join(
        r"(?:.*\n)*" if line == LEFT_OUT else re.escape(line) + r"\n" for line in _steady(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _steady(printed))))


def check_screens(page, answer=lambda script: None):
    """Run each example whose screen the page shows. A failure gives the text to paste there."""
    stale = []
    for script, shown in screens(page):
        printed = run(script, answer(script))
        if not shows(shown, printed):
            stale.append(f"```sh\n{script}```\n\n```text\n{printed}```\n")
    assert not stale, "\n".join([f"In {page.relative_to(ROOT)}, these now print:\n", *stale])
