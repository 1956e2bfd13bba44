"""The words in which findings and advice speak of rates, groups and sizes."""

from __future__ import annotations

from dataclasses import dataclass

from gapdecomp.errors import quoted
from gapdecomp.explanation.discovery.findings import FoundSetting
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import GapChange, RateGap, Tested
from gapdecomp.explanation.rates import ACCURACY, FALSE_ALARM, PRECISION, RECALL, Kind

RATES = {
    RECALL: "recall",
    FALSE_ALARM: "the false-alarm rate",
    PRECISION: "precision",
    ACCURACY: "accuracy",
}


def points(value: float) -> str:
    return f"{100 * value:+.1f}".replace("-", "\N{MINUS SIGN}")


def size(value: float) -> str:
    return f"{100 * abs(value):.1f}"


def named(setting: FoundSetting) -> str:
    return quoted(setting.name) + (" (a name that fits poorly)" if setting.loosely_named else "")


def capital(text: str) -> str:
    """For text that starts with a word of ours, and not with the user's."""
    return text[0].upper() + text[1:]


@dataclass(frozen=True)
class Phrases:
    evidence: Evidence
    level: float

    def rate(self, kind: Kind) -> str:
        if kind.rate == ACCURACY:
            return RATES[ACCURACY]
        link = "for" if kind.rate == FALSE_ALARM else "of"
        return f"{RATES[kind.rate]} {link} {self.evidence.truth.label(kind.level)}"

    def pair(self, tested: Tested) -> tuple[str, str]:
        """The group, and the reference."""
        labels = self.evidence.labels
        return labels[tested.group], labels[self.evidence.reference]

    def sides(self, gap: RateGap) -> tuple[str, str]:
        """The group that is served worse, and the one that is served better."""
        group, reference = self.pair(gap)
        return (group, reference) if gap.harms_group else (reference, group)

    def model(self, tested: Tested) -> str:
        """What a sentence starts with, if there are several models."""
        return f"{tested.model}: " if len(self.evidence.rates) > 1 else ""

    def which(self, gap: RateGap | GapChange) -> str:
        """A gap, with its groups if there are more than two."""
        between = " between {} and {}".format(*self.pair(gap))
        return f"the gap in {self.rate(gap.kind)}{between if len(self.evidence.groups) > 2 else ''}"

    def span(self, low: float, high: float) -> str:
        return f"{100 * self.level:g}% interval {points(low)} to {points(high)}"

    def amount(self, tested: Tested) -> str:
        return f"{points(tested.value)} points ({self.span(*tested.interval(self.level))})"

    def contrast(self, gap: RateGap) -> str:
        """Both rates, the worse first, and the size of a gap that is shown."""
        worse, better = self.sides(gap)
        first, second = (gap.own, gap.reference)[:: 1 if gap.harms_group else -1]
        low, high = sorted(map(abs, gap.interval(self.level)))
        return (
            f"{self.rate(gap.kind)} is {first:.1%} for {worse} and {second:.1%} for {better}, a "
            f"gap of {size(gap.value)} points ({100 * self.level:g}% interval {size(low)} to "
            f"{size(high)})"
        )
