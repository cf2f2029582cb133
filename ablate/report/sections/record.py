"""Says how well the experiment's setting is known to agree with runs of much larger models."""

from typing import Any

from ablate.report.view import View
from ablate.report.words import counted, listed
from ablate.spec import benchmark

_LARGE = 1e8  # The answer key's smallest sources have about this many parameters.


def sentences(experiment: View) -> list[str]:
    records, asked = benchmark.records(), experiment.asked
    if not asked.benchmark:
        small = any(0 < cell.params < _LARGE for cell in experiment.cells)
        return [_no_record(records)] * (small and not experiment.outside)
    name = f"benchmark: {asked.benchmark}"
    if asked.benchmark not in records:
        return [f"The setting {name} has no record yet, and may change until it has one."]
    changed = {setting: asked.overridden.get(setting, []) for setting in experiment.settings}
    kept = [setting for setting, keys in changed.items() if not keys]
    found = [_record(name, records[asked.benchmark])] * bool(kept)
    if keys := listed(dict.fromkeys(key for each in changed.values() for key in each)):
        where = f" outside {listed(kept)}" * bool(kept)
        found.append(
            f"The record of {name} does not apply{where}, because the spec overrides {keys} for "
            "all variants."
        )
    return found


def _record(name: str, record: dict[str, Any]) -> str:
    right, real, changes = record["right"], record["real"], record["changes"]
    low, high = record["interval"]
    errors = f" It erred on {listed(record['errors'], most=20)}." * bool(record["errors"])
    if more := listed(record.get("first_half_errors", []), most=20):
        errors += f" Among the changes that the score leaves out, it also erred on {more}."
    return (
        f"The record of {name}: of {real} effects that are known from much larger models, and that "
        f"played no part in its design, it gave {right} the right sign ({right / real:.0%}, 95% "
        f"interval {low:.0%} to {high:.0%}). With {counted(changes - real, 'change')} known to do "
        f"nothing, {record['contradictions']} of its {changes} verdicts contradicted the source."
        f"{errors} docs/benchmark.md says which kinds of change to trust it on."
    )


def _no_record(records: dict[str, Any]) -> str:
    scores = (
        f"{label} gave {records[name]['right']} of {records[name]['real']}"
        for name, label in (("modernize", "modernize's setting"), ("small", "benchmark: small"))
        if name in records
    )
    known = f" For effects known from much larger models, {listed(scores)} the right sign."
    return (
        "A model this small may not answer as a large one does. This setting has no record of "
        f"agreeing with large runs, or at best a poor one.{known * bool(records)}"
    )
