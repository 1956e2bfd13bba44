"""The report of an explanation, from the findings down to what is folded away."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gapdecomp.errors import listing, quoted
from gapdecomp.explanation import figures, findings
from gapdecomp.explanation.advice import TRIAL
from gapdecomp.explanation.discovery.wording import common_sentence
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.phrases import Phrases, capital, named
from gapdecomp.repairs.wording import HELD_OUT
from gapdecomp.results.blocks import Block, Figure, Findings, Heading, Table
from gapdecomp.results.groups import by_group

_UNFOLDED_MODELS = 2
_AT_RANDOM = "The images are drawn at random."


def first_step(advice: list[str]) -> list[str]:
    """So that the first screen says what to try. A trial's figures are left for further down."""
    leads = [text.partition(TRIAL)[0].partition(HELD_OUT)[0] for text in advice[:1]]
    return [f"Next step. {text.strip()}" for text in leads]


def privacy(evidence: Evidence) -> list[str]:
    tiles = [t for several in evidence.galleries.values() for one in several for t in one.tiles]
    if not (count := len({tile.name for tile in tiles if tile.jpeg})):
        return []
    return [
        f"This file holds small copies of {count} of your photos, with their names and groups. "
        "Share it only where you may share them."
    ]


def drawn(evidence: Evidence) -> tuple[list[Figure], list[Figure]]:
    """The figures to show, and those of any further models."""
    by_model = []
    for model in evidence.rates:
        kinds = {"Rates by group": figures.rates}
        if model in evidence.decompositions:
            kinds["The gap in accuracy, and its parts"] = figures.components
        by_model.append(
            [
                Figure(
                    f"{text}: {model}", partial(draw, evidence=evidence, model=model), narrow=True
                )
                for text, draw in kinds.items()
            ]
        )
    first = [figure for own in by_model[:_UNFOLDED_MODELS] for figure in own]
    return first, [figure for own in by_model[_UNFOLDED_MODELS:] for figure in own]


def settings(evidence: Evidence, level: float) -> Iterator[Block]:
    """Each confirmed setting with its images; or, with none, the images behind the largest gap."""
    say = Phrases(evidence, level)
    above = findings.findings(evidence, level)
    caveats = [_caveat(evidence)]
    for searched in evidence.searches:
        search = searched.search
        for found in search.confirmed:
            sentence = findings.setting(say, searched, found)
            if sentence in above:
                sentence = (
                    f"{say.model(searched.gap)}The findings above give the part of "
                    f"{quoted(found.name)} in {say.which(searched.gap)}."
                )
            if found.synonyms:
                sentence += f" Nearly the same images: {listing(found.synonyms)}."
            yield Heading(f"Setting: {named(found)}")
            yield Findings([sentence, *caveats])
            yield from evidence.galleries.get((searched.gap, found.name), [])
            caveats = []  # under the first setting only
        right = int(searched.gap.kind.sign > 0)
        if apart := [common_sentence(search, found, right) for found in search.equally_common]:
            yield Heading(f"{say.model(searched.gap)}Settings that affect both groups")
            yield Findings(apart)
    for (gap, name), galleries in evidence.galleries.items():
        if name is None:
            about = f"{say.model(gap)}{capital(say.rate(gap.kind))}. {_AT_RANDOM}"
            yield Heading("The images")
            yield Findings([about])
            yield from galleries


def _caveat(evidence: Evidence) -> str:
    text = "A setting goes with the errors, and need not cause them."
    return f"{text} Check that each name fits. {_AT_RANDOM}" if evidence.galleries else text


def sensitivity(evidence: Evidence, level: float) -> Iterator[Block]:
    """How much could have been missed, for the groups whose selection was estimated."""
    estimated = {c.model for c in evidence.causes if c.term == "selection"}
    for model, result in evidence.decompositions.items():
        if model in estimated:
            table = result.sensitivity().tidy(level=level)
            yield Table(f"Sensitivity to an unmeasured setting: {model}", table)
    if estimated:
        yield Findings(
            [
                "lower and upper allow for a setting that explains 3% of what is left of both the "
                "errors and the class. robustness_value is the share at which it could bring a "
                "term to zero."
            ]
        )


def diagnostics(evidence: Evidence) -> Iterator[Table]:
    """For each model, the diagnostics of both groups in every pair."""
    for model, result in evidence.decompositions.items():
        tables = {
            group: result[group].diagnostics.rename_axis("of").reset_index() for group in result
        }
        yield Table(model, by_group(tables).rename(columns={"group": "comparison"}))
        if len(result.skipped):
            yield Table(f"{model}: groups that were not decomposed", result.skipped)
