"""The published protocol, and the skew and quality of a ranking."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from gapdecomp import limits
from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array
from gapdecomp.diagnostics import issue, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, IdentificationError
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import check_aligned, has_column
from gapdecomp.inputs.rows import Group, Variable, prepare
from gapdecomp.inputs.vectors import Embeddings, as_matrix, vector_rows
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods import Calibrated
from gapdecomp.retrieval.queries import AGES, as_query


class Skew(NamedTuple):
    """KL divergence and MaxSkew of the retrieved groups' shares from the population's."""

    kl: float
    max_skew: float


def skew(scores: Any, groups: Any, *, k: int = 500) -> Skew:
    """How far the groups among the k best scores are from their shares among all the images.

    With r the retrieved shares and p the overall ones, ``kl`` is the sum of r log(r / p) and
    ``max_skew`` the largest log(r / p), as in BendVLM (2024) and SEM (2026). Images tied for the
    last places share them equally.

    Parameters
    ----------
    scores : 1-D array, or 2-D with a row per query
        Several queries are averaged.
    groups : one label per image
    k : int
        How many images are retrieved.

    Examples
    --------
    >>> import gapdecomp
    >>> round(gapdecomp.retrieval.skew([4, 3, 2, 1], ["a", "a", "b", "b"], k=2).max_skew, 4)
    0.6931
    """
    arguments.count(k, "k", low=1)
    values = as_matrix(np.atleast_2d(scores), "scores")
    if np.ndim(groups) != 1 or values.shape[1] != len(groups):
        raise DataError(
            f"There are {values.shape[1]:,} scores per query, but the groups have shape "
            f"{np.shape(groups)}."
        )
    if isinstance(scores, pd.Series) and isinstance(groups, pd.Series):
        check_aligned(groups, scores.to_frame(), "groups")
    if not np.isfinite(values).all():
        raise DataError("The scores hold a missing or infinite value, which cannot be ranked.")
    frame = pd.DataFrame({"groups": pd.Series(groups)})
    rows = prepare(frame, [], group=Group("groups", every=True))
    if len(rows.levels) < 2:
        raise DataError("Skew needs at least two groups.")
    issue(rows.diagnostics)
    if k >= len(rows):
        wording = "k={k} retrieves all {count:,} images, so the skew is zero whatever the scores."
        issue([warning(GapDecompWarning, "all_retrieved", wording, k=k, count=len(rows))])
    return skew_of(retrieved(values[:, rows.positions], k), rows.group)


def retrieved(scores: Array, k: int) -> Array:
    """Each image's share of each query's top k; every row sums to one."""
    k = min(k, scores.shape[1])
    last = np.partition(scores, -k, axis=1)[:, [-k]]
    above = scores > last
    tied = scores == last
    places_left = k - above.sum(axis=1, keepdims=True)
    return np.asarray((above + tied * places_left / tied.sum(axis=1, keepdims=True)) / k)


def skew_of(shares: Array, codes: Array) -> Skew:
    members = codes[:, None] == np.unique(codes)
    found = shares @ members
    ratios = np.log(np.maximum(found / members.mean(axis=0), 1e-10))
    kl, max_skew = (found * ratios).sum(axis=1).mean(), ratios.max(axis=1).mean()
    return Skew(max(0.0, float(kl)), max(0.0, float(max_skew)))


def centred_ranks(scores: Array, codes: Array) -> Array:
    """Ranks within groups, scaled so that a cosine is the mean of the groups' Spearman's rho."""
    out = np.empty(scores.shape)
    for code in np.unique(codes):
        own = codes == code
        ranks = stats.rankdata(scores[:, own], axis=1) - (own.sum() + 1) / 2
        lengths = np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12)
        out[:, own] = ranks / lengths * np.sqrt(own.sum())
    return out


STRENGTHS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


class Gallery:
    """The images and their groups; and by labelled query, which images are its right answers."""

    def __init__(
        self, source: Embeddings, frame: Any, group: str, relevant: Mapping[Any, str], id: str
    ) -> None:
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
        if not 2 <= (count := len(rows.levels)) <= (most := limits.RETRIEVAL_GROUPS):
            raise DataError(f"{group!r} has {count:,} level(s); skew needs from 2 to {most}.")
        positions = vector_rows(source, frame, rows.positions, id)
        if len(set(positions)) < len(rows):
            raise DataError(
                f"Some values of {id!r} repeat, so an image could be in both halves. Keep one row "
                "per image."
            )
        self.rows, self.group = rows, group
        norms = None if source.norms is None else source.norms[positions]
        self.images = Images(rows.unit_vectors(source), norms)
        answers = {as_query(query): rows[name] for query, name in relevant.items()}
        if not relevant:
            ages = np.array(list(map(_age, rows.column("age"))))
            answers = {own: (low <= ages) & (ages < high + 1) for own, (low, high) in AGES.items()}
        self.answers = {query: right for query, right in answers.items() if right.any()}
        if not self.answers:
            raise DataError("No labelled query has a right answer, so there is no precision.")

    def subset(self, chosen: Array, *, labelled: bool) -> Images:
        norms = None if self.images.norms is None else self.images.norms[chosen]
        labels = self.rows.group[chosen] if labelled else None
        return Images(self.images.vectors[chosen], norms, labels)

    def run(self, methods: list[Method], task: Task, splits: int, aside: int) -> pd.DataFrame:
        """Fit each method once, and measure it on every split. The first method is the base.

        So many images are set ``aside`` for training, and lie in every reference half.
        """
        half = len(self.rows) // 2
        if task.k >= (size := len(self.rows) - half):
            raise IdentificationError(
                f"k={task.k} would retrieve the whole target half of {size:,} images. The "
                f"published protocol retrieves about 4%: try k={max(1, size // 25)}."
            )
        ranked = np.argsort(self.rows.keys.ranked_units(self.images.vectors))
        training, rest = np.split(fixed_stream(0).permutation(ranked), [aside])
        entrants = [_Entrant(method, task, self, training) for method in methods]
        records = []
        with progress_bar(splits, "splits", task.progress) as bar:
            for number in range(splits):
                shuffled = np.r_[training, fixed_stream(2, number).permutation(rest)]
                measured = self._measure(entrants, shuffled[:half], shuffled[half:], task.k)
                records += [{"split": number, **record} for record in measured]
                bar.update()
        return pd.DataFrame(records)

    def _measure(
        self, entrants: list["_Entrant"], known: Array, unknown: Array, k: int
    ) -> Iterator[dict[str, Any]]:
        """A record per method, and one per point of a curve."""
        absent = np.setdiff1d(self.rows.group, self.rows.group[known])
        if len(absent) and any("reference" in own.method.needs for own in entrants):
            raise IdentificationError(
                f"The level {self.rows.levels[absent[0]]!r} of {self.group!r} is too rare to be in "
                "every reference half. Merge or drop it."
            )
        reference, target = self.subset(known, labelled=True), self.subset(unknown, labelled=False)
        codes, base = self.rows.group[unknown], None
        answers = np.array([right[unknown] for right in self.answers.values()])
        for entrant in entrants:
            for strength, scores in entrant.scores(reference, target, unknown):
                asked, labelled = np.split(scores, [-len(answers)])
                ranks = centred_ranks(asked, codes)
                base = ranks if base is None else base
                yield {
                    "method": entrant.method.name,
                    "strength": strength,
                    **skew_of(retrieved(asked, k), codes)._asdict(),
                    "precision": (retrieved(labelled, k) * answers).sum(axis=1).mean(),
                    "rank_correlation": np.vdot(base, ranks) / np.vdot(base, base),
                }


def _age(value: Any) -> float:
    """An age in years, or the middle of a band such as 3-9."""
    if not re.fullmatch(r"(more than )?\d+(\.\d+)?(-\d+|\+)?", str(value)):
        raise DataError(
            f"Column 'age' has {value!r}, which is no age in years. Correct it, or pass relevant."
        )
    ends = re.findall(r"\d+(?:\.\d+)?", str(value))
    return (float(ends[0]) + float(ends[-1])) / 2


class _Entrant:
    """A fitted method, which is shown only the images and labels that it needs."""

    def __init__(self, method: Method, task: Task, gallery: Gallery, training: Array) -> None:
        if "training_images" in method.needs:
            labelled = "training_labels" in method.needs
            task = replace(task, training=gallery.subset(training, labelled=labelled))
        method.fit(task)
        self.method, self.task, self.nothing = method, task, Images(gallery.images.vectors[:0])
        self.fixed = method.scores(task, self.nothing, gallery.images) if method.per_image else None

    def scores(self, reference: Images, target: Images, rows: Array) -> list[tuple[float, Array]]:
        """Its scores, with no strength; for ``Calibrated``, then those along its curve."""
        method, task = self.method, self.task
        if isinstance(method, Calibrated):
            curve = method.at_strengths(task, reference, target, [method.strength, *STRENGTHS])
            return list(zip([np.nan, *STRENGTHS], curve, strict=True))
        shown = reference if "reference" in method.needs else self.nothing
        scores = method.scores(task, shown, target) if self.fixed is None else self.fixed[:, rows]
        if np.shape(scores) != (len(task.queries), len(rows)) or not np.isfinite(scores).all():
            raise GapDecompError(f"{method.name} must give a finite score by query and image.")
        return [(np.nan, scores)]
