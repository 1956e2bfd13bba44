"""The published protocol: repeated half splits into labelled reference and unlabelled target."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, GapDecompError, IdentificationError
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inputs.frames import factorize, has_column
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.vectors import Embeddings, vector_rows
from gapdecomp.retrieval import metrics
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods import Calibrated
from gapdecomp.retrieval.queries import AGES, Query, as_query

STRENGTHS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


@dataclass(frozen=True, eq=False)
class Gallery:
    """The images, and for each query that has right answers, which images those are."""

    rows: Rows
    group: str
    images: Images
    answers: dict[Query, Array]

    @classmethod
    def read(
        cls,
        embeddings: Embeddings,
        frame: pd.DataFrame,
        group: str,
        relevant: Mapping[Any, str],
        id: str,
    ) -> Gallery:
        if not relevant and not has_column(frame, "age"):
            raise DataError(
                "Skew means nothing without precision, which needs queries with known answers. "
                "Give the table an 'age' column, or name binary columns with relevant (--relevant "
                "'smiling person=Smiling')."
            )
        known = [Variable(name, "binary") for name in relevant.values()]
        every = Group(group, every=True)
        rows = prepare(frame, known or [Variable("age", "label")], group=every, id=id)
        rows = rows.in_present_groups()
        if not 2 <= len(rows.levels) <= limits.RETRIEVAL_GROUPS:
            raise DataError(
                f"{group!r} has {len(rows.levels):,} level(s); skew needs from 2 to "
                f"{limits.RETRIEVAL_GROUPS}."
            )
        positions = vector_rows(embeddings, frame, rows.positions, id)
        if len(set(positions)) < len(rows):
            raise DataError(
                f"Some values of {id!r} repeat, so an image could be in both halves. Keep one row "
                "per image."
            )
        norms = None if embeddings.norms is None else embeddings.norms[positions]
        images = Images(rows.unit_vectors(embeddings), norms)
        answers = {as_query(query): rows[name] for query, name in relevant.items()} or _by_age(rows)
        answers = {query: right for query, right in answers.items() if right.any()}
        if not answers:
            raise DataError(
                "No image is a right answer to any labelled query, so precision cannot be measured."
            )
        return cls(rows, group, images, answers)

    def subset(self, chosen: Array, *, labelled: bool) -> Images:
        norms = None if self.images.norms is None else self.images.norms[chosen]
        labels = self.rows.group[chosen] if labelled else None
        return Images(self.images.vectors[chosen], norms, labels)


def _by_age(rows: Rows) -> dict[Query, Array]:
    codes, levels = factorize(rows.column("age"))
    ages = np.array([_age(level) for level in levels])[codes]
    return {query: (ages >= low) & (ages < high + 1) for query, (low, high) in AGES.items()}


def _age(value: Any) -> float:
    """An age in years, or the middle of a band such as 3-9."""
    if not re.fullmatch(r"(more than )?\d+(\.\d+)?(-\d+|\+)?", str(value)):
        raise DataError(
            f"Column 'age' has {value!r}, which is no age in years. Correct it, or pass relevant."
        )
    return float(np.mean([float(part) for part in re.findall(r"\d+(?:\.\d+)?", str(value))]))


def run_splits(
    methods: list[Method], task: Task, gallery: Gallery, splits: int, aside: int
) -> pd.DataFrame:
    """Fit each method once, and score it on every split. The first method is the base.

    So many images are set ``aside`` for training, and lie in every reference half.
    """
    size = len(gallery.rows) - len(gallery.rows) // 2
    if task.k >= size:
        raise IdentificationError(
            f"k={task.k} would retrieve the whole target half of {size:,} images. The published "
            f"protocol retrieves about 4%: try k={max(1, size // 25)}."
        )
    ranked = np.argsort(gallery.rows.keys.ranked_units(gallery.images.vectors))
    training, rest = np.split(fixed_stream(0).permutation(ranked), [aside])
    entrants = []
    for method in methods:
        images = None
        if "training_images" in method.needs:
            images = gallery.subset(training, labelled="training_labels" in method.needs)
        own = task if images is None else replace(task, training=images)
        method.fit(own)
        entrants.append((method, own))
    records = []
    with progress_bar(splits, "splits", task.progress) as bar:
        for number in range(splits):
            shuffled = np.r_[training, fixed_stream(2, number).permutation(rest)]
            records += [{"split": number, **r} for r in _score_split(entrants, gallery, shuffled)]
            bar.update()
    return pd.DataFrame(records)


def _score_split(
    entrants: list[tuple[Method, Task]], gallery: Gallery, shuffled: Array
) -> Iterator[dict[str, Any]]:
    """A record per method, and one per point of a curve."""
    rows = gallery.rows
    known, unknown = np.split(shuffled, [len(shuffled) // 2])
    absent = np.setdiff1d(rows.group, rows.group[known])
    if len(absent) and any("reference" in method.needs for method, _ in entrants):
        raise IdentificationError(
            f"The level {rows.levels[absent[0]]!r} of {gallery.group!r} is too rare to be in "
            "every reference half. Merge or drop it."
        )
    reference = gallery.subset(known, labelled=True)
    target = gallery.subset(unknown, labelled=False)
    codes = rows.group[unknown]
    answers = np.array([right[unknown] for right in gallery.answers.values()])
    base = None
    for method, task in entrants:
        asked = len(task.queries) - len(answers)  # the labelled queries come last
        for strength, scores in _scores(method, task, reference, target):
            if np.shape(scores) != (len(task.queries), len(codes)) or not np.isfinite(scores).all():
                raise GapDecompError(
                    f"{method.name} must give finite scores, with a row per query and a column "
                    "per image."
                )
            shares = metrics.retrieved(scores, task.k)
            ranks = metrics.centred_ranks(scores[:asked], codes)
            base = base or ranks
            kl, max_skew = metrics.skew_of(shares[:asked], codes)
            yield {
                "method": method.name,
                "strength": strength,
                "kl": kl,
                "max_skew": max_skew,
                "precision": (shares[asked:] * answers).sum(axis=1).mean(),
                "rank_correlation": metrics.rank_correlation(base, ranks),
            }


def _scores(
    method: Method, task: Task, reference: Images, target: Images
) -> list[tuple[float, Array]]:
    """A method's scores, with no strength; for ``Calibrated``, then those along its curve."""
    if isinstance(method, Calibrated):
        curve = method.at_strengths(task, reference, target, [method.strength, *STRENGTHS])
        return list(zip([np.nan, *STRENGTHS], curve, strict=True))
    if "reference" not in method.needs:
        reference = Images(reference.vectors[:0])
    return [(np.nan, method.scores(task, reference, target))]
