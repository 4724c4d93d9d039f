import numpy as np
import pytest

from benchmarks import agree_cases
from benchmarks.agree_cases import Case, clusters, run
from infer_cli.batch.agree import bound, forecast
from infer_cli.batch.agree.cascade import FAILED
from infer_cli.batch.agree.guessers import Guesser, Learnt


@pytest.fixture
def chance():
    return np.random.default_rng(0)


@pytest.mark.slow
def test_the_promise_holds_and_is_not_idle():
    """benchmarks/agree.py runs a thousand of each. 15 of 140 is 3 standard errors too many."""
    makers = [make for name, make in agree_cases.CASES.items() if name != "learnt"]
    trials = [
        run(make(np.random.default_rng([1, n])), 0.95, n) for make in makers for n in range(20)
    ]
    assert sum(trial.agreement < 0.95 for trial in trials) < 15
    assert np.median([trial.agreement for trial in trials]) < 0.975
    assert all(len(set(trial.asked)) == len(trial.asked) for trial in trials)


def test_the_check_is_of_rows_that_nothing_was_trained_on(chance):
    truth = chance.integers(4, size=3000)
    classifier = clusters(chance, truth, 4)
    trial = run(Case(truth, classifier), 0.95, 0)
    trained = classifier.examples.sum()
    assert trial.verdict.checked >= 60
    assert trained + trial.verdict.checked <= len(set(trial.asked)) < 600
    assert not set(trial.asked) & set(trial.verdict.cheap)


def test_the_same_seed_asks_the_same_rows_and_another_does_not():
    def asked(seed):
        return run(agree_cases.learnt(np.random.default_rng(0)), 0.8, seed).asked.tolist()

    assert asked(1) == asked(1) != asked(2)


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.03], [1, 0]])
def test_a_task_that_cannot_be_learnt_gets_no_cheap_label(chance, shares):
    classifier = clusters(chance, chance.integers(2, size=3000), 2)
    trial = run(Case(chance.choice(2, 3000, p=shares), classifier), 0.9, 0)
    assert sorted(trial.asked) == list(range(3000))


@pytest.mark.parametrize("rare", [3, 40])
def test_a_rare_label_is_found_although_the_promise_could_do_without_it(chance, rare):
    truth = chance.permutation(np.r_[chance.integers(2, size=20_000), [2] * rare])
    trial = run(Case(truth, clusters(chance, truth, 3, noise=0.1)), 0.9, 0)
    labels = truth.copy()
    labels[trial.verdict.cheap] = trial.verdict.labels
    assert len(trial.asked) < 1000
    assert (labels[truth == 2] == 2).mean() > 0.9


def test_a_checking_row_that_fails_is_a_disagreement(chance):
    """The cheap model is never wrong, but a fifth of its labels could not have been confirmed."""
    labels = chance.integers(4, size=5000)
    truth = np.where(chance.random(5000) < 0.2, FAILED, labels)
    trial = run(Case(truth, Guesser(labels, chance.exponential(size=5000), 4)), 0.95, 0)
    assert 0 < len(trial.verdict.cheap) < 1500


def test_rows_that_fail_after_the_check_shrink_its_budget(chance, monkeypatch):
    case, used = agree_cases.noisy(chance), []
    spared = run(case, 0.95, 0)
    truth, real = case.truth.copy(), bound.cutoff
    truth[spared.asked[-1000:]] = FAILED
    monkeypatch.setattr(bound, "cutoff", lambda *given: used.append(given[3]) or real(*given))
    trial = run(case._replace(truth=truth), 0.95, 0)
    assert used[-1] <= bound.allowed(0.95, 3000) < used[0]
    assert set(trial.verdict.cheap) < set(spared.verdict.cheap)


def test_a_job_keeps_the_promise_even_if_all_its_rows_fail(chance, monkeypatch):
    case, used, real = agree_cases.easy(chance), [], bound.cutoff
    monkeypatch.setattr(bound, "cutoff", lambda *given: used.append(given[3]) or real(*given))
    verdict = run(case, 0.95, 0, sees_the_rest=False).verdict
    certain = len(verdict.cheap) + case.guesser.examples.sum() + verdict.checked
    assert len(verdict.cheap) > 2000
    assert used[-1] <= bound.allowed(0.95, int(certain) + 50)


def test_a_request_that_many_rows_repeat_is_asked(chance):
    case = agree_cases.noisy(chance)
    weights = np.where(np.arange(len(case.truth)) < 5, 1000, 1)
    assert set(range(5)) <= set(run(case._replace(weights=weights), 0.95, 0).asked)


def test_skill_is_not_knowing_the_commonest_label(chance):
    answers = (chance.random(2000) < 0.05).astype(int)
    assert not forecast.has_skill(np.zeros(2000, int), answers)
    assert forecast.has_skill(answers * (chance.random(2000) < 0.5), answers)


def test_a_stored_classifier_is_read_without_pickle_or_else_dropped(chance):
    learnt = Learnt(np.arange(6.0).reshape(2, 3), np.array([5, 7]))
    stored = learnt.stored()
    assert Learnt.read(stored, (2, 3)).weights.tolist() == learnt.weights.tolist()
    assert Learnt.read(stored, (2, 4)) is None
    for end in chance.integers(len(stored), size=20):
        assert Learnt.read(stored[:end], (2, 3)) is None
    assert Learnt.read(b"\x80\x04K\x01.", (2, 3)) is None
