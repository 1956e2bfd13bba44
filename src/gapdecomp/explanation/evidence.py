"""Everything that an explanation found, and the steps that gather it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.groups.fitting import join_pairs
from gapdecomp.decomposition.groups.pairs import fit_pairs
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.embed.encoder import Encoder
from gapdecomp.errors import GapDecompWarning, IdentificationError, LimitError, MissingExtraError
from gapdecomp.explanation import gaps as testing
from gapdecomp.explanation.galleries import Photos, warn_of_blank_tiles
from gapdecomp.explanation.gaps import Cause, GapChange, RateGap
from gapdecomp.explanation.labels import Truth
from gapdecomp.explanation.rates import ACCURACY, Rates, measure
from gapdecomp.explanation.repairing import TriedRepairs, try_repairs
from gapdecomp.explanation.searching import Searched, leading_gaps, search_gaps
from gapdecomp.explanation.task import Evaluation
from gapdecomp.explanation.thresholds import ThresholdTrial, try_thresholds
from gapdecomp.inference.jobs import child, stream
from gapdecomp.results.blocks import Thumbnails

MOST_SHOWN_SETTINGS = 6


@dataclass(frozen=True)
class Sources:
    """What the user gave for naming settings and showing images."""

    embeddings: Any
    vocabulary: Any
    captions: Any
    images: Any
    encoder: Any
    progress: bool

    @property
    def has_vectors(self) -> bool:
        """Whether there are embeddings, or images to embed."""
        return self.images is not None if self.embeddings is None else self.embeddings is not False


@dataclass(frozen=True, eq=False)
class Evidence:
    """It holds none of the table's columns. Groups are given by their codes."""

    truth: Truth
    groups: list[Any]
    labels: list[str]
    reference: int
    rates: dict[str, Rates]
    gaps: list[RateGap]
    changes: list[GapChange]
    decompositions: dict[str, GroupDecompositions]
    not_decomposed: dict[str, str]
    causes: list[Cause]
    trials: list[ThresholdTrial]
    searches: list[Searched] = field(default_factory=list)
    not_searched: dict[RateGap, str] = field(default_factory=dict)
    repairs: TriedRepairs | None = None
    # By gap, and by the name of a setting or else None.
    galleries: dict[tuple[RateGap, str | None], list[Thumbnails]] = field(default_factory=dict)

    def causes_of(self, gap: RateGap) -> dict[str, Cause]:
        return {c.term: c for c in self.causes if (c.model, c.group) == (gap.model, gap.group)}

    def beside(self, gap: RateGap) -> list[RateGap]:
        """The gaps of the same model and group."""
        return [g for g in self.gaps if (g.model, g.group) == (gap.model, gap.group)]


def gather(
    task: Evaluation,
    sources: Sources,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    remarks: Remarks,
) -> Evidence:
    photos = None if sources.images is None else Photos.find(task, sources.images)
    rows = task.rows
    rates = {
        model: measure(rows, task.truth, task.true, predicted, task.reference)
        for model, predicted in task.predicted.items()
    }
    gaps = testing.as_family(list(testing.rate_gaps(rates, task.truth, task.others)))
    if not gaps:
        raise IdentificationError(
            f"No group can be compared with {task.group_labels[task.reference]}: both need at "
            "least two rows, or clusters, with a positive weight."
        )
    changes = testing.gap_changes(rows, task.true, task.predicted, gaps, task.reference)
    decompositions, not_decomposed = _decompose(task, seed, n_jobs, remarks)
    causes = [
        cause
        for model, result in decompositions.items()
        for group in result
        for cause in testing.causes(model, rows.levels.index(group), result[group].fit)
    ]
    leading = leading_gaps(gaps)
    evidence = Evidence(
        truth=replace(task.truth, codes=np.zeros(0, int)),
        groups=rows.levels,
        labels=task.group_labels,
        reference=task.reference,
        rates=rates,
        gaps=gaps,
        changes=testing.as_family(list(changes)),
        decompositions=decompositions,
        not_decomposed=not_decomposed,
        causes=testing.as_family(causes),
        trials=_trials(task, leading, child(seed, 2)),
    )
    evidence = _with_sources(evidence, task, leading, sources, photos, seed, n_jobs, remarks)
    if photos is None:
        return evidence
    galleries = _galleries(evidence, task, leading[0], photos, stream(seed, 3))
    warn_of_blank_tiles([one for several in galleries.values() for one in several], remarks)
    return replace(evidence, galleries=galleries)


def _decompose(
    task: Evaluation, seed: np.random.SeedSequence, n_jobs: int | None, remarks: Remarks
) -> tuple[dict[str, GroupDecompositions], dict[str, str]]:
    """The rates stand even where the data are too thin, or the classes too many, for this."""
    reference = task.rows.levels[task.reference]
    requests = {model: task.request(model, seed, n_jobs) for model in task.predicted}
    try:
        fitted = fit_pairs(list(requests.values()), reference, Remarks(), limit="the minimum")
    except IdentificationError as error:
        return {}, dict.fromkeys(requests, str(error))
    results = {}
    reasons = {}
    cautions: dict[str, list[GapDecompWarning]] = {}
    for (model, request), pairs in zip(requests.items(), fitted, strict=True):
        own = Remarks()
        try:
            results[model] = join_pairs(request, reference, pairs, own)
        except (IdentificationError, LimitError) as error:
            reasons[model] = str(error)
            continue
        name = f"the decomposition of {model}" if len(task.predicted) > 1 else "the decomposition"
        cautions[name] = own.cautions
        for note in own.notes:
            remarks.note(note)
    remarks.warn_once_of_each(cautions, "their own warnings")
    return results, reasons


def _trials(
    task: Evaluation, leading: list[RateGap], seed: np.random.SeedSequence
) -> list[ThresholdTrial]:
    """One for each model, on its largest gap: more would give the reference several thresholds."""
    first: dict[str, RateGap] = {}
    for gap in leading:
        if gap.model in task.scores and gap.kind.rate != ACCURACY and gap.shown(0.95):
            first.setdefault(gap.model, gap)
    return list(filter(None, (try_thresholds(task, gap, seed) for gap in first.values())))


def _with_sources(
    evidence: Evidence,
    task: Evaluation,
    leading: list[RateGap],
    sources: Sources,
    photos: Photos | None,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    remarks: Remarks,
) -> Evidence:
    """Add what vectors and captions can tell: which repairs work, and which settings matter."""
    embeddings = None if sources.embeddings is False else sources.embeddings
    encoder = sources.encoder
    if sources.embeddings is None and photos is not None:
        embeddings, encoder = _embed(photos, sources, remarks)
        if embeddings is not None:
            task = task.among(np.isin(photos.names, embeddings.ids))
    if embeddings is not None and leading[0].shown(0.95):
        repairs = try_repairs(task, leading[0], embeddings, child(seed, 4), n_jobs, remarks)
        evidence = replace(evidence, repairs=repairs)
    if embeddings is None and sources.captions is None:
        return evidence
    search = partial(search_gaps, task, leading, seed, n_jobs, remarks, captions=sources.captions)
    words = {"vocabulary": sources.vocabulary, "encoder": encoder, "progress": sources.progress}
    try:
        searches, reasons = search(embeddings=embeddings, **words)
    except MissingExtraError as error:
        remarks.warn(GapDecompWarning(f"The vectors were not searched for settings. {error}"))
        searches, reasons = ([], {}) if sources.captions is None else search()
    for searched in searches:
        for caution in searched.remarks.cautions:
            remarks.warn(type(caution)(f"In the search for settings: {caution}"))
    return replace(evidence, searches=searches, not_searched=reasons)


def _embed(photos: Photos, sources: Sources, remarks: Remarks) -> tuple[Any, Any]:
    """The vectors of the images, and the encoder that made them."""
    encoder = sources.encoder
    try:
        if not isinstance(encoder, Encoder):
            encoder = Encoder() if encoder is None else Encoder(encoder)
    except MissingExtraError as error:
        text = f"The images are shown, but were not embedded or searched for settings. {error}"
        remarks.warn(GapDecompWarning(text))
        return None, None
    embeddings = encoder.images(photos.files, progress=sources.progress)
    remarks.note(
        f"The images were embedded with {encoder.model}, and the vectors were not kept. To reuse "
        "them, make a store with gapdecomp embed, and give it as embeddings."
    )
    if lacking := int((~np.isin(photos.names, embeddings.ids)).sum()):
        remarks.note(f"{lacking:,} row(s) have no readable image, and were not searched.")
    return embeddings, encoder


def _galleries(
    evidence: Evidence, task: Evaluation, gap: RateGap, photos: Photos, rng: np.random.Generator
) -> dict[tuple[RateGap, str | None], list[Thumbnails]]:
    """Each confirmed setting's images or, if there is none, those behind the largest gap."""
    chosen: dict[tuple[RateGap, str | None], Array] = {}
    for searched in evidence.searches:
        for setting in searched.search.confirmed:
            members = searched.search.positions[setting.members]
            chosen[searched.gap, setting.name] = np.isin(task.rows.positions, members)
    chosen = chosen or {(gap, None): np.ones(len(task.rows), bool)}
    shown = list(chosen.items())[:MOST_SHOWN_SETTINGS]
    return {key: photos.galleries(task, key[0], inside, rng) for key, inside in shown}
