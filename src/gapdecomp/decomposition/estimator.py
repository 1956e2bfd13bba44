"""The one-step estimator, as a function of row counts: the sample's own, or a replicate's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition import balancing, conditional, nuisance, score, search
from gapdecomp.decomposition.conditional import SecondStage, Theta, ThetaFit, populations
from gapdecomp.decomposition.nuisance import CellMeans, Model, Regressions, Supplied
from gapdecomp.decomposition.sample import Question, Sample
from gapdecomp.decomposition.score import ARMS, GAP, GROUPS, REFERENCE, TREATED, UNTREATED, Key, gap
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.errors import GapDecompError, IdentificationError, counted, listing
from gapdecomp.inference.folds import check_estimator
from gapdecomp.inference.influence import as_matrix
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows

_CERTAIN = 1e-12  # a fitted probability this close to 0 or 1 is what separation converges to
_BATCH_CELLS = 2**23
_MEANS = ("share", "observed", "potential")


@dataclass(frozen=True)
class Options:
    method: str = "crossfit"
    search: Any = True
    outcome_model: Any = None
    propensity_model: Any = None
    nuisance: Any = None
    folds: int = 5
    repeats: int = 1
    trim: Any = 0.0
    clip: Any = "auto"
    refit: Any = "auto"

    def __post_init__(self) -> None:
        arguments.choice(self.method, "method", ("crossfit", "parametric"))
        arguments.count(self.folds, "folds", low=2, high=limits.FOLDS)
        arguments.count(self.repeats, "repeats", low=1, high=limits.REPEATS)
        if not isinstance(self.clip, str) or self.clip != "auto":
            share_under(self.clip, "clip", 0.5)
        if not isinstance(self.refit, bool | np.bool_) and self.refit != "auto":
            raise GapDecompError(f"refit must be True, False or 'auto', not {self.refit!r}.")
        if not isinstance(self.search, bool | np.bool_):
            raise GapDecompError(f"search must be True or False, not {self.search!r}.")
        if self.propensity_model is not None:
            check_estimator(self.propensity_model, "propensity_model", "predict_proba")
        if self.outcome_model is not None:
            labels_only = hasattr(self.outcome_model, "decision_function")
            method = "predict_proba" if labels_only else "predict"
            check_estimator(self.outcome_model, "outcome_model", method)
        if self.nuisance is not None:
            refit = self.refit != "auto" and bool(self.refit)
            others = {"method": self.method != "crossfit", "trim": any(self.trims), "refit": refit}
            why = "nuisance, whose predictions are used as they are"
            arguments.refuse(self.for_cross_fitting | others, why)
        elif self.method == "parametric":
            why = "method='parametric', which fits cdgd's own models, in sample and unclipped"
            arguments.refuse(self.for_cross_fitting, why)

    @property
    def for_cross_fitting(self) -> dict[str, bool]:
        """The options that only cross-fitted models read, and whether each was set."""
        return {
            "outcome_model": self.outcome_model is not None,
            "propensity_model": self.propensity_model is not None,
            "folds": self.folds != Options.folds,
            "repeats": self.repeats != Options.repeats,
            "clip": self.clip not in ("auto", 0),
        }

    @property
    def trims(self) -> tuple[float, float]:
        """The thresholds for the propensity and for the probability of the focal group."""
        pair = self.trim if isinstance(self.trim, tuple | list) else (self.trim, self.trim)
        if len(pair) != 2:
            raise GapDecompError(f"trim must be one number or a pair, not {self.trim!r}.")
        return share_under(pair[0], "trim", 0.5), share_under(pair[1], "trim", 0.5)

    @property
    def has_learners(self) -> bool:
        return self.outcome_model is not None or self.propensity_model is not None

    def check(self, rows: Rows, question: Question) -> dict[str, bool]:
        """Refuse what does not suit the rows, and flag what only some kinds of sample allow."""
        for_two = {
            "conditional_on": bool(rows.conditions),
            "nuisance": self.nuisance is not None,
            "method='parametric'": self.method == "parametric",
        }
        if question.classes:
            why = f"the many classes of {question.treatment}. Decompose by a 0/1 column for one"
            arguments.refuse(for_two, why)
        if self.trims[1] and isinstance(self.trim, tuple | list) and not rows.conditions:
            raise GapDecompError("The second trim threshold applies only with conditional_on.")
        if self.has_learners and not (rows.covariates or rows.conditions or rows.settings):
            raise GapDecompError("outcome_model and propensity_model need covariates.")
        return {"Your own models": self.has_learners, "trim": any(self.trims), **for_two}


def share_under(value: Any, name: str, limit: float) -> float:
    share = arguments.number(value, name, 0, limit, closed=True)
    if share == limit:
        raise GapDecompError(f"{name} is a share, and must be under {limit:g}; 0.03 means 3%.")
    return share


@dataclass(frozen=True, eq=False)
class Split:
    """For one split into folds: the means by replicate, and the first's predictions by arm."""

    means: dict[Any, Array]
    counts: Array  # zero where a row is trimmed
    propensities: Sequence[Array]  # given the annotations, and before clipping
    outcomes: Sequence[Array]
    thetas: dict[Theta, ThetaFit]
    corrections: balancing.Corrections | None
    by_annotations: bool  # whether the propensities were fitted to the annotations and no more

    @property
    def with_features(self) -> Self:
        """With the predictions that are given any image features too."""
        if (found := self.corrections) is None:
            return self
        return replace(
            self, propensities=found.propensities, outcomes=found.outcomes, by_annotations=False
        )

    def own_propensities(self, sample: Sample, clip: float) -> Array:
        bound = max(clip, 1e-15)
        return np.clip(sample.cells.own(self.propensities), bound, 1 - bound)


@dataclass(frozen=True, eq=False)
class Estimator:
    sample: Sample  # with any terms that the search added
    options: Options
    models: Sequence[Model]  # one per split
    description: str
    clip: float = 0.0
    linear: Regressions | None = None  # the outcome's model, if that is linear in the covariates
    diagnostics: Diagnostics = ()

    @classmethod
    def of(cls, sample: Sample, options: Options, supplied: Supplied | None = None) -> Self:
        """A ``sample`` for a user's learners has its folds."""
        if supplied is not None:
            return cls(sample, options, [supplied], "supplied predictions")
        if not sample.covariates.names:
            return cls(sample, options, [CellMeans(sample)], "means by group and class")
        columns = counted(len(sample.covariates.names), "covariate column")
        default = options.method == "crossfit" and not options.has_learners and options.search
        guessed = sample.keys.copies is not None
        found = () if guessed else search.sampled_on(sample, weighted=default)
        if options.method == "parametric":
            model = nuisance.parametric(sample)
            text = f"in-sample logit and least squares, as in cdgd; {columns}"
            return cls(sample, options, [model], text, 0.0, model, found)

        weighted = guessed or bool(default and found)
        if default:
            wider, searched = search.searched(sample.in_images)
            sample = replace(wider, counts=sample.counts, weights=sample.weights)
            found += searched
            columns += ", searched for steps and products"
        own = (options.outcome_model, options.propensity_model)
        ridge = nuisance.ridge(sample, weighted=weighted)
        models = nuisance.learners(ridge, *own) if options.has_learners else [ridge]
        linear = ridge if options.outcome_model is None else None
        clip = sample.auto_clip(weighted) if options.clip == "auto" else float(options.clip)
        outcome, propensity = ("ridge" if one is None else type(one).__name__ for one in own)
        scheme = f"each {'row' if sample.clusters is None else 'cluster'} left out of its own fit"
        if options.has_learners:
            scheme = f"cross-fitted in {options.folds} folds"
            scheme += f" x {options.repeats} repeats" if options.repeats > 1 else ""
        text = f"{outcome} outcome and {propensity} propensity, {'weighted, ' * weighted}{scheme}; "
        text += f"{columns}; propensities clipped at {clip:.2g}"
        return cls(sample, options, models, text, clip, linear, found)

    @property
    def annotated(self) -> bool:
        return not isinstance(self.models[0], CellMeans)

    @property
    def supplied(self) -> Mapping[str, Array]:
        return self.models[0].columns if isinstance(self.models[0], Supplied) else {}

    @property
    def corrected(self) -> bool:
        """Whether image features enter the means."""
        return self.sample.features is not None and not self.supplied

    @property
    def like_cdgd(self) -> bool:
        """If so, inverse weights are normalised over both groups, and no prediction is bounded."""
        return bool(self.supplied) or (self.annotated and self.options.method == "parametric")

    def estimands(self, means: Mapping[Any, Array]) -> dict[str, Array]:
        """Every reported quantity, from the sample's means or from replicates'."""
        sample = self.sample
        share, observed, potential = (score.by_cell(means, m, sample.cells.arms) for m in _MEANS)
        if sample.untreated_value is not None:
            potential[:, UNTREATED] = sample.untreated_value
        selective = self.annotated or self.corrected  # or else selection is zero by assumption
        covariance = score.covariances(share, observed, potential) * selective
        parts = score.components(share, potential, covariance)
        outcome = observed.sum(axis=1)
        terms = score.terms(observed, potential, parts, sample.names.has_untreated)
        terms["jackson_reduction"] = terms["prevalence"] - covariance[REFERENCE].sum(axis=0)
        if sample.conditions is not None:
            in_reference = outcome[REFERENCE] - potential[REFERENCE, UNTREATED]
            terms |= conditional.components(means, terms["total"] - terms["baseline"], in_reference)
            parts = {}
        terms["randomised"] = terms["total"] - terms["selection"]
        terms["equalised"] = terms["randomised"] - terms["prevalence"]

        out: dict[str, Array] = {Key(term): values for term, values in terms.items()}

        def by_group(quantity: str, values: Array, arm: int | None = None, plus: float = 0) -> None:
            out.update({Key(quantity, group, arm): values[group] + plus for group in GROUPS})
            if arm is None or not sample.names.classes:
                out[Key(quantity, GAP, arm)] = gap(values)

        by_group("outcome", outcome, plus=sample.offset)
        by_group("covariance", covariance.sum(axis=1))
        cell_means = observed / share
        for arm in sample.cells.arms:
            by_group("share", share[:, arm], arm)
            by_group("potential", potential[:, arm], arm, sample.offset)
            by_group("cell_mean", cell_means[:, arm], arm, sample.offset)
            out |= {Key(term, GAP, arm): values[arm] for term, values in parts.items()}
        if sample.names.classes:
            return out

        by_group("average_effect", potential[:, TREATED] - potential[:, UNTREATED])
        out[Key("treated_selection")] = gap(cell_means - potential)[TREATED] * selective
        if (right := sample.correct_value) is not None:
            # What misses, and false alarms, add to each term: 0 if that error is never made.
            errors = {"total": gap(observed - right * share)}
            if parts:
                errors["baseline"] = np.outer(np.equal(ARMS, UNTREATED), terms["baseline"])
                errors["prevalence"] = gap(share) * (potential[REFERENCE] - right)
                errors["effect"] = parts["effect"] - errors["baseline"]
                errors["selection"] = parts["selection"]
            out |= {error_key(term, k): own[k] for term, own in errors.items() for k in ARMS}
        return out

    def __call__(self, counts: Array) -> Array:
        """Every estimand, refitted under each row of ``counts``."""
        sample = self.sample
        equations = (len(GROUPS) * sample.covariates.values.shape[1]) ** 2
        step = max(1, _BATCH_CELLS // max(len(sample) * len(sample.cells.arms), equations))
        draws = []
        for start in range(0, len(counts), step):
            fits = self._one_step(counts[start : start + step], whole=False)
            draws.append(np.mean([as_matrix(self.estimands(own.means)) for own, _ in fits], axis=0))
        return np.vstack(draws)

    def splits(self, counts: Array) -> Iterator[tuple[Split, Array]]:
        """The fit to the sample's rows, so counted, and each unit's influence on each mean."""
        for split, pseudo in self._one_step(counts[None], whole=True):
            yield split, self._influence(split, [own[0] for own in pseudo])

    def _one_step(self, counts: Array, *, whole: bool) -> Iterator[tuple[Split, list[Array]]]:
        """Each split, with its pseudo-outcomes. A failure is NaN, or on the ``whole`` an error."""
        sample, arms = self.sample, self.sample.cells.arms
        counts, by_split, membership = self._trimmed(counts, whole)
        shares = [score.shares_of(sample.weighted(counts)[:, rows]) for rows in sample.groups]
        for model, propensities in zip(self.models, by_split, strict=True):
            outcomes = [self._outcome(model, counts, k) for k in arms]
            pseudo = [self._pseudo(k, propensities[k], outcomes[k], counts, shares) for k in arms]
            thetas = {}
            if sample.conditions is not None:
                thetas = dict(SecondStage(sample, self.supplied).thetas(counts, pseudo, membership))
            means: dict[Any, Array] = {
                key: score.mean(values, shares[group])
                for group in GROUPS
                for key, values in self._variables(group, pseudo)
            }
            means |= {theta: own.value for theta, own in thetas.items()}
            finite = np.isfinite(as_matrix(means)).all(axis=1)
            if whole and not finite.all():
                raise IdentificationError(
                    "A model gave no prediction for some rows: overall, or within some value of "
                    "conditional_on, a group has too few rows with the class or without it, or too "
                    "little weight. Merge rare levels, or trim less."
                )
            found = None
            for at in np.flatnonzero(finite).tolist() if self.corrected else ():
                predicted = [self._clipped(p[at]) for p in propensities], [y[at] for y in outcomes]
                others = list(populations(sample, thetas, at))
                found = balancing.correct(sample, counts[at], *predicted, others, errors=whole)
                for key, value in found.values.items():
                    means[key][at] += value
            first = counts[0], [p[0] for p in propensities], [y[0] for y in outcomes]
            yield Split(self._possible(means), *first, thetas, found, not self.supplied), pseudo

    def _outcome(self, model: Model, counts: Array, arm: int) -> Array:
        if arm not in self.sample.modelled_arms:
            return np.full(counts.shape, self.sample.untreated_value)
        predicted, bounded = model.outcome(counts, arm), self.sample.binary and not self.like_cdgd
        return np.clip(predicted, 0, 1, out=predicted) if bounded else predicted

    def _clipped(self, propensity: Array) -> Array:
        return np.clip(propensity, self.clip, 1 - self.clip) if self.clip else propensity

    def _pseudo(
        self, arm: int, propensity: Array, predicted: Array, counts: Array, shares: list[Array]
    ) -> Array:
        sample, out = self.sample, np.empty(counts.shape)
        stabilised = list(zip(sample.groups, shares, strict=True))
        for rows, own in [(slice(None), score.shares_of(counts))] if self.like_cdgd else stabilised:
            in_arm = 1.0 * (sample.arm[rows] == arm)
            inverse = score.inverse_weights(in_arm, self._clipped(propensity[:, rows]), own)
            out[:, rows] = score.pseudo_outcomes(sample.outcome[rows], predicted[:, rows], inverse)
        return out

    def _variables(self, group: int, pseudo: Sequence[Array]) -> Iterator[tuple[Key, Array]]:
        sample, rows = self.sample, self.sample.groups[group]
        own = [values[..., rows] for values in pseudo]
        return score.variables(group, sample.outcome[rows], sample.arm[rows], own)

    def _possible(self, means: dict[Any, Array]) -> dict[Any, Array]:
        """A few large weights can take a 0/1 outcome's mean past what any unseen outcomes give."""
        if self.sample.binary and not self.like_cdgd:
            for cell in product(GROUPS, self.sample.modelled_arms):
                share, seen, key = (Key(name, *cell) for name in _MEANS)
                means[key] = np.clip(means[key], means[seen], means[seen] + 1 - means[share])
        return means

    def _influence(self, split: Split, pseudo: list[Array]) -> Array:
        """A line for each mean. A cluster's value is how far it moves the mean: the jackknife.

        That holds the predictions fixed. It sees a potential outcome as a mean prediction plus a
        mean residual, and the second has its own weights.
        """
        sample, found = self.sample, split.corrections
        weights = sample.weighted(split.counts)
        clustered = sample.clusters is not None
        line = {key: number for number, key in enumerate(split.means)}
        by_row = np.zeros((len(line), len(sample)))
        for group, rows in enumerate(sample.groups):
            shares = score.shares_of(weights[rows])
            for key, values in self._variables(group, split.outcomes if clustered else pseudo):
                by_row[line[key], rows] = score.influence(values, shares)
        for theta, own in split.thetas.items():
            added = 0 if found is None else found.values.get(theta, 0) / own.weights.sum()
            by_row[line[theta]] = own.influence + added * own.influence_at_one
        out = sample.on_group_means(by_row, weights)
        if clustered:
            inverse = weights / split.own_propensities(sample, self.clip)
            for group, arm in sample.cells:
                cell = sample.cells[group, arm]
                residuals = sample.outcome[cell] - split.outcomes[arm][cell]
                influence = score.influence(residuals, score.shares_of(inverse[cell]))
                out[line[Key("potential", group, arm)]] += sample.left_out(influence, inverse, cell)
        if found is not None and sample.features is not None:
            # Other groups' units follow the sample's own. They share the class's mark.
            out = np.pad(out, ((0, 0), (0, sample.features.units.max() + 1 - out.shape[1])))
            for key, values in found.influence.items():
                out[line[key]] += values
        return out

    def _trimmed(self, counts: Array, whole: bool) -> tuple[Array, list[Any], list[Array]]:
        """The counts left, each split's propensities, and each group's given any conditions."""
        sample, names = self.sample, self.sample.names
        of_class, of_group = self.options.trims
        by_split = [model.propensities(counts) for model in self.models]
        if of_class:
            # Twins stay or go together, or the rows that are kept would depend on their class.
            twins = sample.twins()
            sums = sparse.csr_array((sample.counts, (np.arange(len(sample)), twins)))
            shared = [(own @ sums / sums.sum(axis=0))[:, twins] for own in np.mean(by_split, 0)]
            counts = self._trim(counts, shared, of_class, whole)
        membership = []
        if sample.conditions is not None:
            focal = SecondStage(sample, self.supplied).focal_probability(counts)
            membership = [1 - focal, focal]
            counts = self._trim(counts, membership, of_group, whole) if of_group else counts
            cause = f"{listing(names.conditions)} separate the two groups"
            _check_separation(counts, membership, cause, whole)
        for propensities in [] if self.clip else by_split:
            cause = f"the covariates separate the levels of {names.treatment}"
            _check_separation(counts, propensities, cause, whole)
        return counts, by_split, membership

    def _trim(self, counts: Array, probabilities: list[Array], limit: float, whole: bool) -> Array:
        sample = self.sample
        counts = counts * (np.min(probabilities, axis=0) >= limit)
        if whole:
            used = sample.spread(sample.weighted(counts[0]) > 0)
            when = f" after trimming at {limit:g}"
            sample.table_cells.check(sample.names, used, sample.clusters, when)
        return counts


def error_key(term: str, arm: int) -> Key:
    """Of a term's part from the errors in one arm: misses with the class, false alarms without."""
    return Key(f"{term} from errors", GAP, arm)


def _check_separation(counts: Array, probabilities: Any, cause: str, whole: bool) -> None:
    """No row in use may have a probability of 0. In place, a replicate with one is made to fail."""
    if all(own.min() > _CERTAIN for own in probabilities):
        return
    certain = np.min(probabilities, axis=0) <= _CERTAIN
    used = (certain * counts).sum(axis=1)
    if whole and used.any():
        raise IdentificationError(
            f"Perfect separation: {cause}, so {used[0]:,.0f} rows have a probability of 0 or 1 and "
            "nothing to be compared with. Merge rare levels, drop such variables, or set trim."
        )
    for own in probabilities:
        own[certain] = 1 / len(probabilities)  # harmless in the rows that are not in use
        own[used > 0] = np.nan
