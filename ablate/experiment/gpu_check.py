"""Has each model compared with the CPU on each kind of GPU before it trains there, and falls back
to no compilation or to float32 if the comparison fails.
"""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

from ablate.errors import FAILED, PASSED, SKIPPED, AblateError
from ablate.planning.planner import Planner
from ablate.planning.runs import Setup
from ablate.text import digest, printable
from ablate.training.messages import GpuResults
from ablate.workers.protocol import OUT_OF_MEMORY, Failure
from ablate.workers.tasks import CompareWithCpu

log = logging.getLogger(__name__)

_VERSION = 1  # Raise it when the comparison changes, so that stored results are found again.
_TRUST = "ABLATE_TRUST_GPU"


class FellBack(Exception):
    """Is raised when a fallback has changed the runs' ids, so that they must be planned again."""


def _with(setup: Setup, plain: Sequence[str]) -> Setup:
    """Returns a setup whose `compile` or `precision`, as named in `plain`, has its plain value."""
    precision = "fp32" if "precision" in plain else setup.config.train.precision
    config = replace(setup.config, train=replace(setup.config.train, precision=precision))
    return replace(setup, config=config, compile="compile" not in plain and setup.compile)


def _mode(setup: Setup) -> str:
    return f"in {setup.config.train.precision}{', compiled' * bool(setup.compile)}"


class GpuCheck:
    def __init__(self, planner: Planner) -> None:
        self.planner, self.hardware, self.folder = planner, planner.hardware, planner.folder
        self.trusting = os.environ.get(_TRUST, "0") not in ("", "0")
        self._found: dict[str, Any] = {}
        """Maps a comparison's key to the GPU's name and the result. The results folder keeps only
        those that passed, so that a repaired driver gets another chance.
        """

    def _key(self, setup: Setup, gpu: str) -> str:
        train, cost = setup.config.train, setup.cost
        model = [asdict(setup.config.model), setup.dataset.tokenizer.size, sorted(setup.plugins)]
        step = [train.precision, setup.compile, train.z_loss, train.gradient_checkpointing]
        machine = [gpu, self.hardware.torch_version, cost.libraries, cost.inputs]
        return f"gpu-check/{digest([_VERSION, model, step, train.objective, machine])}"

    def _failures(self, setups: Sequence[Setup]) -> dict[Setup, str]:
        """Runs the comparisons that are not yet known, and describes those that fail."""
        failures = {}
        for gpu, devices in self.hardware.kinds.items():
            keys = {setup: self._key(setup, gpu) for setup in setups}
            self._found |= {key: kept for key in keys.values() if (kept := self.folder.kept(key))}
            new = {key: setup for setup, key in keys.items() if key not in self._found}
            if new:
                models = f"{len(new)} model{'s' * (len(new) > 1)}"
                modes = " and ".join(dict.fromkeys(map(_mode, new.values())))
                log.info(f"comparing {models} with the CPU, on {gpu} {modes}")
            tasks = [
                CompareWithCpu(s.config, s.dataset.tokenizer.size, s.compile) for s in new.values()
            ]
            for key, found in zip(new, self.planner.pool.call_all(tasks, devices), strict=True):
                if isinstance(found, Failure):  # Lack of memory is no fault of a kernel.
                    kind = SKIPPED if found.message.startswith(OUT_OF_MEMORY) else FAILED
                    found = gpu, kind + found.message
                self._found[key] = found
                if found[1] == PASSED:
                    self.folder.keep(key, self._found[key])
                elif self.trusting or found[1].startswith(SKIPPED):
                    log.warning(
                        f'"{new[key].name}" trains, but its GPU check {printable(found[1])}'
                    )
            for setup, key in keys.items():
                name, result = self._found[key]
                if result.startswith(FAILED) and not self.trusting:
                    where = f'"{setup.variant.label}" fails its check on {name} {_mode(setup)}'
                    failures[setup] = f"{where}: {result.removeprefix(FAILED).rstrip('.')}"
        return failures

    def require(self, setups: Iterable[Setup], may_fall_back: bool = True) -> dict[Setup, Failure]:
        """Raises FellBack or an error if a model computes wrongly on a GPU.

        Without `may_fall_back`, the failures are returned instead.
        """
        refusals = {}
        sound = sorted((s for s in setups if not s.fault), key=lambda s: (s.variant.label, s.id))
        for setup, problem in self._failures(sound).items():
            fix, written = self._remedy(setup), setup.variant.config.train
            if fix and may_fall_back and all(getattr(written, key) == "auto" for key in fix):
                for key in fix:
                    self.planner.fall_back(key, problem)
                log.warning(f"{printable(problem)}. So all variants now train with {_flags(fix)}")
                raise FellBack
            advice = f"It passes with {_flags(fix)}, so add that"
            if not fix:
                advice = (
                    "It fails even uncompiled in fp32, so check the driver, PyTorch and plugins, "
                    f"or use --device cpu. {_TRUST}=1 trains anyway, but its results may be wrong"
                )
            refusals[setup] = Failure(f"{problem}. {advice}")
            if may_fall_back:
                raise AblateError(refusals[setup].message)
        return refusals

    def _remedy(self, setup: Setup) -> tuple[str, ...]:
        """Returns the fewest keys that must be made plain for a model to pass, preferring those
        that the spec leaves at `auto`. It is empty if nothing helps.
        """
        train, written = setup.config.train, setup.variant.config.train
        keys = ("compile",) * bool(setup.compile) + ("precision",) * (train.precision != "fp32")
        fixes = [*((key,) for key in keys), *[keys] * (len(keys) > 1)]
        fixes.sort(key=lambda fix: any(getattr(written, key) != "auto" for key in fix))
        return next((fix for fix in fixes if not self._failures([_with(setup, fix)])), ())

    def results(self, setup: Setup) -> GpuResults | None:
        """Returns what a worker needs to know of a model's comparisons, or None on a CPU."""
        if setup.fault or not self.hardware.kinds:
            return None
        found = (self._found.get(self._key(setup, gpu)) for gpu in self.hardware.kinds)
        return GpuResults(dict(filter(None, found)), self.trusting)

    def fallbacks(self) -> str | None:
        """Describes the fallbacks that are in force, for the table of runs."""
        causes = {key: self.planner.fallback(key) for key in ("compile", "precision")}
        lines = [f"{_flags([key])}, since {cause}" for key, cause in causes.items() if cause]
        return "\n".join(lines) or None


def _flags(keys: Iterable[str]) -> str:
    plain = {"compile": "train.compile=false", "precision": "train.precision=fp32"}
    return " ".join(plain[key] for key in keys)
