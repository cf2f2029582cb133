"""Collects the report's warnings about problems that weaken its conclusions."""

from collections.abc import Iterator

from ablate.report.sections import judged, ladder, metrics, screening, sources
from ablate.report.variant_runs import untested, withheld
from ablate.report.view import View
from ablate.report.warnings import fairness, follow_up, hindsight, outside
from ablate.report.words import assignments, counted, listed, placed
from ablate.spec.space import LEARNING_RATE
from ablate.store.command import JudgeCommand
from ablate.text import printable


def audit(experiment: View) -> list[str]:
    checks = [
        *(_withheld, failed_checks, fairness.gpu_checks, of_data),
        *(_missing, _lost, screening.warnings, _lost_scaling, metrics.warnings),
        *(_seeds, hindsight.warnings, _tuning, warm_up, fairness.unmatched, fairness.overheads),
        *(fairness.looking_ahead, fairness.lagging_averages, fairness.teachers),
        *(_overfitting, ladder.warnings, ladder.setbacks, fairness.machines),
    ]
    if isinstance(experiment.asked, JudgeCommand):
        checks = [judged.warnings, metrics.warnings, hindsight.warnings]
        checks += [_seeds] * (not experiment.asked.idea)
    elif experiment.outside:
        checks = [outside.warnings, metrics.warnings, _seeds, fairness.unmatched, ladder.setbacks]
    return [warning for check in checks for warning in check(experiment)]


def failed_checks(experiment: View) -> Iterator[str]:
    owners: dict[str, list[str]] = {}
    for run in experiment.rows("runs"):
        if isinstance(run.failed_checks, str):
            for fault in run.failed_checks.splitlines():
                owners.setdefault(printable(fault).rstrip("."), []).append(run.variant)
    for fault, names in owners.items():
        yield f"Failed check, in {listed(names)}: {fault}."


def of_data(experiment: View) -> Iterator[str]:
    yield from sources.warnings(experiment)
    pairs = experiment.runs[["corpus", "stands_in_for"]].dropna().drop_duplicates()
    for corpus, wanted in pairs[pairs.stands_in_for != ""].to_numpy():
        yield (
            f"Stand-in corpus: {wanted} could not be had, so {corpus} was used in its place. "
            f"These are not results on {wanted}."
        )


def _missing(experiment: View) -> Iterator[str]:
    asked = experiment.asked
    seeds = set(asked.seeds[: asked.looks[0]] if asked.looks else asked.seeds)
    lacking: dict[str, int] = {}
    for setting in asked.settings:
        cells = experiment.settings.get(setting, {})
        for name in asked.variants:
            if absent := seeds - (cells[name].statuses.keys() if name in cells else set()):
                lacking[name] = lacking.get(name, 0) + len(absent)
    if lacking:
        fix = "Run the whole spec, or merge its shards with ablate report."
        yield (
            f"Missing runs: these results lack {counted(sum(lacking.values()), 'planned run')}, of "
            f"{listed(lacking)}. {'The same command trains them.' if asked.unfinished else fix}"
        )
    known = {*experiment.variants, *asked.hindsight.dropped_variants}
    if absent_variants := [name for name in experiment.family if name not in known]:
        yield (
            f"Variants not run: {listed(absent_variants)}. The correction counts every variant of "
            "the spec, so leaving some out makes no p-value smaller."
        )


def _lost(experiment: View) -> Iterator[str]:
    def tally(status: str) -> str:
        return listed(
            f"{cell.label} ({cell.count(status)} of {counted(len(cell.statuses), 'run')})"
            for cell in experiment.cells
            if cell.count(status)
        )

    if diverged := tally("diverged"):
        yield (
            f"Divergence: {diverged}. No comparison with a diverged run is decided, since the "
            "survivors alone would flatter the variant. A lower learning rate may help."
        )
    if failed := tally("failed"):
        errors = [printable(error.strip().split("\n")[0]) for error in experiment.distinct("error")]
        cause = f" The first error: {errors[0]:.200}" if errors else ""
        yield f"Failed runs: {failed}. The same command tries them again.{cause}"


def _lost_scaling(experiment: View) -> Iterator[str]:
    lost = [
        f"{placed(f'{run.multiple:g} times the budget', run.setting)} ({run.status})"
        for run in experiment.rows("scaling")
        if run.status != "ok"
    ]
    if lost:
        yield (
            f"No compute-equivalent gain: the baseline lost {counted(len(lost), 'run')} at "
            f"{listed(lost)}. The same command tries failed runs again."
        )


def _seeds(experiment: View) -> Iterator[str]:
    open_cells = [c for c in experiment.cells if c.comparison and untested(c.comparison)]
    open_cells = [cell for cell in open_cells if not cell.comparison.withheld]
    if single := [cell.label for cell in open_cells if experiment.too_few(cell.comparison)]:
        one_seed = len(experiment.asked.seeds) == 1 and not experiment.outside
        fix = " Add seeds=5 to the command." if one_seed else ""
        yield f"Too few seeds: there are numbers and no verdict for {listed(single)}.{fix}"
    if equal := [cell.label for cell in open_cells if not experiment.too_few(cell.comparison)]:
        yield (
            f"Equal differences: every seed gives the same one for {listed(equal)}, which says "
            "nothing of the noise, so there is no verdict. Check that the seed reaches the runs."
        )
    needs = follow_up.needs(experiment)
    aims = {False: experiment.amount(f"an effect of {experiment.margin:.3g}")}
    aims[True] = "half of the difference seen"
    for large, aim in aims.items():
        if counts := [f"{n.seeds:,} for {n.cell.label}" for n in needs if n.large == large]:
            yield (
                f"Too few seeds: inconclusive does not mean no effect. To find {aim} four times "
                f"in five, the fresh seeds needed are about {listed(counts)}."
            )


def _withheld(experiment: View) -> Iterator[str]:
    yield from withheld(experiment.cells)
    reasons = {row.withheld for row in experiment.rows("effects")}
    for reason in sorted(reasons - {"", *(row.withheld for row in experiment.rows("comparisons"))}):
        yield f"Some effects of the design have no verdict, because {reason}."


def _tuning(experiment: View) -> Iterator[str]:
    compared = [cell for cell in experiment.cells if cell.comparison]
    searched = experiment.asked.searched
    if "learning rate" in experiment.conditions(compared) and LEARNING_RATE not in searched:
        yield (
            "Untuned learning rates: a variant may win or lose only because the learning rate "
            "suits it. With tune: {train.lr: auto}, each is compared at its own best learning rate."
        )
    found = {
        placed(name, setting): tuned
        for (setting, name), tuned in experiment.tuned.items()
        if not experiment.asked.unfinished or setting in experiment.settings
    }
    if crashed := [f"{n} ({counted(t.crashed, 'run')})" for n, t in found.items() if t.crashed]:
        yield f"Failed tuning runs: {listed(crashed)}. The same command tries them again."
    if lost := [name for name, tuned in found.items() if not tuned.scored and not tuned.crashed]:
        yield f"Tuning diverged at every point for {listed(lost)}. Try lower learning rates."
    edges = [
        f"{name} ({assignments({key: tuned.point[key] for key in tuned.edges})})"
        for name, tuned in found.items()
        if tuned.edges
    ]
    more = []
    for (setting, name), own in experiment.tuned.items():
        base = experiment.tuned.get((setting, experiment.asked.baseline))
        keys = [
            key for key in own.point if key not in (LEARNING_RATE, *(base.point if base else ()))
        ]
        if keys and experiment.asked.baseline in experiment.settings.get(setting, ()):
            runs = f"{counted(own.runs, 'run')} against {base.runs if base else 0}"
            more.append(f"{placed(name, setting)} ({listed(keys)}; {runs})")
    if more:
        yield f"Unequal tuning: options that the baseline lacks were tuned for {listed(more)}."
    if edges:
        yield f"Tuned optimum at an edge of its range: {listed(edges)}. Try values beyond it."


def warm_up(experiment: View) -> Iterator[str]:
    long = []
    for cell in experiment.cells:
        steps, config = cell.mean["steps"], cell.config
        warming = config.get("train.warmup_steps") or config.get("train.warmup", 0) * steps
        if warming >= steps:
            long.append(f"{cell.label} ({counted(warming, 'step')} in a run of {steps:,.0f})")
    if long:
        yield (
            f"The warm-up lasts the whole run for {listed(long)}. Such a run never reaches its "
            "peak learning rate before it ends, and never decays it. Shorten the warm-up."
        )


def _overfitting(experiment: View) -> Iterator[str]:
    parted = []
    for cell in experiment.cells:
        rise = (cell.mean["val_loss"] - cell.mean["best_val_loss"]) * cell.tokens_per_char
        if rise > experiment.asked.margin and cell.mean["passes"] > 1:
            epochs = f"{cell.mean['passes']:.1f} epochs"
            parted.append(f"{cell.label} (by {rise * experiment.per_nat:.3f} after {epochs})")
    if parted:
        yield (
            f"Overfitting: the final loss, in {experiment.loss_unit}, is above the best for "
            f"{listed(parted)}. The final model is judged, so verdicts partly measure overfitting."
        )
