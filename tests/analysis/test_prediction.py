"""Predictions on simulated ladders and on real ones. With -s, tests print what they measured."""

import math

import numpy as np
import pandas as pd
import pytest

import ablate
from ablate.analysis.derive import derive
from ablate.analysis.judgement import correct, of_pairs
from ablate.analysis.paired import Rule, holm, standard_error
from ablate.analysis.prediction import DRIFT, Size, compute_multiplier, predict, trend
from ablate.store.command import Command, Ladder, RunCommand
from scripts.backtest import ladders
from scripts.backtest.score import Study
from tests.analysis.simulation import slack, whole

FLOPS = [1e11, 4e11, 1.6e12, 6.4e12]
COURSES = {  # Of the rung's number, from 0.
    "flat": lambda x: -0.04 + 0 * x,
    "fading": lambda x: -0.12 * 0.6**x,
    "growing": lambda x: -0.02 - 0.02 * x,
    "growing faster": lambda x: -0.02 * 1.4**x,
    "crossing": lambda x: -0.06 + 0.035 * x,
    "crossing ahead": lambda x: -0.07 + 0.02 * x,
}


def ladder(random, course, seeds, deviation):
    """Smaller rungs are noisier, and a seed's luck partly stays with it."""
    luck = 0.5 * random.normal(size=seeds) + 0.87 * random.normal(size=(4, seeds))
    return list(course(np.arange(4.0))[:, None] + deviation * luck * [[2], [1.5], [1.2], [1]])


def sizes(differences, gain=0.1):
    return [
        Size(flops, 3 - gain * index, own.mean(), standard_error(own), len(own) - 1)
        for index, (flops, own) in enumerate(zip(FLOPS, differences, strict=True))
    ]


@pytest.mark.parametrize("course", COURSES)
def test_intervals_cover(course):
    random, shares = np.random.default_rng(0), []
    for seeds, deviation, further in np.ndindex(2, 3, 2):
        truth, at = COURSES[course](4.0 + further), FLOPS[-1] * 4 ** (1 + further)
        given = COURSES[course], (3, 8)[seeds], (0.002, 0.005, 0.02)[deviation]
        found = [predict(sizes(ladder(random, *given)), at) for _ in range(200)]
        shares.append(np.mean([each.low <= truth <= each.high for each in found]))
    print(f"\n{course}: {min(shares):.1%} to {max(shares):.1%}")
    assert min(shares) >= 0.95


@pytest.mark.parametrize(("variants", "seeds"), [(1, 3), (1, 8), (6, 4)])
def test_with_no_effect_few_experiments_claim_a_trend(variants, seeds):
    random, experiments, claims = np.random.default_rng(1), 1500, 0
    for _ in range(experiments):
        base, *runs = (
            np.array(ladder(random, np.zeros_like, seeds, 0.01)) for _ in range(variants + 1)
        )
        judged = [[of_pairs(rung, 0.01, Rule(), 0) for rung in own - base] for own in runs]
        for rung in zip(*judged, strict=True):
            correct([(each, 1) for each in rung])
        found = [predict(sizes(own - base), 4 * FLOPS[-1]) for own in runs]
        signs = [[{"better": -1, "worse": 1}.get(j.verdict, 0) for j in own] for own in judged]
        cases = zip(found, holm([each.p_change for each in found]), signs, strict=True)
        claims += any(trend(*case, 0.01) != "cannot tell" for case in cases) / experiments
    print(f"\n{variants=} {seeds=} {claims=:.1%}")
    assert 0 < claims <= 0.05 + slack(0.05, experiments) / 2


def derived(courses, lost=None, **more):
    random = np.random.default_rng(2)
    rows = [
        {"variant": name, "setting": str(rung), "seed": seed, "status": "ok", "flops": FLOPS[rung]}
        | {"val_loss": 2 * (FLOPS[rung] / FLOPS[-1]) ** -0.05 + value}
        for name, course in ({"base": np.zeros_like} | courses).items()
        for rung, values in enumerate(ladder(random, course, 6, 0.001))
        for seed, value in enumerate(values)
    ]
    runs = pd.DataFrame(rows)
    runs.loc[runs.eval(lost) if lost else [], "status"] = "diverged"
    ladders = [Ladder("", {str(index): flops for index, flops in enumerate(FLOPS)})]
    asked = RunCommand("x", "base", ["base", *courses], [*range(6)], ladders=ladders, **more)
    return derive(asked, {"runs": whole(runs)})


def test_each_course_gets_its_word():
    mirrored = {"harm grows": lambda x: 0.02 + 0.02 * x, "none": np.zeros_like}
    found = derived(COURSES | mirrored)["predictions"]
    words = ["holds", "fades", "grows", "grows", "reverses", "fades", "grows", "cannot tell"]
    assert list(found.trend) == words
    assert found.worth[0] == pytest.approx((1 - 0.04 / 2) ** -20, rel=0.02)
    assert (found.worth_low <= found.worth).all() and (found.worth <= found.worth_high).all()


def test_a_diverged_run_leaves_no_prediction():
    tables = derived(COURSES, "variant == 'flat' and setting == '3' and seed == 0")
    for table, column in (("predictions", "delta"), ("backtest", "measured")):
        assert list(tables[table][column].isna()) == [True] + [False] * 5


def test_the_backtest_does_not_see_the_top_rung():
    one, other = (derived({"a": lambda x, top=top: top * (x == 3)})["backtest"] for top in (0, 1))
    assert one[["delta", "low", "high"]].equals(other[["delta", "low", "high"]])
    assert other.measured.item() > other.high.item()


@pytest.mark.parametrize("multiple", [1 / 100, 1 / 20, 0.5, 1, 3, 5])
def test_worth_on_a_power_law(multiple):
    losses = 3 * np.array([*FLOPS, multiple * FLOPS[-1]]) ** -0.02
    expected = 0 if multiple < 1 / 64 else math.inf if multiple > 4 else multiple
    assert compute_multiplier(FLOPS, losses[:4], losses[4] - losses[3]) == pytest.approx(expected)
    assert math.isnan(compute_multiplier(FLOPS, losses[3::-1], 0.01))


def exact(deltas, gain, error=0.0):
    return [Size(FLOPS[i], 3 - gain * i, delta, error) for i, delta in enumerate(deltas)]


@pytest.mark.parametrize("steps", [0.5, 1, 2])
def test_the_allowance_is_a_geometric_mean_for_each_fourfold_step(steps):
    found = predict(exact([-0.04, -0.03, -0.02], gain=0.16), FLOPS[2] * 4**steps)
    allowance = DRIFT * steps * 0.04  # That is the cube root of 0.04 * 0.01 * 0.16.
    assert found.low == pytest.approx(-0.02 - allowance)
    assert found.high == pytest.approx(-0.02 + 0.01 * steps + allowance)


def test_an_effect_of_zero_may_drift_further_where_the_baseline_gains_more():
    flat, steep = (predict(exact([0, 0, 0], gain, 0.001), FLOPS[3]) for gain in (0, 0.2))
    assert steep.high == -steep.low > 1.3 * flat.high > 0


def test_swapping_the_baseline_and_the_variant_mirrors_the_interval():
    own = exact([0.01, -0.05, -0.08], gain=0, error=0.002)
    swapped = [s._replace(baseline=s.baseline + s.delta, delta=-s.delta) for s in own]
    one, other = (predict(each, FLOPS[3]) for each in (own, swapped))
    assert (one.low, one.high) == pytest.approx((-other.high, -other.low))


def test_a_ladder_that_zigzags_gets_a_wider_interval_than_a_steady_one():
    steady, rough = (
        predict(sizes(np.array([[0, 0.01, middle, 0.01]] * 2).T), 4 * FLOPS[-1])
        for middle in (0.01, -0.01)
    )
    assert rough.high - rough.low > 3 * (steady.high - steady.low)


def test_our_own_ladders_are_covered_and_the_line_is_no_better_an_estimate():
    cases = [("", each) for each in ladders.sizes().values()]
    score = Study(cases, np.array([DRIFT])).score(0)
    assert score["pairs"] == 23 and score["held"] >= 0.9 and score["ratio"] < 8
    assert score["error"] < score["line error"]


def test_a_ladder_from_the_benchmark_is_covered():
    folder = ladders.FOLDER.with_name("benchmark-ladder")
    found = derive(Command.read(folder), {"runs": ablate.load_results(folder)})["backtest"]
    assert len(found) == 3 and found.measured.between(found.low, found.high).all()
    ratio = (found.high - found.low).median() / (found.measured - found.delta).abs().mean()
    assert ratio == pytest.approx(4.7, abs=0.05)
