"""Predictions from another trainer's scaling ladder."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ablate
from ablate.analysis.derive import derive
from ablate.errors import AblateError
from ablate.store.command import Ladder, RunCommand
from tests.analysis.simulation import whole

FLOPS = {"1B": 6.4e19, "30M": 1e18, "300M": 1.6e19, "100M": 4e18}
AT = 2.56e20


def ladder(seeds=1, deviation=0.0):
    """The variant `new` is the baseline with twice the compute."""
    random = np.random.default_rng(0)
    runs = pd.DataFrame(
        {"variant": name, "setting": size, "seed": seed, "flops": flops}
        | {"val_loss": 30 * (times * flops) ** -0.05 + random.normal(0, deviation)}
        for size, flops in FLOPS.items()
        for name, times in (("old", 1), ("new", 2))
        for seed in range(seeds)
    )
    return runs if seeds > 1 else runs.drop(columns="seed")


def predicted(runs, **options):
    (row,) = ablate.compare(runs, "old", **{"predict": AT, "noise": 0.002} | options).itertuples()
    return row


def test_single_runs_on_a_power_law():
    row = predicted(ladder())
    assert row.low < 30 * ((2 * AT) ** -0.05 - AT**-0.05) < row.high < 0
    assert row.worth == pytest.approx(2) and row.worth_low < 2 < row.worth_high


def test_noise_gives_a_z_test_only_where_a_side_has_one_run():
    runs = ladder(3, 0.002).query("setting != '1B' or variant == 'old' or seed == 0")
    plain, told = (ablate.compare(runs, "old", unpaired=True, noise=n) for n in (None, 0.05))
    assert told[1:].equals(plain[1:]) and math.isnan(plain.p_value[0])
    z = told.delta[0] / (0.05 * math.sqrt(1 + 1 / 3))
    assert told.p_value[0] == pytest.approx(2 * stats.norm.cdf(z))


def test_it_is_the_prediction_that_scale_up_makes():
    runs, sizes = ladder(3, 0.002), dict(sorted(FLOPS.items(), key=lambda size: size[1]))
    asked = RunCommand("x", "old", ["old", "new"], [0, 1, 2], ladders=[Ladder("", sizes)])
    own = derive(asked, {"runs": whole(runs.assign(status="ok"))})["predictions"]
    pd.testing.assert_frame_equal(ablate.compare(runs, "old", predict=AT), own)


def test_unpaired_runs_are_not_paired_by_their_order():
    runs = ladder(3, 0.002).drop(columns="seed")
    one, other = (predicted(r, unpaired=True) for r in (runs, runs.sort_values("val_loss")))
    assert (one.low, one.high) == pytest.approx((other.low, other.high))


def test_a_higher_is_better_metric_mirrors_the_loss_and_has_no_multiplier():
    loss, runs = predicted(ladder()), ladder().eval("score = 10 - val_loss")
    row = predicted(runs, metric="score", higher_is_better=True)
    assert (row.low, row.high) == pytest.approx((-loss.high, -loss.low)) and math.isnan(row.worth)


def test_extra_flops_are_not_a_gain():
    runs = ladder()
    runs.loc[runs.variant == "new", "flops"] *= 2
    assert predicted(runs).worth == pytest.approx(1)


@pytest.mark.parametrize("size", FLOPS)
def test_a_variant_may_lack_any_size_but_the_largest(size):
    row = predicted(ladder().query(f"variant == 'old' or setting != '{size}'"))
    assert math.isnan(row.low) == (size == "1B")


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda r: r.drop(columns="flops"), {}, "column called flops"),
        (lambda r: r.drop(columns="setting"), {}, "column called setting"),
        (lambda r: r.assign(flops=0), {}, "above 0"),
        (lambda r: r.assign(flops=1e18), {}, "one setting for each size"),
        (lambda r: r.replace({"setting": {"100M": "30M"}}), {}, "its own setting"),
        (lambda r: r[:4], {}, "needs 3 sizes"),
        (lambda r: r[1:], {}, "Add its runs"),
        (lambda r: r[::2], {}, "a variant besides"),
        (lambda r: r.assign(val_loss=r.val_loss[1:]), {}, "a finished run"),
        (lambda r: r, {"predict": 1e19}, 'above the largest size, "1B"'),
        (lambda r: r, {"predict": math.nan}, "above the largest size"),
        (lambda r: r, {"noise": 0}, "noise should be above 0"),
        (lambda r: r, {"noise": None}, "standard deviation as noise="),
        (lambda r: r.assign(seed=0), {"noise": None}, "cannot show the noise"),
    ],
)
def test_refusals(edit, options, message):
    with pytest.raises(AblateError, match=message):
        predicted(edit(ladder()), **options)


def test_the_report_opens_with_three_sentences_and_can_be_rebuilt(tmp_path):
    ladder().to_csv(file := tmp_path / "ladder.csv")
    results = ablate.compare_file(file, "old", predict=AT, noise=0.002, out=tmp_path / "out")
    measured, ahead, trend = results._summary.answer[0].split(". ")
    assert "new is better than old" in measured and "compute multiplier of 2.00" in measured
    assert "new should be better" in ahead and "the effect fades" in trend
    assert (results.path / "plots" / "scale-up.png").exists()
    stored = pd.read_parquet(results.path / "predictions.parquet")
    assert stored.low.item() == ablate.write_report(results.path).tables["predictions"].low.item()


def test_the_multiplier_uses_the_baselines_sizes_that_a_variant_lacks():
    runs = ladder()
    runs.loc[runs.setting == "300M", "val_loss"] += 0.1  # The baseline's curve now bends there.
    lacking = runs.query("variant == 'old' or setting != '300M'")
    assert predicted(lacking).worth == predicted(runs).worth != pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("higher", [False, True])
def test_a_baseline_that_gets_worse_with_compute_is_flagged(tmp_path, higher):
    runs = ladder().rename(columns={"val_loss": "score"})
    runs["score"] *= -1 if higher else 1
    mistyped = runs.replace({"flops": {6.4e19: 6.4e16}})
    options = {"metric": "score", "predict": AT, "noise": 0.002}
    options["higher_is_better" if higher else "lower_is_better"] = True
    for name, table in (("clean", runs), ("mistyped", mistyped)):
        ablate.compare(table, "old", out=tmp_path / name, **options)
        report = (tmp_path / name / "report.md").read_text("utf-8")
        assert ("old does worse at size 30M than at 1B" in report) == (name == "mistyped")
