"""From a construct to its estimates: label, screen the counts, split, draw, train and test."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.constructs.definition import Construct
from gapdecomp.constructs.labelling import label_columns
from gapdecomp.constructs.matching import written_hits
from gapdecomp.decomposition.sample import MIN_CELL
from gapdecomp.diagnostics import Diagnostic, note
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.folds import assign_folds
from gapdecomp.inference.jobs import stream
from gapdecomp.inference.rates import shortage
from gapdecomp.inference.simultaneous import collect
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.training.balancing import Features, Part, Planner
from gapdecomp.training.retraining import Examples, TrainedDesign, Trainer

BASELINE = "random"
_OTHER = "(other)"
_USUAL_SIZE = 1000
_WANTED = 50  # training images with the class, for which the usual size is raised
_MOST_DRAWS = 4  # from a half, of small sets: their luck is greater, and they cost less
_FEWEST_DRAWS = 8  # in all, since their spread is a part of the error
_REFITS = 20
_SEED = np.random.SeedSequence(0)


class Trial(NamedTuple):
    """One construct's terms under one model: by design, and their changes from the baseline."""

    levels: dict[str, Estimates]
    changes: dict[str, Estimates]
    size: int
    prevalence: Array  # by group
    mix: pd.DataFrame  # by kind and group, the share of the class's images
    recalls: pd.Series  # by kind: the baseline's, averaged over the groups


class Plan(NamedTuple):
    """A construct's images, in which an id is an independent unit; and each design's draws."""

    table: pd.DataFrame
    positions: Array  # in the user's table
    draws: dict[str, list[Array]]

    def trial(self, x: Array) -> Trial:
        """A probe is tested on every image that shares no cluster with its training set."""
        table = self.table
        settings = "kind" if "feature" in self.draws else None
        rows = prepare(table, [Variable("class", "class")], group=Group("group"), settings=settings)
        member, units = rows["class"], table["id"].to_numpy()
        sets = {
            design: [Examples(at, member[at], units[at]) for at in own]
            for design, own in self.draws.items()
        }
        trainer = Trainer(x, x, sets, [0] * len(sets[BASELINE]))
        predicted = np.stack([trainer(n) for n in range(len(trainer.seeds) + _REFITS)], axis=1)
        designs = {}
        for (design, own), said in zip(sets.items(), predicted, strict=True):
            tested = np.array([~np.isin(units, one.units) for one in own])
            designs[design] = TrainedDesign(rows, "class", said, tested)
        levels = {design: own.estimates for design, own in designs.items()}
        first = designs.pop(BASELINE)
        changes = {d: own.minus(first, trainer.kept(d, BASELINE)) for d, own in designs.items()}

        scored = table.assign(correct=first.outcomes.correct)
        cells = scored.groupby(["kind", "group"], observed=True)["correct"]
        sizes, recalls = cells.size().unstack(), cells.mean().unstack()
        mix = sizes / sizes.sum()
        if split := first.fit.by_setting.value:
            # Kitagawa's: the gap in each kind's share, at the mean of its two recalls.
            by_cell = sizes.rdiv((mix[1] - mix[0]) / 2, axis=0).to_numpy()
            composition = member * by_cell[table["kind"].cat.codes, rows.group]
            gap = first.weights[first.estimates.names.index("recall_gap")]
            weights = np.array([composition, gap - composition])
            reused = first.outcomes.reused(weights, rows.cluster_codes)
            parts = split.terms.select(["composition", "within"])
            both = levels[BASELINE], first.outcomes.with_training(parts, weights, reused)
            levels[BASELINE] = collect({t: own.select([t]) for own in both for t in own.names})
        prevalence = table.groupby("group")["class"].mean().to_numpy()
        size = len(self.draws[BASELINE][0])
        return Trial(levels, changes, size, prevalence, mix, recalls.mean(axis=1))


class ConstructRows(NamedTuple):
    """The rows on which a construct could be judged, with its label; and its features there."""

    name: str
    rows: Rows
    features: dict[str, Array]

    @classmethod
    def of(cls, construct: Construct, rows: Rows, captions: Any, objects: Any) -> Self:
        name = construct.name
        hits, texts = written_hits(rows.frame, construct, captions, objects)
        labels = pd.DataFrame({name: np.zeros(len(texts))})
        if hits:
            labels = label_columns(hits, name, texts)
        member = labels[name].to_numpy(float)[rows.positions]
        rows = rows.with_values(name, member).require([], [("caption", np.isnan(member))])
        found = labels.reindex(columns=[feature.name for feature in construct.features]) == 1
        return cls(name, rows, {key: own.to_numpy()[rows.positions] for key, own in found.items()})

    def counts(self) -> Iterator[tuple[str, str, int, int]]:
        """The construct's images, and each feature's, in the focal and the reference group."""
        for name, having in {"": self.rows[self.name] == 1, **self.features}.items():
            reference, focal = np.bincount(self.rows.group[having], minlength=2)
            yield self.name, name, focal, reference

    def thin(self, having: Array) -> Diagnostic | None:
        """Why some images are too few in one group to be balanced, or their recall measured."""
        return shortage(self.rows.take(having), MIN_CELL, clusters=True)

    def kinds(self) -> pd.Categorical:
        """Each class image's rarest feature that both groups have enough of.

        The class's other images are a kind too, or, if they are too few, join the commonest.
        """
        rest = self.rows[self.name] == 1
        codes = np.full(len(rest), -1)
        names: list[str] = []
        for name, having in sorted(self.features.items(), key=lambda item: item[1].sum()):
            if not self.thin(having & rest):
                codes[having & rest] = len(names)
                rest &= ~having
                names.append(name)
        if not names or not self.thin(rest):
            names.append(_OTHER)
        return pd.Categorical.from_codes(np.where(rest, len(names) - 1, codes), names)

    def plan(self, splits: int, size: int | None, min_cell: int) -> Plan | Diagnostic:
        """Or else why the construct is too thin, and how many images it needs."""
        rows, name = self.rows, self.name
        if thin := shortage(rows, min_cell, name) or shortage(rows, MIN_CELL, name, clusters=True):
            return thin
        kind = self.kinds()
        shares = pd.Series(kind).value_counts(normalize=True, sort=False)
        named = shares.drop(_OTHER, errors="ignore")  # which keeps its share
        target = {f"kind[{own}]": named.mean() for own in named.index}
        planner = Planner(rows, name, Features.code([pd.Series(kind, name="kind")]), target)
        units = rows.keys.ranked_units(rows.group, kind.codes + 1)
        strata = 2 * (kind.codes.astype(np.intp) + 1) + rows.group
        folds = [assign_folds(units, strata, 2, stream(_SEED, 0, split)) for split in range(splits)]
        halves = np.array([own == half for own in folds for half in (0, 1)])
        parts = [part for own in planner.plans(0).values() for part in own]
        largest = int(min(halves[:, part.rows].sum(axis=1).min() / part.share for part in parts))
        rarer = min(rows[name].mean(), 1 - rows[name].mean())
        size = size or min(largest, max(_USUAL_SIZE, math.ceil(_WANTED / rarer)))
        if (wanted := max(size, math.ceil(2 / rarer))) > largest:
            why = "half of the images can supply training sets of {largest:,}, and not {wanted:,}"
            needed = math.ceil(len(rows.frame) * wanted / largest) if largest else None
            return note("too_thin", why, largest=largest, wanted=wanted, needed=needed)
        if size < wanted:
            why = "sets of {size:,} would hardly have it; give a size of {wanted:,} or more"
            return note("too_thin", why, size=size, wanted=wanted, needed=None)
        each = max(min(_USUAL_SIZE // size, _MOST_DRAWS), math.ceil(_FEWEST_DRAWS / len(halves)))
        draws = {
            design: list(_draws(parts, halves.repeat(each, axis=0), stream(_SEED, 1, number)))
            for number, (design, parts) in enumerate(planner.plans(size).items())
            if len(shares) > 1 or design in (BASELINE, "class")
        }
        table = pd.DataFrame({"id": units, "group": rows.group, "class": rows[name], "kind": kind})
        return Plan(table, rows.positions, draws)


def _draws(parts: list[Part], halves: Array, rng: np.random.Generator) -> Iterator[Array]:
    """The least used images go first, so that the luck of the draws nearly cancels."""
    used = np.zeros(halves.shape[1])
    for half in halves:
        chosen = []
        for part in parts:
            offered = rng.permutation(part.rows[half[part.rows]])
            chosen.append(offered[np.argsort(used[offered], kind="stable")[: part.size]])
        drawn = np.concatenate(chosen)
        used[drawn] += 1
        yield drawn
