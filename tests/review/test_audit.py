"""The audit's promise: its statistics against enumeration and resampling, and which samples earn one."""

import json
import math
import shlex
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import binomtest
from sklearn.datasets import make_blobs

import largescale as ls
from largescale.cli.main import cli
from largescale.review.audit import THRESHOLDS, Tally, exact_interval, more_checks, promise

X, TRUTH = make_blobs(3000, 5, centers=4, cluster_std=3.2, random_state=0)
Y = np.where(np.arange(3000) < 60, TRUTH, -1)


def tally_of(confidence, right, drawn):
    return Tally(*map(Tally.count, (confidence, confidence[drawn], confidence[drawn][~right[drawn]])))


def ranked(n):
    return np.linspace(1, 0.3, n, dtype=np.float32)


def test_the_interval_is_clopper_and_pearsons():
    for right, n in [(0, 7), (7, 7), (1, 1), (431, 500)]:
        assert exact_interval(right, n) == pytest.approx(binomtest(right, n).proportion_ci(0.9))


@pytest.mark.parametrize("wrong", [(0, 4, 8), (3, 7, 11), (0, 1), (9, 10, 11)])
def test_the_promise_holds_over_every_possible_audit(wrong):
    confidence, right = np.repeat(ranked(6), 2), ~np.isin(np.arange(12), wrong)
    # Audits that differ only within a group of tied rows that are equally right give one result.
    kinds = 2 * (np.arange(12) // 2) + right
    audits = {}
    for drawn in map(list, combinations(range(12), 9)):
        audits.setdefault(tuple(sorted(kinds[drawn])), []).append(drawn)
    broken = 0
    for alike in audits.values():
        accepted = right[confidence >= promise(tally_of(confidence, right, alike[0]), 0.8).threshold]
        broken += len(alike) * (accepted.sum() < 0.8 * len(accepted))
    assert broken <= 0.1 * math.comb(12, 9)


def test_rows_just_short_of_the_precision_everywhere_are_seldom_promised():
    rng, confidence, right = np.random.default_rng(0), ranked(19_000), np.arange(19_000) % 19 > 0
    audits = [tally_of(confidence, right, rng.choice(19_000, 500, replace=False)) for _ in range(150)]
    assert np.mean([promise(tally, 0.95).accepted > 0 for tally in audits]) <= 0.1


def test_errors_among_the_surest_rows_do_not_end_the_search():
    confidence, right = ranked(50_000), np.arange(50_000) < 45_000
    right[[0, 100, 200, 300, 400]] = False
    found = promise(tally_of(confidence, right, np.arange(0, 50_000, 100)), 0.95)
    assert 45_000 <= found.accepted == (confidence >= found.threshold).sum() < 45_000 / 0.95


def test_tied_confidences_are_accepted_together_or_not_at_all():
    confidence, right = np.repeat(np.float32([1, 0.7, 0.6]), 1000), np.arange(3000) < 2100
    assert promise(tally_of(confidence, right, np.arange(0, 3000, 5)), 0.95).accepted == 2000


def test_a_threshold_keeps_the_same_rows_however_confidences_are_held():
    at = THRESHOLDS.astype(np.float32)
    below = np.nextafter(at, np.float32(-1))
    for held in (lambda values: values.astype(float), lambda values: values.astype(str).astype(float)):
        assert (held(at) >= THRESHOLDS).all() and (held(below) < THRESHOLDS).all()
    assert max(len(repr(value)) for value in THRESHOLDS.tolist()) <= 9


def test_a_small_audit_says_how_many_more_checks_it_needs():
    confidence, right = ranked(100_000), np.ones(100_000, bool)

    def audit(n):
        return tally_of(confidence, right, np.linspace(0, 99_999, n).astype(int))

    assert promise(audit(44), 0.95).threshold == math.inf
    assert promise(audit(45), 0.95).accepted == 100_000
    assert 45 <= 20 + more_checks(audit(20), 0.95) <= 50
    right[np.random.default_rng(0).random(100_000) < 0.5] = False
    assert more_checks(audit(3000), 0.95) is None


@pytest.fixture(scope="module")
def model():
    return ls.ReLSR(n_jobs=1).fit(X, Y)


def filled(model, n=400, **options):
    sheet = pd.DataFrame(ls.suggest(model, n, **options).columns)
    return sheet.assign(label=TRUTH[sheet["row"]].astype(object))


def test_the_printed_command_delivers_the_promised_rows(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("my run", training=True)
    filled(model, random=True).to_csv("audit.csv", index=False)
    result = ls.evaluate(model, "audit.csv", precision=0.95)
    printed = CliRunner().invoke(cli, "evaluate 'my run' --truth audit.csv --precision 0.95").stdout
    command = printed.rpartition("largescale ")[2].replace("FILE", "sure.csv")
    assert CliRunner().invoke(cli, shlex.split(command)).exit_code == 0
    sure = pd.read_csv("sure.csv").query("source != 'given'").dropna()
    assert 1000 < len(sure) == result.accepted < result.n_inferred == 2940
    assert (sure["label"] == TRUTH[sure["row"]]).mean() >= 0.95 > result.accuracy
    assert result.interval[0] < (model.transduction_ == TRUTH)[60:].mean() < result.interval[1]

    printed = CliRunner().invoke(cli, "evaluate 'my run' --truth audit.csv --precision 0.9999 --json").stdout
    assert json.loads(printed, parse_constant=pytest.fail)["threshold"] == math.inf


def test_the_whole_truth_gives_the_curve_and_the_best_threshold(model):
    result = ls.evaluate(model, TRUTH, precision=0.95)
    confidence, right = model.confidence_[60:], (model.transduction_ == TRUTH)[60:]
    assert [round(point["kept"], 1) for point in result.curve] == (np.arange(1, 11) / 10).tolist()
    for point in result.curve:
        kept = right[confidence >= point["threshold"]]
        assert (point["checked"], point["accuracy"]) == (len(kept), pytest.approx(kept.mean()))
    precise = np.cumsum(right[np.argsort(-confidence)]) >= 0.95 * np.arange(1, 2941)
    assert 0 <= np.flatnonzero(precise)[-1] + 1 - result.accepted <= 0.011 * 2940


def test_an_audited_row_left_blank_counts_as_wrong(model):
    sheet = filled(model, random=True)
    surest = sheet["confidence"].nlargest(40).index
    wrong = sheet.assign(label=sheet["label"].mask(sheet.index.isin(surest), (sheet["predicted"] + 1) % 4))
    blank = sheet.assign(label=sheet["label"].mask(sheet.index.isin(surest), None))
    expected, result = (ls.evaluate(model, table, precision=0.95) for table in (wrong, blank))
    assert result.n_blank == 40 and result.accepted == 0
    assert all(
        result[key] == expected[key] for key in ("accuracy", "interval", "n_rows", "curve", "threshold")
    )


def test_only_a_uniform_sample_of_this_fit_earns_a_promise(model):
    audit, chosen = filled(model, random=True), filled(model, 300)
    mistakes = audit[audit["label"] != audit["predicted"]]["row"]
    taught, refitted = (
        ls.ReLSR(n_jobs=1).fit(X, np.where(np.isin(np.arange(3000), rows), TRUTH, Y))
        for rows in (mistakes, np.setdiff1d(np.arange(200), audit["row"]))
    )
    surest = np.argsort(-model.confidence_)[60:500]
    for run, truth, cause in [
        (model, chosen, "`suggest` chose these rows"),
        (model, {row: TRUTH[row] for row in surest}, "confidences are unlike"),
        (taught, audit, "trained on"),
        (taught, {row: TRUTH[row] for row in audit["row"]}, "trained on"),
        (refitted, audit, "another fit"),
    ]:
        result = ls.evaluate(run, truth, precision=0.5)
        assert (result.threshold, result.accepted) == (math.inf, 0)
        assert cause in result.flaw and "No rows can be promised" in str(result)
    alone = ls.evaluate(model, audit, precision=0.9)
    for truth in (pd.concat([chosen, audit]), audit.round(2), {row: TRUTH[row] for row in audit["row"]}):
        assert ls.evaluate(model, truth, precision=0.9).accepted == alone.accepted > 0


@pytest.mark.parametrize("precision", [0, 1, 95, math.nan, "0.95"])
def test_a_precision_is_a_share(model, precision):
    with pytest.raises(ls.InputError, match="between 0 and 1"):
        ls.evaluate(model, TRUTH, precision=precision)


def test_an_audit_with_lines_deleted_earns_no_promise_unless_they_are_its_last(model):
    sheet = filled(model, random=True)
    right = sheet[sheet["label"] == sheet["predicted"]]
    for gapped in (right, sheet.drop(index=7), sheet[1:]):
        result = ls.evaluate(model, gapped, precision=0.8)
        assert "of its lines" in result.flaw and result.accepted == 0
    for whole in (sheet[:300], sheet[::-1], [sheet[::2], sheet[1::2]]):
        result = ls.evaluate(model, whole, precision=0.8)
        assert result.flaw is None and result.accepted > 0
