"""From a construct to its training sets: label the images, screen the counts, split, and draw."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.constructs.definition import Construct
from gapdecomp.constructs.labelling import label_columns
from gapdecomp.constructs.matching import written_hits
from gapdecomp.decomposition.sample import MIN_CELL
from gapdecomp.diagnostics import Diagnostic, note
from gapdecomp.inference.folds import assign_folds, units_in
from gapdecomp.inference.jobs import stream
from gapdecomp.inputs.rows import Rows
from gapdecomp.training.balancing import DESIGNS, Features, Part, Planner

MEMBER = "member"
_OTHER = "(other)"
_USUAL_SIZE = 1000
_MOST_DRAWS = 4  # from a half, of small sets: their luck is greater, and they cost less
_WANTED = 50  # training images with the class, for which the usual size is raised


class ConstructRows(NamedTuple):
    """The rows on which a construct could be judged, with ``MEMBER``; and its features there."""

    name: str
    rows: Rows
    features: dict[str, Array]

    @classmethod
    def of(cls, construct: Construct, rows: Rows, captions: Any, objects: Any) -> ConstructRows:
        hits, texts = written_hits(rows.frame, construct, captions, objects)
        labels = pd.DataFrame({construct.name: np.zeros(len(texts))})
        if hits:
            labels = label_columns(hits, construct.name, texts)
        member = labels[construct.name].to_numpy(float)[rows.positions]
        rows = rows.with_values(MEMBER, member).require([], [("caption", np.isnan(member))])
        found = labels.reindex(columns=[feature.name for feature in construct.features]) == 1
        features = {name: own.to_numpy()[rows.positions] for name, own in found.items()}
        return cls(construct.name, rows, features)

    def counts(self) -> Iterator[tuple[str, str, int, int]]:
        """The construct's images, and each feature's, in the focal and the reference group."""
        for name, having in {"": self.rows[MEMBER] == 1, **self.features}.items():
            reference, focal = np.bincount(self.rows.group[having], minlength=2)
            yield self.name, name, focal, reference

    def shortage(self, fewest: int, wanted: int, reason: str, **values: Any) -> Diagnostic:
        """With the size of table that would have enough, at these rates."""
        needed = math.ceil(len(self.rows.frame) * wanted / fewest) if fewest else None
        return note("too_thin", reason, fewest=fewest, wanted=wanted, needed=needed, **values)

    def thinnest(self, having: Array) -> tuple[int, str]:
        """The group with the fewest independent units among some images, and that number."""
        counts = units_in(self.rows.group[having], self.rows.keys.units[having], 2)
        return int(counts.min()), self.rows.contrast.labels[counts.argmin()]

    def thin_features(self) -> dict[str, Diagnostic]:
        """Those that one group has too seldom for them to be balanced, or their recall measured."""
        reason = "{unit}s with it for {group}: {fewest}, of {wanted} needed"
        unit = "image" if self.rows.clusters is None else "cluster"
        found = {name: self.thinnest(having) for name, having in self.features.items()}
        return {
            name: self.shortage(fewest, MIN_CELL, reason, group=group, unit=unit)
            for name, (fewest, group) in found.items()
            if fewest < MIN_CELL
        }

    def kinds(self) -> tuple[Array, list[str]]:
        """Each image's kind, from 1, or 0 without the class; and the kinds' names.

        An image's kind is its rarest feature that both groups have enough of. The class's other
        images are a kind too, or, if they are too few, join the commonest.
        """
        member = self.rows[MEMBER] == 1
        kind, names = np.zeros(len(member), np.intp), []
        for name, having in sorted(self.features.items(), key=lambda item: item[1].sum()):
            if self.thinnest(having & (kind == 0))[0] >= MIN_CELL:
                names.append(name)
                kind[having & (kind == 0)] = len(names)
        rest = member & (kind == 0)
        if not names or self.thinnest(rest)[0] >= MIN_CELL:
            names.append(_OTHER)
        kind[rest] = len(names)
        return kind, names


@dataclass(frozen=True, eq=False)
class Plan:
    """A construct's training sets: for each design, some from each half of each split."""

    rows: Rows
    kind: Array
    kinds: list[str]
    size: int
    parts: dict[str, list[Part]]
    halves: Array  # by draw and row, whether it is in the half that is drawn from
    seed: np.random.SeedSequence

    def draws(self, design: str) -> Iterator[Array]:
        """The least used images go first, so that the luck of the draws nearly cancels."""
        rng = stream(self.seed, 1, list(DESIGNS).index(design))
        used = np.zeros(len(self.rows))
        for half in self.halves:
            chosen = []
            for part in self.parts[design]:
                offered = rng.permutation(part.rows[half[part.rows]])
                chosen.append(offered[np.argsort(used[offered], kind="stable")[: part.size]])
            drawn = np.concatenate(chosen)
            used[drawn] += 1
            yield drawn


def plan(
    labelled: ConstructRows, splits: int, size: int | None, min_cell: int
) -> Plan | Diagnostic:
    """Or else why the construct is too thin, and how many images it needs."""
    rows = labelled.rows
    member = rows[MEMBER].astype(np.intp)
    cells = np.bincount(2 * rows.group + member, minlength=4)
    if cells.min() < min_cell:
        group, arm = divmod(int(cells.argmin()), 2)
        reason = "images {state} it for {group}: {fewest}, of {wanted} needed"
        about = {"group": rows.contrast.labels[group], "state": "with" if arm else "without"}
        return labelled.shortage(int(cells.min()), min_cell, reason, **about)
    fewest, name = min(labelled.thinnest(member == arm) for arm in (0, 1))
    if fewest < MIN_CELL:
        reason = "clusters with it, or without it, for {group}: {fewest}, of {wanted} needed"
        return labelled.shortage(fewest, MIN_CELL, reason, group=name)

    kind, kinds = labelled.kinds()
    seed = np.random.SeedSequence(0)
    planner = _planner(rows, kind, kinds)
    designs = list(DESIGNS) if len(kinds) > 1 else ["random", "class"]
    units, strata = rows.keys.ranked_units(rows.group, kind), 2 * kind + rows.group
    folds = [assign_folds(units, strata, 2, stream(seed, 0, split)) for split in range(splits)]
    halves = np.array([own == half for own in folds for half in (0, 1)])
    parts = [part for own in planner.plans(0).values() for part in own]
    largest = int(min(halves[:, part.rows].sum(axis=1).min() / part.share for part in parts))
    rarer = min(member.mean(), 1 - member.mean())
    size = size or min(largest, max(_USUAL_SIZE, math.ceil(_WANTED / rarer)))
    if (wanted := max(size, math.ceil(2 / rarer))) > largest:
        reason = "half of the images can supply training sets of {fewest:,}, and not {wanted:,}"
        return labelled.shortage(largest, wanted, reason)
    if size < wanted:
        reason = "training sets of {size:,} would hardly have it; give a size of {wanted:,} or more"
        return note("too_thin", reason, size=size, wanted=wanted, needed=None)
    halves = np.repeat(halves, np.clip(_USUAL_SIZE // size, 1, _MOST_DRAWS), axis=0)
    plans = planner.plans(size)
    return Plan(rows, kind, kinds, size, {name: plans[name] for name in designs}, halves, seed)


def _planner(rows: Rows, kind: Array, kinds: list[str]) -> Planner:
    """The features are balanced to equal shares, beside other images at the share they have."""
    values = kind[:, None] == 1 + np.arange(len(kinds))
    other = values[kind > 0, -1].mean() if kinds[-1] == _OTHER else 0
    named = [name for name in kinds if name != _OTHER]
    target = {name: (1 - other) / len(named) for name in named}
    features = Features(1.0 * values, kinds, ["[kind]"] * len(kinds), ())
    return Planner(rows, MEMBER, features, target, max_strata=len(kinds) + 1)
