"""A comparison in plain sentences."""

from __future__ import annotations

from gapdecomp.comparing.paired import GroupMeasure, Paired
from gapdecomp.comparing.verdicts import Verdict
from gapdecomp.decomposition.score import FOCAL, REFERENCE
from gapdecomp.decomposition.wording import OUR_EXTENSION
from gapdecomp.results.base import inference_fact


def measure_name(paired: Paired, measure: GroupMeasure) -> str:
    if measure.name == "recall":
        return f"recall of {paired.names.treatment}"
    if measure.name == "false_alarm":
        return "the false-alarm rate"
    if len(set(paired.outcomes)) == 1:
        return f"mean {paired.names.outcome}"
    return {1: "accuracy", 0: "the error rate", None: "the mean outcome"}[paired.correct_value]


def finding(paired: Paired, verdict: Verdict) -> str:
    """What became of one gap and of each group, and whether that is levelling down."""
    name = measure_name(paired, verdict.measure)
    sentences = [f"{verdict.model}: the gap in {name} {_movement(verdict)}."]
    labels = paired.names.contrast.labels
    parts = []
    for group in (FOCAL, REFERENCE):
        change = verdict.changes[group]
        if verdict.gains[group]:
            verb = "rose" if change > 0 else "fell"
            parts.append(f"{verb} by {abs(change):.3g} for {labels[group]}")
        else:
            parts.append(f"shows no clear change for {labels[group]} ({change:+.3g})")
    if any(verdict.gains):
        sentences.append(f"{name[0].upper()}{name[1:]} {' and '.join(parts)}.")
    else:
        sentences.append("Neither group shows a clear change.")
    if verdict.levelling_down:
        partly = "partly " if verdict.gains[1 - verdict.ahead] > 0 else ""
        sentences.append(
            f"This is {partly}levelling down: the group that was ahead ({labels[verdict.ahead]}) "
            "is now worse off."
        )
    if max(verdict.gains) < 0:
        sentences.append("Both groups are worse off.")
    return " ".join(sentences)


def _movement(verdict: Verdict) -> str:
    span = f"from {verdict.before:+.3g} to {verdict.after:+.3g}"
    if verdict.before == verdict.after:
        return f"stayed at {verdict.before:+.3g}"
    if verdict.verdict == "unclear":
        return f"went {span}, a change that is within sampling error"
    if verdict.verdict == "shifted":
        return f"shifted {span}: the change is clear, but not whether the gap is smaller in size"
    return f"{verdict.verdict}, {span}"


def notes(paired: Paired) -> list[str]:
    """What a reader could not tell from the numbers alone."""
    changes = paired.changes
    found = []
    if paired.correct_value is None:
        found.append("Better and worse assume that a higher outcome is better.")
    else:
        found.append(f"An outcome of {paired.correct_value} is read as a right answer.")
    if len(changes.later) > 1:
        found.append(
            f"These sentences allow for making {len(changes.later)} comparisons (Holm's method). "
            "The tables' intervals and p-values are for one comparison at a time."
        )
    if not all(sharing.complete for sharing in paired.sharing.values()):
        found.append(
            "Rows that only one fit has count for that fit alone. Unless they are missing at "
            "random, part of each change comes from the images and not from the classifier."
        )
    found += paired.assumptions
    if len(paired.names.classes) > 2:
        found.append(OUR_EXTENSION)
    return found


def facts(paired: Paired) -> dict[str, str]:
    changes = paired.changes
    shares = []
    for model, sharing in paired.sharing.items():
        text = f"{model} shares {sharing.shared:,} with {changes.first}"
        alone = [(changes.first, sharing.only_first), (model, sharing.only_own)]
        if rest := [f"{count:,} only in {label}" for label, count in alone if count]:
            text += f" ({', '.join(rest)})"
        shares.append(text)
    if all(sharing.complete for sharing in paired.sharing.values()):
        shares = [f"{paired.nobs:,}, all shared"]
    later = changes.later[0] if len(changes.later) == 1 else "each model"
    found = {
        "Gap": str(paired.names.contrast),
        "Change": f"{later} - {changes.first}",
        "Rows": "; ".join([*shares, f"matched by {paired.id or 'the order or index of the rows'}"]),
    }
    if paired.weights:
        found["Weights"] = ", ".join(paired.weights)
    cluster = paired.names.cluster
    clustered = f"clustered by {cluster}" if cluster else None
    how = inference_fact(changes.joint, "paired influence functions", "", clustered)
    return found | {"Inference": how}
