"""Measure --agree: the share of rows that it asks about, and how often it breaks its promise.

    python benchmarks/agree.py shares FOLDER banking77-train.csv banking77-test.csv
    python benchmarks/agree.py promise

`shares` takes CSV files with the columns text and category, whose labels stand in for the large
model. FOLDER keeps their vectors. With BARGAIN installed from PyPI, it is given the same scores.
"""

import argparse
import csv
import importlib
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median

import agree_cases
import numpy as np
from scipy.stats import binomtest

from infer_cli import Session
from infer_cli.batch.agree import bound
from infer_cli.batch.agree.bound import Ints
from infer_cli.batch.agree.forecast import Floats
from infer_cli.batch.agree.guessers import Classifier

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MOST_ASKED = {0.9: 0.15, 0.95: 0.22, 0.98: 0.36}


def vectors_of(texts: list[str], model: str, kept: Path) -> Floats:
    if not kept.exists():
        rows = [{"text": text} for text in texts]
        result = Session(local=True).batch(rows, embed="{{ text }}", model=model)
        np.save(kept, np.array([row["embedding"] for row in result.records or ()], np.float16))
    return np.asarray(np.load(kept), np.float32)


def asked_by_bargain(guesses: Ints, scores: Floats, truth: Ints, target: float, seed: int) -> int:
    bargain = importlib.import_module("BARGAIN")
    proxy, oracle = (kind(verbose=False, max_workers=1) for kind in (bargain.Proxy, bargain.Oracle))
    proxy.proxy_func = lambda at: (guesses[at], scores[at])
    oracle.oracle_func = lambda at, guess: (truth[at] == guess, truth[at])
    cascade = bargain.BARGAIN_A(
        proxy, oracle, target, 1 - bound.CONFIDENCE, verbose=False, seed=seed
    )
    return int(sum(cascade.process(np.arange(len(truth)), return_oracle_usage=True)[1]))


def shares(folder: Path, files: list[Path], model: str, seeds: int) -> bool:
    rows: list[dict[str, str]] = []
    for path in files:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows += csv.DictReader(file)
    labels, truth = np.unique(np.array([row["category"] for row in rows]), return_inverse=True)
    kept, holds = folder / model.replace("/", "-"), True
    vectors = vectors_of([row["text"] for row in rows], model, Path(f"{kept}.npy"))
    names = vectors_of([n.replace("_", " ") for n in labels], model, Path(f"{kept}-labels.npy"))
    for target, most in MOST_ASKED.items():
        ours, theirs, agreed = [], [], []
        for seed in range(seeds):
            classifier = Classifier(vectors.__getitem__, names)
            trial = agree_cases.run(agree_cases.Case(truth, classifier), target, seed)
            ours.append(len(trial.asked) / len(rows))
            agreed.append(trial.agreement)
            # It gets our training for nothing, and may make as many errors in the other rows.
            trained = int(classifier.examples.sum())
            rest = np.setdiff1d(np.arange(len(rows)), trial.asked[:trained])
            theirs_target = 1 - bound.allowed(target, len(rows)) / len(rest)
            with suppress(ModuleNotFoundError):
                more = asked_by_bargain(*classifier.guess(rest), truth[rest], theirs_target, seed)
                theirs.append((trained + more) / len(rows))
        holds &= median(ours) <= min(most if model == MINILM else 1, median(theirs or [1]))
        print(
            f"{target}: asked {median(ours):.1%} ({min(ours):.1%} to {max(ours):.1%}), "
            f"least agreement {min(agreed):.1%}, "
            f"BARGAIN {f'{median(theirs):.1%}' if theirs else 'not installed'}",
            flush=True,
        )
    return holds


def promise(trials: int, names: list[str]) -> bool:
    holds = True
    for name in names or agree_cases.CASES:
        make = agree_cases.CASES[name]
        ran = [agree_cases.run(make(np.random.default_rng([1, n])), 0.95, n) for n in range(trials)]
        broken = sum(trial.agreement < 0.95 for trial in ran)
        holds &= binomtest(broken, trials, 0.05, alternative="greater").pvalue > 0.01
        asked = median(len(trial.asked) / trial.requests for trial in ran)
        print(f"{name}: broken in {broken} of {trials}, asked {asked:.0%}", flush=True)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    of_shares, of_promise = commands.add_parser("shares"), commands.add_parser("promise")
    of_shares.add_argument("folder", type=Path)
    of_shares.add_argument("files", type=Path, nargs="+")
    of_shares.add_argument("--model", default=MINILM)
    of_shares.add_argument("--seeds", type=int, default=5)
    of_promise.add_argument("cases", nargs="*", help=", ".join(agree_cases.CASES))
    of_promise.add_argument("--trials", type=int, default=1000)
    given = parser.parse_args()
    if given.command == "promise":
        return int(not promise(given.trials, given.cases))
    given.folder.mkdir(exist_ok=True)
    return int(not shares(given.folder, given.files, given.model, given.seeds))


if __name__ == "__main__":
    sys.exit(main())
