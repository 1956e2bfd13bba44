"""A comparison of repairs, in sentences."""

from __future__ import annotations

from collections.abc import Iterator

from gapdecomp.repairs.measures import ACCURACY, COST, GAPS, WORST_CELL, Verdicts
from gapdecomp.repairs.methods import CLASS_LABELS, GROUP_IN_USE, INFERRED, INFERS

BY_GROUP = "It needs each image's group when the model is used, which may not be lawful."
HELD_OUT = "On held-out images"
READING = (
    "A cell is one group's images with the class, or without it. A class's worst cell is the "
    "lowest accuracy in its cells, and balanced accuracy their mean. A gap is the highest group's "
    "rate minus the lowest's, so chance alone keeps it above zero. The AUC is within groups."
)
_CHOICES = {
    "The highest worst cell": (),
    "Without knowing the group in use": (GROUP_IN_USE,),
    "Without class labels": (CLASS_LABELS,),
}


def gap_label(gap: str) -> str:
    return f"{GAPS[gap].label.removesuffix(' rate')} gap"


def findings(verdicts: Verdicts, level: float) -> Iterator[str]:
    if not any(verdicts.informative(method, level) for method in verdicts.measures):
        yield (
            "Within the groups, no method does clearly better than a coin, so none is a repair. "
            "The vectors may not belong to these rows, or may tell of the class only through the "
            "group."
        )
    elif verdicts.best(level) is None:
        yield (
            f"No method clearly raised the worst cell from the "
            f"{verdicts.value(verdicts.baseline, WORST_CELL):.1%} of {verdicts.baseline}, beat a "
            f"coin, and cost at most {100 * COST:g} point of balanced accuracy."
        )
    named = set()
    for lead, without in _CHOICES.items():
        method = verdicts.best(level, without)
        if method is not None and method not in named:
            named.add(method)
            yield f"{lead}: {method}. {outcome(verdicts, method, level)}"
    for gap in verdicts.gaps:
        moved = {
            word: ", ".join(m for m in verdicts.others if verdicts.direction(m, gap, level) == sign)
            for sign, word in ((-1, "narrower"), (1, "wider"))
        }
        if clauses := [f"{word} with {methods}" for word, methods in moved.items() if methods]:
            yield f"The {gap_label(gap)} is clearly {'; and '.join(clauses)}."
        else:
            yield f"No method clearly changed the {gap_label(gap)}."
    if down := [method for method in verdicts.others if verdicts.levels_down(method, level)]:
        yield (
            f"Levelling down: with {', '.join(down)} a gap is narrower, but those who were better "
            "served lost more than the others gained, or the method is no better than a coin."
        )


def outcome(verdicts: Verdicts, method: str, level: float) -> str:
    """What a method changed, and what using it entails."""

    def moved(measure: str, unit: str = "%") -> str:
        before, after = (100 * verdicts.value(own, measure) for own in (verdicts.baseline, method))
        return f"from {before:.1f}{unit} to {after:.1f}{unit or ' points'}"

    def surely(measure: str) -> str:
        low, high = verdicts.change(method, measure).interval(level)
        return f"{100 * level:g}% interval {100 * low:+.1f} to {100 * high:+.1f}"

    change = verdicts.change(method, WORST_CELL)
    *gaps, last = (
        f"the {gap_label(gap)} {moved(gap, '')} (a change with {surely(gap)})"
        for gap in verdicts.gaps
    )
    alarms = [verdicts.false_alarms[own] for own in (verdicts.baseline, method)]
    averaged = f", and averaged over the {verdicts.classes} classes," * (verdicts.classes > 1)
    text = (
        f"{HELD_OUT}{averaged} it took the worst cell {moved(WORST_CELL)} "
        f"({100 * change.value:+.1f} points; {surely(WORST_CELL)}), "
        f"{', '.join(gaps)}, and {last}. Over all groups, false alarms went "
        f"from {alarms[0]:.1%} to {alarms[1]:.1%}, and accuracy {moved(ACCURACY)}."
    )
    entails = {GROUP_IN_USE: BY_GROUP, INFERRED: INFERS}
    return " ".join([text, *(entails[need] for need in verdicts.needs[method] if need in entails)])
