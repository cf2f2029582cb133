"""Writes docs/findings.md, its plots and the records that reports quote, from results/reference."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

import ablate
from ablate.spec.benchmark import RECORDS
from scripts.benchmark import plot, score
from scripts.benchmark.train import ROOT

PAGE = ROOT / "docs" / "findings.md"
PLOTS = {
    "second": "results/reference/benchmark/agreement.png",
    "first": "results/reference/benchmark/agreement-first-half.png",
}
SETTINGS = {"small": "`benchmark: small`", "modernize": "The main job's setting"}
CAUSES = {
    "A bias in the head alone": ("baseline", "head-bias"),
    "Biases in the blocks alone": ("baseline", "block-biases"),
    "Biases on the queries, keys and values alone": ("baseline", "qkv-biases"),
    "Post-norm, with 12 layers": ("deep", "deep-post-norm"),
    "Parallel blocks, with 12 layers": ("deep", "deep-parallel"),
    "An untied head for a layer of equal size": ("tied", "untied-and-shallower"),
}


def table(name: str, which: str) -> pd.DataFrame:
    return ablate.load_results(ROOT / "results" / "reference" / name, table=which)


def markdown(columns: list[str], rows: list[list[Any]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def effect(delta: float, low: float, high: float, verdict: str) -> str:
    if delta == float("inf"):
        return "diverged"
    return f"{delta:+.3f} [{low:+.3f}, {high:+.3f}] {verdict}"


def records() -> dict[str, Any]:
    found = {name: score.record(score.results(name, "second")) for name in SETTINGS}
    found["small"]["first_half_errors"] = score.record(score.results("small", "first"))["errors"]
    return found


def scores() -> Iterator[str]:
    rows = []
    for name, record in records().items():
        right, (low, high) = f"{record['right']} of {record['real']}", record["interval"]
        contradictions = f"{record['contradictions']} of {record['changes']}"
        rows.append([SETTINGS[name], right, f"{low:.0%} to {high:.0%}", contradictions])
    right, wrong = score.parameter_rule(score.results("small", "second"))
    rule = "The rule that whatever adds parameters wins"
    rows.append([rule, f"{right:g} of {record['real']}", "", f"{wrong} of {record['changes']}"])
    yield "## The score"
    yield markdown(["Setting", "Right signs", "95% interval", "Contradicting verdicts"], rows)
    yield (
        "The main job is `experiments/modernize.yaml`, whose model has two layers and reads "
        "characters. "
        "A sign counts whatever the verdict, and only for changes that had an effect at scale. A "
        "verdict contradicts its source if it has the opposite sign, puts its whole interval "
        "beyond the margin where there was no effect, or is `equivalent` where there was one. The "
        "rule about parameters "
        "scores one half where the counts differ by under 1%. The intervals are Clopper and "
        "Pearson's, and take related changes as independent."
    )


def agreement(row: Any) -> str:
    if row.errs:
        return "**contradicts**" if row.contradicts else "**wrong sign**"
    return "consistent" if row.sign == "none" else "right sign"


def described(row: Any) -> list[str]:
    """Returns the cells that give a change, its effect at scale, ours, and whether they agree."""
    sign = "no effect" if row.sign == "none" else row.sign
    known = sign if pd.isna(row.effect) else f"{row.effect:+.3f} {sign}"
    found = effect(row.delta, row.low, row.high, row.verdict)
    return [f"`{row.name}`: {row.change}", known, found, agreement(row)]


def changes() -> Iterator[str]:
    small, main = (score.results(name, "second") for name in SETTINGS)
    rows = [
        [*described(ours), f"{other.delta:+.3f} {other.verdict}, {agreement(other)}"]
        for ours, other in zip(small.itertuples(), main.itertuples(), strict=True)
    ]
    yield "## Each change"
    yield f"![Each effect at scale and under the benchmark](../{PLOTS['second']})"
    yield (
        "An effect is the variant's validation loss minus its baseline's, in nats per token, so a "
        "negative effect is an improvement. The plot's grey band is the margin. Both settings ran "
        f"on {min(*small.seeds, *main.seeds)} seeds, and the intervals are 95% intervals. Each "
        "verdict stands alone, with no correction for the others. A token is a character in the "
        "main job's setting, and the sources have larger vocabularies than ours, so compare signs "
        "before sizes."
    )
    yield markdown(
        ["Change", "At scale", SETTINGS["small"], "Agreement", SETTINGS["modernize"]], rows
    )


def first_half() -> Iterator[str]:
    record = score.record(rows := score.results("small", "first"))
    yield "## The first half"
    yield (
        "Some of these changes guided the benchmark's design, so the score above leaves them out. "
        f"They were run in the same way. The benchmark gave {record['right']} of {record['real']} "
        f"the right sign, and {record['contradictions']} of its {record['changes']} verdicts "
        "contradicted their sources."
    )
    yield f"![Each effect of the first half, at scale and under the benchmark](../{PLOTS['first']})"
    columns = ["Change", "At scale", SETTINGS["small"], "Agreement"]
    yield markdown(columns, [described(row) for row in rows.itertuples()])


def between(runs: pd.DataFrame, before: str, after: str) -> str:
    pair = runs.loc[runs.variant.isin([before, after]), ["variant", "seed", "val_loss"]]
    (row,) = ablate.compare(pair, before, margin=score.MARGIN).itertuples()
    return effect(row.delta, row.ci_low, row.ci_high, row.verdict)


def errors() -> Iterator[str]:
    causes, settings = table("findings/causes", "runs"), table("findings/settings", "runs")
    yield "## Tests of the errors"
    yield (
        "The experiment [`causes`](../experiments/findings/causes.yaml) repeats four of the second "
        f"half's errors with a suspected cause removed, on {causes.seed.nunique()} seeds and at "
        "one learning rate. [The benchmark's page](benchmark.md#where-it-errs) reads the results."
    )
    yield markdown(["Change", "Our effect"], [[c, between(causes, *CAUSES[c])] for c in CAUSES])
    yield (
        "The experiment [`settings`](../experiments/findings/settings.yaml) changes one of the "
        f"benchmark's choices at a time, on {settings.seed.nunique()} seeds and at one learning "
        "rate for each setting. Large runs find both encodings about 0.05 worse than RoPE. In "
        "`characters` a token is a character, which is about two fifths of the benchmark's token. "
        "[The guide](benchmark.md#designing-a-small-ablation) reads the results."
    )
    rows = [
        [f"`{name}`", between(runs, "rope", "learned"), between(runs, "rope", "relative")]
        for name, runs in settings.groupby("setting", sort=False)
    ]
    yield markdown(["Setting", "Learned positions", "A relative bias"], rows)


def disputed() -> Iterator[str]:
    # The spec's variants were trained by two commands, on the same seeds.
    runs = pd.concat([table(f"findings/{name}", "runs") for name in ("disputed", "disputed-rest")])
    losses = runs[["variant", "seed", "val_loss"]]
    compared = ablate.compare(losses, "baseline", margin=score.MARGIN).sort_values("delta")
    means = runs.groupby("variant")[["params", "tokens"]].mean()
    rows = [
        [f"`{row.variant}`", effect(row.delta, row.ci_low, row.ci_high, row.verdict)]
        + [f"{ratio:.2f}" for ratio in means.loc[row.variant] / means.loc["baseline"]]
        for row in compared.itertuples()
    ]
    yield "## Ideas whose answer is disputed"
    yield (
        "Large runs disagree about these ideas, so they are not in the answer key. The experiment "
        "[`disputed`](../experiments/findings/disputed.yaml) ranks them under the benchmark, at "
        f"equal FLOPs and on {compared.seeds.min()} seeds. Effects are in nats per token, and the "
        "verdicts are corrected for one another. Parameters and training tokens are multiples of "
        "the baseline's. Expect far less from Mamba-2 and Canon layers at scale, because [small "
        "models overrate them]"
        "(benchmark.md#why-positions-and-short-convolutions-look-too-important)."
    )
    yield markdown(["Idea", "Our effect", "Parameters", "Tokens"], rows)


def skills() -> Iterator[str]:
    judged, values = table("skills", "metric_comparisons"), table("skills", "metrics")
    verdicts = judged.set_index(["metric", "setting", "variant"]).verdict
    means = values.groupby(["metric", "setting", "variant"]).value.mean()
    names = {"accuracy": "{}", "twice-as-long": "{}, twice as long"}
    columns = [(metric, task) for metric in names for task in ("recall", "copy", "parity")]
    rows = [
        [name, *(f"{means[*c, name]:.2f} {verdicts.get((*c, name), '')}".strip() for c in columns)]
        for name in values.variant.unique()
    ]
    yield "## Mixers against skills"
    yield (
        "A mixer is the layer that moves information between positions, such as attention. The "
        "table gives each mixer's mean accuracy on the synthetic tasks of "
        "[`skills`](../experiments/skills.yaml), and its verdict against attention. Every model in "
        f"`skills` has two layers of width 32, and is trained on {judged.seeds.max()} seeds, with "
        "equal FLOPs and one untuned learning rate. Chance accuracy is 0.06 for recall and copy, "
        "and 0.5 for parity. The two DeltaNet models have a sixth more parameters than the "
        "attention model."
    )
    yield markdown(["Mixer", *(names[metric].format(task) for metric, task in columns)], rows)


def page() -> str:
    paragraphs = [
        "# Findings",
        "This page compares our small models with much larger ones, on changes whose effect is "
        "known. [The answer key](../scripts/benchmark/key.yaml) gives each change's source. Only "
        "its second half is scored, because the first half guided the design of "
        "[the benchmark](benchmark.md), whose page gives the method and discusses the errors. "
        "`python -m scripts.findings` generates this page from the tables in `results/reference/`.",
        *scores(),
        *changes(),
        *first_half(),
        *errors(),
        *disputed(),
        *skills(),
    ]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    RECORDS.write_text(json.dumps(records(), indent=2) + "\n", "utf-8")
    for half, file in PLOTS.items():
        (ROOT / file).write_bytes(plot.draw(score.results("small", half)))
