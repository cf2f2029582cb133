"""Reads a benchmark, which is a layer of keys beneath a spec, and finds where a spec departs from
it.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ablate.errors import suggest
from ablate.spec import reading
from ablate.spec.config import Config
from ablate.spec.layers import Variant, expand, settle
from ablate.spec.reading import Entry
from ablate.spec.settings import Setting

BENCHMARK = "benchmark"
FOLDER = Path(__file__).with_name("benchmarks")
RECORDS = FOLDER / "records.json"
"""Holds each setting's score on the answer key. `python -m scripts.findings` writes it."""
_TOKENIZER = ("data.tokenizer", "data.vocab_size")
_PARTS = ("model.norm", "model.mlp", "model.position")
_DISPLACED = {
    "data.tokenizer": ("data.vocab_size",),
    "data.task": ("data",),
    "model.architecture": (*_PARTS, "model.init", "model.zero_init_outputs"),
    "model.init_from": ("model", *_TOKENIZER),
}
"""Maps a key to the benchmark's keys that lose their meaning when a spec changes it."""
_UNCHANGED = (None, "bpe", "gpt")
_SAME_RESULT = (
    *("data.offline", "train.accumulate", "train.gradient_checkpointing", "train.precision"),
    *("train.compile", "train.threads", "train.devices", "train.lr"),
)


def layer(written: Iterable[Entry]) -> list[Entry]:
    """Returns the entries of the last benchmark that a spec names, placed at the line that names
    it. A scaling ladder gets the benchmark's tokens per parameter.
    """
    written = list(written)
    named = next((entry for entry in reversed(written) if entry.under(BENCHMARK)), None)
    if named is None or named.value is None:
        return []
    files = {file.stem: file for file in sorted(FOLDER.glob("*.yaml"), reverse=True)}
    if named.path[1:] or not isinstance(named.value, str):
        raise replace(named, path=(BENCHMARK,)).error(f"should be one of: {', '.join(files)}")
    if named.value not in files:
        raise named.error(f'no benchmark called "{named.value}". {suggest(named.value, files)}')
    has_ladder = any(entry.under("scale_up") and entry.path[1:] for entry in written)
    return [
        replace(entry, place=named.place, layer=BENCHMARK)
        for entry in reading.parse(reading.read_file(files[named.value]), named.file)
        if has_ladder or not entry.under("scale_up")
    ]


def beneath(own: list[Entry], above: Iterable[list[Entry]]) -> list[Entry]:
    """Returns the entries of a benchmark that still mean something beneath these layers."""
    changed = (e for each in above for e in expand(each) if e.value not in _UNCHANGED)
    gone = {key for entry in changed for key in _DISPLACED.get(".".join(entry.path[:2]), ())}
    return [entry for entry in own if not any(entry.under(*key.split(".")) for key in gone)]


def records() -> dict[str, Any]:
    """Returns how well each measured setting agreed with large runs, by the setting's name."""
    found: dict[str, Any] = json.loads(RECORDS.read_text("utf-8"))
    return found


def overridden(own: list[Entry], variants: Sequence[Variant], shared: set[str]) -> list[str]:
    """Returns the keys in which a spec departs from a benchmark for all its variants.

    No variant has the benchmark's value of such a key. A key that only the variants set, and to
    different values, is the subject of the comparison and does not count.
    """
    theirs = _by_key(settle(BENCHMARK, Setting(), [own], "").config)
    ours = [_by_key(variant.config) for variant in variants]
    return [
        key
        for key, value in theirs.items()
        if key not in _SAME_RESULT and all(each[key] != value for each in ours)
        if key in shared or all(each[key] == ours[0][key] for each in ours)
    ]


def _by_key(config: Config) -> dict[str, Any]:
    tree = asdict(config)
    found = {f"{s}.{k}": v for s in ("data", "model", "train") for k, v in tree[s].items()}
    return found | {"budget": tree["budget"]}
