"""Implements `ablate run` and `ablate plan`: screening and hyperparameter tuning, and then the runs
that are compared. The whole spec is validated before any run trains.
"""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ablate.errors import AblateError
from ablate.experiment import foresight, selection
from ablate.experiment.experiment import Experiment
from ablate.experiment.loop import Loop
from ablate.experiment.samples import answer_prompts
from ablate.experiment.source import check_corpora
from ablate.experiment.tuning import TuningPlan, chains
from ablate.planning import sizes
from ablate.planning.runs import Run, Setup
from ablate.policies.base import Cell, Policy, Request, Result
from ablate.policies.screening import Screening
from ablate.policies.seeds import Fixed, UntilSettled
from ablate.spec.benchmark import records
from ablate.store import hindsight, looks
from ablate.store.command import Ladder, RunCommand
from ablate.text import digest

if TYPE_CHECKING:  # `plan` has no need of pandas, which takes a second to import.
    from ablate.report.results import Results

log = logging.getLogger(__name__)
Shard = tuple[int, int]


def parse_shard(text: str | None) -> Shard | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not found or not 0 <= int(found[1]) <= int(found[2]) > 0:
        raise AblateError(f'--shard "{text}" should be I/N, with I from 0 to N-1 or from 1 to N')
    return int(found[1]), int(found[2])


class Comparison:
    def __init__(
        self,
        experiment: Experiment,
        only: Sequence[str],
        shard: Shard | None,
        settings: Sequence[str] = (),
    ) -> None:
        self.experiment, self.folder, self.loop = experiment, experiment.folder, Loop(experiment)
        self.spec = spec = experiment.spec
        settings = [settings] if isinstance(settings, str) else settings
        spec.keep_settings(settings)
        self._flags = [f"--setting={name}" for name in settings]
        self.names, self.ideas = selection.variants(spec, only, sharded=bool(shard))
        self.auto = spec.options.seeds == "auto"
        sized = sizes.sized(experiment.planner)
        self._overridden = {each.label: keys for each in sized if (keys := spec.overridden(each))}
        self.cells = [Cell(name, setting) for setting in sized for name in self.names]
        index, count = shard or (0, 1)
        self._share = slice(index % count, None, count)
        if spec.tune:  # A shard takes whole variants, since their runs wait for their tuning.
            own = {cell for chain in chains(self.cells)[self._share] for cell in chain}
            self.cells, self._share = [cell for cell in self.cells if cell in own], slice(None)
        self._set_terms()
        choosing = [*self.tuning.policies(self.cells), *([self._screening()] if self.ideas else [])]
        early_runs = self.loop.runs([request for each in choosing for request in each.planned()])
        experiment.metrics.dry_run([*(run.setup for run in early_runs), *self._setups()])
        check_corpora(spec.file, self._setups())
        for warning in foresight.warnings(experiment, self._setups()):
            log.warning(warning)

    def _question(self) -> RunCommand:
        """Returns the comparison that the spec asks for, before any statistical correction for
        results that the user has already seen.
        """
        spec, ladder = self.spec, self.spec.options.scale_up
        flops: dict[str, dict[str, float]] = {}
        for setting in spec.settings:
            if setting.flops:
                flops.setdefault(setting.name, {})[setting.label] = setting.flops
        common = self.experiment.common_fields()
        common["command"] += self._flags
        return RunCommand(
            **common,
            variants=self.names,
            seeds=spec.seeds,
            settings=[setting.label for setting in spec.settings],
            primary=spec.options.primary,
            family=spec.names,
            screened=self.ideas,
            benchmark=spec.options.benchmark,
            overridden=self._overridden,
            design=spec.layout,
            ladders=[
                Ladder(*e, ladder.predict, ladder.tokens_per_parameter) for e in flops.items()
            ],
            tuned=[each.key for each in spec.tune],
            tuning=spec.tuning_terms(),
            # A spec that extends best.yaml has other variants, for which nothing was searched.
            searched=spec.options.searched if {"start", "best"} <= {*spec.names} else [],
        )

    def _seen(self, setups: Sequence[Setup]) -> list[looks.Look]:
        """Returns the records of the results that the user has already seen, in this results folder
        and, for these variants, in the folders given with `--reuse`.
        """
        known = {*self.spec.names, *(setup.id for setup in setups)}
        theirs = (look for other in self.experiment.stored.others for look in looks.earlier(other))
        return [*(look.only(known) for look in theirs), *looks.earlier(self.folder)]

    def _set_terms(self) -> None:
        """Sets the seeds, the equivalence margin and the deciding metric, overriding the spec where
        it was changed after results had been seen.
        """
        metrics, first = self.experiment.metrics, self.spec.first_point()
        untuned = self.loop.setups(cell.with_values(first) for cell in self.cells)
        self.seen = self._seen(untuned)
        self.terms = hindsight.standing_terms(self._question(), _outlines(untuned), self.seen)
        metrics.deciding = self.terms.decide_by
        margin = self.terms.margin_of(metrics.steering)
        self.tuning = TuningPlan(self.experiment.planner, self.cells, margin)

    def _screening(self) -> Screening:
        """Returns the policy that screens the ideas, in the first setting."""
        screen, first = self.spec.options.screen, self.cells[0].setting
        cells = (Cell(name, first) for name in (self.spec.baseline, *self.ideas))
        base, *ideas = (cell.with_values(self.tuning.borrowed(cell)) for cell in cells)
        places = (screen.keep or 0) - (self.spec.options.primary in self.names)
        return Screening(base, ideas, screen.runs or 0, places)

    def _choose(self, follow: Callable[[Sequence[Policy]], None]) -> None:
        """Screens the ideas and tunes the variants that remain. `follow` carries out policies."""
        if self.ideas:
            cells, terms = self.cells, self.terms

            def leave_out(names: set[str]) -> None:
                self.cells = [cell for cell in cells if cell.variant not in names]
                variants = [name for name in terms.variants if name not in names]
                family = [name for name in terms.family if name not in names]
                self.terms = replace(terms, variants=variants, family=family)

            leave_out({*self.ideas})
            follow(self.tuning.policies(self.cells))
            follow([screening := self._screening()])
            kept = screening.kept or screening.ideas[: screening.keep]  # A plan has to guess.
            leave_out({*self.ideas} - {cell.variant for cell in kept})
        follow(self.tuning.policies(self.cells))

    def _tuned_cells(self) -> list[Cell]:
        return [cell.with_values(self.tuning.values(cell)) for cell in self.cells]

    def _setups(self) -> list[Setup]:
        return self.loop.setups(self._tuned_cells())

    def _corrected(self) -> RunCommand:
        asked = replace(self.terms, looks=self._looks() if self.auto else [])
        asked = asked.with_seeds_in_command() if asked.hindsight.kept_seeds else asked
        return hindsight.corrected(asked, _outlines(self._setups()), self.seen)

    def _looks(self) -> list[int]:
        """Returns the numbers of seeds at which `seeds: auto` tests whether to stop adding seeds.

        The results folder stores them, so that a later command cannot change them.
        """
        from ablate.analysis.paired import looks_up_to

        spec, count = self.spec, len(self.terms.seeds)
        bases = [setup.id for setup in self._setups() if setup.variant.name == spec.baseline]
        wanted = looks_up_to(spec.options.max_seeds)
        kept = self.experiment.planner.choose(f"looks/{digest([bases, spec.seeds[0]])}", wanted)
        if kept[-1] != wanted[-1]:
            problem = f"these seeds have been judged under max_seeds: {kept[-1]}"
            fix = f"Keep that, or start anew: first_seed={spec.seeds[0] + kept[-1]}"
            raise AblateError(f"{spec.file}: {problem}. {fix}")
        return sorted({*kept, count})

    def _compared(self, asked: RunCommand) -> Policy:
        cells, seeds = self._tuned_cells(), asked.seeds
        if self.auto:
            least = hindsight.least_counts(asked, _outlines(self._setups()), self.seen)

            def undecided(results: list[Result]) -> set[tuple[str, str]]:
                from ablate.analysis.derive import undecided

                return undecided(asked, self.loop.listing(asked).scores(self.folder))

            counts = dict(zip(cells, least, strict=True))
            return UntilSettled(cells, asked.baseline, seeds, asked.looks, undecided, counts)
        multiples = sorted(set(self.spec.options.equivalent_compute) - {1})
        bases = [cell for cell in cells if cell.variant == asked.baseline]
        scaled = [replace(base, multiple=multiple) for base in bases for multiple in multiples]
        compared = [Request(cell, seed) for cell in cells for seed in seeds]
        scaling = [Request(cell, seed, "scaling") for cell in scaled for seed in seeds]
        return Fixed(compared[self._share] + scaling[self._share])

    def plan(self) -> list[Run]:
        for setup in self._setups():
            if setup.fault:
                log.warning(f'"{setup.variant.name}" cannot be built: {setup.fault.message}')
        asked: dict[Policy, list[Request]] = {}
        self._choose(lambda policies: asked.update({p: self.loop.replay(p) for p in policies}))
        early = self.loop.runs([request for requests in asked.values() for request in requests])
        to_train = {run.setup.purpose for run in early if not self.experiment.has(run)}
        if "screening" in to_train:
            log.info(
                "Screening decides which ideas get more seeds and which are kept. Until it is "
                "done, the first ideas of the spec are shown in their place."
            )
        if "tuning" in to_train:
            log.info(
                "The search for a learning rate takes more runs than are shown if it starts far "
                "from the best. Until it is done, the compared runs are shown with untuned values."
            )
        name = self.spec.options.benchmark
        if name and name not in records():
            log.info(f"benchmark: {name} has no record yet, and may change until it has one.")
        elif len(self._overridden) == len(self.spec.settings):
            fewest = min(self._overridden.values(), key=len)
            keys = ", ".join(fewest)
            keys += " at every size of its ladder" * bool(self.spec.options.scale_up.flops)
            log.info(f"No record of benchmark: {name} applies, because the spec overrides {keys}.")
        if self.auto:
            log.info("seeds: auto stops early where it can, so these are the most that it runs")
        return [*early, *self.loop.runs(self._compared(self._corrected()).planned())]

    def run(self) -> "Results":
        if not self.cells or not (self.auto or self._compared(self.terms).planned()):
            unit = "variants to tune" if self.spec.tune else "runs"
            raise AblateError(f"--shard: there are more shards than {unit}, and this one has none")
        with self.folder.locked():
            self._set_terms()  # Another command may have ended before this one got the lock.
            self._keep_source()
            looks.keep(self.folder, self.seen)
            self.experiment.checks.record_faults(self._setups())
            self._choose(partial(self.loop.run, listing=lambda: self.loop.listing(self.terms)))
            looks.keep(self.folder, self._seen(self._setups()))  # Tuned runs may be reused too.
            self.seen = looks.earlier(self.folder)
            self.experiment.checks.record_faults(self._setups())
            asked = self._corrected()
            self.loop.run([self._compared(asked)], lambda: self.loop.listing(asked))
            for request, run in self.loop.asked.items():
                if request.purpose == "compared" and run.seed == asked.seeds[0]:
                    answer_prompts(self.experiment, run)
            return self.experiment.finish(self.loop.listing(asked))

    def _keep_source(self) -> None:
        restored = self.terms.hindsight.kept_seeds and not self.auto
        seeds = {"seeds": self.terms.seeds, "first_seed": None} if restored else {}
        only = [f"--only={name}" for name in self.names if self.names != self.spec.names]
        self.experiment.keep_source(self._setups(), seeds, *only, *self._flags)
        self.terms = replace(self.terms, sources=self.experiment.sources)


def _outlines(setups: Sequence[Setup]) -> list[looks.Seen]:
    return [looks.Seen.of(setup.labels | {"flops": setup.flops}, []) for setup in setups]
