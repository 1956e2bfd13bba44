"""The one-step estimator, as a function of row counts: the sample's own, or a replicate's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition import balancing, merging, nuisance, score, search
from gapdecomp.decomposition.balancing import Corrections, Population
from gapdecomp.decomposition.conditional import SecondStage, Theta, ThetaFit, conditional_components
from gapdecomp.decomposition.nuisance import Fitted, Model, Supplied
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import ARMS, GAP, GROUPS, REFERENCE, TREATED, UNTREATED, Key, gap
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warning
from gapdecomp.errors import GapDecompError, IdentificationError, ModelWarning, listing
from gapdecomp.inference.learners import check_estimator
from gapdecomp.inference.linear import Design
from gapdecomp.inference.moments import as_matrix
from gapdecomp.inputs import arguments

_CERTAIN = 1e-12  # a fitted probability this close to 0 or 1 is what separation converges to
_BATCH_CELLS = 2**23


@dataclass(frozen=True)
class Options:
    """``decompose``'s choice of models."""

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
            _share(self.clip, "clip")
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
        return _share(pair[0], "trim"), _share(pair[1], "trim")

    @property
    def has_learners(self) -> bool:
        return self.outcome_model is not None or self.propensity_model is not None


def _share(value: Any, name: str) -> float:
    share = arguments.number(value, name, 0, 0.5, closed=True)
    if share == 0.5:
        raise GapDecompError(f"{name} must be under 0.5; 0.01 is typical.")
    return share


def auto_clip(sample: Sample, weights: Array | None = None) -> float:
    """0.01, or a tenth of the rarest cell's share of its group if that is less."""
    return min(0.01, sample.rarest_share(sample.counts if weights is None else weights) / 10)


@dataclass(frozen=True)
class CellMeans:
    """The model where there are no annotations."""

    sample: Sample

    def propensities(self, counts: Array) -> list[Array]:
        sample = self.sample
        return [self._means(counts, sample.arm == k, sample.groups) for k in sample.cells.arms]

    def outcome(self, counts: Array, arm: int) -> Fitted:
        return Fitted(self._means(counts, self.sample.outcome, self.sample.cells.of_arm(arm)))

    def _means(self, counts: Array, values: Array, sources: list[slice]) -> Array:
        weights = self.sample.weighted(counts)
        means = [weights[:, rows] @ values[rows] / weights[:, rows].sum(axis=1) for rows in sources]
        return np.repeat(np.column_stack(means), self.sample.cells.sizes.sum(axis=1), axis=1)


@dataclass(frozen=True, eq=False)
class Split:
    """The sample's means, and the annotations' predictions by arm, for one split into folds."""

    means: dict[Any, Array]
    counts: Array  # zero where a row is trimmed
    propensities: Sequence[Array]  # before clipping
    outcomes: Sequence[Array]
    slopes: Sequence[Array | None]
    corrections: Corrections | None
    effect_weights: dict[Theta, Array]  # of each row's effect in each conditional mean
    by_annotations: bool  # whether the propensities were fitted to the annotations and no more

    @property
    def with_features(self) -> Split:
        """With the predictions that are given any image features too."""
        if (found := self.corrections) is None:
            return self
        return replace(
            self, propensities=found.propensities, outcomes=found.outcomes, by_annotations=False
        )

    def own_propensities(self, sample: Sample, clip: float) -> Array:
        """Each row's clipped probability of the arm that it is in."""
        own = [self.propensities[arm][sample.cells[group, arm]] for group, arm in sample.cells]
        bound = max(clip, 1e-15)
        return np.asarray(np.clip(np.concatenate(own), bound, 1 - bound))


@dataclass(frozen=True, eq=False)
class Estimator:
    sample: Sample  # with any terms that the search added
    models: Sequence[Model]  # one per split
    description: str
    trims: tuple[float, float]
    clip: float = 0.0
    like_cdgd: bool = False  # normalise inverse weights over both groups, and bound no prediction
    linear: Design | None = None  # of the outcome model, if that is linear in the covariates
    weighted: bool = False  # whether the models are fitted under the survey weights
    supplied: Mapping[str, Array] = field(default_factory=dict)
    diagnostics: Diagnostics = ()

    @classmethod
    def of(cls, sample: Sample, options: Options, supplied: Supplied | None = None) -> Estimator:
        """A ``sample`` for a user's learners has its folds."""
        trims = options.trims
        count = len(sample.covariates.names)
        if supplied is not None:
            text = "supplied predictions"
            return cls(sample, [supplied], text, trims, like_cdgd=True, supplied=supplied.columns)
        if not count:
            return cls(
                sample, [CellMeans(sample)], "group by treatment means; no covariates", trims
            )
        columns = "1 covariate column" if count == 1 else f"{count:,} covariate columns"
        default = options.method == "crossfit" and not options.has_learners and options.search
        guessed = sample.keys.copies is not None
        sampled_on = [] if guessed else search.sampled_on(sample)
        found = tuple(_sampling(sample, sampled_on, weighted=default))
        if options.method == "parametric":
            model = nuisance.parametric(sample)
            text = f"in-sample logit and least squares, as in cdgd; {columns}"
            return cls(sample, [model], text, trims, 0.0, True, model.design, diagnostics=found)

        if default:
            wider, searched = search.searched(sample.in_images)
            sample = replace(wider, counts=sample.counts, weights=sample.weights)
            found += searched
            columns += f" and {len(sample.added) or 'no'} searched term(s)"
        weighted = guessed or bool(default and sampled_on)
        own = (options.outcome_model, options.propensity_model)
        ridge = nuisance.ridge(sample, weighted=weighted, of_class=own[1] is None)
        models = nuisance.learners(ridge, *own) if options.has_learners else [ridge]
        linear = ridge.design if own[0] is None and ridge.basis is None else None
        clip = options.clip
        if clip == "auto":
            clip = auto_clip(sample, sample.weighted(sample.counts) if weighted else None)
        outcome, propensity = ("ridge" if one is None else type(one).__name__ for one in own)
        scheme = f"each {'row' if sample.clusters is None else 'cluster'} left out of its own fit"
        if options.has_learners:
            scheme = f"cross-fitted in {options.folds} folds"
            scheme += f" x {options.repeats} repeats" if options.repeats > 1 else ""
        text = (
            f"{outcome} outcome and {propensity} propensity, {'weighted, ' * weighted}{scheme}; "
            f"{columns}; propensities clipped at {clip:.2g}"
        )
        return cls(sample, models, text, trims, float(clip), False, linear, weighted, {}, found)

    @property
    def annotated(self) -> bool:
        return not isinstance(self.models[0], CellMeans)

    @property
    def corrected(self) -> bool:
        """Whether image features enter the means."""
        return self.sample.features is not None and not self.supplied

    def estimands(self, means: Mapping[Any, Array]) -> dict[str, Array]:
        """Every reported quantity, from the sample's means or from replicates'."""
        sample = self.sample
        share, observed, potential = (
            score.by_cell(means, name, sample.cells.arms)
            for name in ("share", "observed", "potential")
        )
        if sample.untreated_value is not None:
            potential[:, UNTREATED] = sample.untreated_value
        selective = self.annotated or self.corrected  # or else selection is zero by assumption
        covariance = score.covariances(share, observed, potential) * selective
        parts = score.components(share, potential, covariance)
        outcome = observed.sum(axis=1)
        terms = {"total": gap(outcome)} | {term: own.sum(axis=0) for term, own in parts.items()}
        if sample.names.has_untreated:
            terms["baseline"] = gap(potential)[UNTREATED]
            terms["effect"] = terms["effect"] - terms["baseline"]
        terms["jackson_reduction"] = terms["prevalence"] - covariance[REFERENCE].sum(axis=0)
        if sample.conditions is not None:
            in_reference = outcome[REFERENCE] - potential[REFERENCE, UNTREATED]
            terms |= conditional_components(means, terms["total"] - terms["baseline"], in_reference)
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
        return np.vstack([self._refit(counts[i : i + step]) for i in range(0, len(counts), step)])

    def _refit(self, counts: Array) -> Array:
        counts, by_split, membership = self._trimmed(counts, whole=False)
        draws = []
        for model, propensities in zip(self.models, by_split, strict=True):
            outcomes = [self._outcome(model, counts, arm).values for arm in self.sample.cells.arms]
            means, _, thetas = self._one_step(counts, propensities, outcomes, membership)
            if self.corrected:
                for at in np.flatnonzero(np.isfinite(as_matrix(means)).all(axis=1)).tolist():
                    self._correct(means, counts, propensities, outcomes, thetas, at, errors=False)
            draws.append(as_matrix(self.estimands(self._possible(means))))
        return np.asarray(np.mean(draws, axis=0))

    def splits(self, counts: Array) -> Iterator[tuple[Split, Array]]:
        """The fit to the sample's rows, so counted, and each unit's influence on each mean."""
        counts, by_split, membership = self._trimmed(counts[None], whole=True)
        for model, propensities in zip(self.models, by_split, strict=True):
            fitted = [self._outcome(model, counts, arm) for arm in self.sample.cells.arms]
            outcomes = [own.values for own in fitted]
            means, pseudo, thetas = self._one_step(counts, propensities, outcomes, membership)
            if not np.isfinite(as_matrix(means)).all():
                raise self._unpredicted()
            found = None
            if self.corrected:
                found = self._correct(means, counts, propensities, outcomes, thetas, 0, errors=True)
            means = self._possible(means)
            first = [[own[0] for own in by_arm] for by_arm in (propensities, outcomes)]
            slopes = [own.slopes for own in fitted]
            pulls = {theta: own.weights[0] for theta, own in thetas.items()}
            split = Split(
                means, counts[0], first[0], first[1], slopes, found, pulls, not self.supplied
            )
            yield split, self._influence(split, [own[0] for own in pseudo], thetas)

    def _possible(self, means: dict[Any, Array]) -> dict[Any, Array]:
        """A few large weights can take a 0/1 outcome's mean past what any unseen outcomes give."""
        if self.sample.binary and not self.like_cdgd:
            for cell in ((g, k) for g in GROUPS for k in self.sample.modelled_arms):
                share, seen = (means[Key(name, *cell)] for name in ("share", "observed"))
                key = Key("potential", *cell)
                means[key] = np.clip(means[key], seen, seen + 1 - share)
        return means

    def _outcome(self, model: Model, counts: Array, arm: int) -> Fitted:
        sample = self.sample
        if arm not in sample.modelled_arms:
            slopes = np.zeros((len(GROUPS), len(sample.covariates.names)))
            return Fitted(np.full(counts.shape, sample.untreated_value), slopes)
        fitted = model.outcome(counts, arm)
        if sample.binary and not self.like_cdgd:
            np.clip(fitted.values, 0, 1, out=fitted.values)
        return fitted

    def _clipped(self, propensity: Array) -> Array:
        return np.clip(propensity, self.clip, 1 - self.clip) if self.clip else propensity

    def _one_step(
        self,
        counts: Array,
        propensities: list[Array],
        outcomes: list[Array],
        membership: list[Array],
    ) -> tuple[dict[Any, Array], list[Array], dict[Theta, ThetaFit]]:
        """The means, the pseudo-outcomes by arm, and any conditional means' fits."""
        sample = self.sample
        weights = sample.weighted(counts)
        by_group = [(rows, score.shares_of(weights[:, rows])) for rows in sample.groups]
        stabilised = [(slice(None), score.shares_of(counts))] if self.like_cdgd else by_group
        pseudo = []
        for arm, (propensity, predicted) in enumerate(zip(propensities, outcomes, strict=True)):
            values = np.empty(counts.shape)
            for rows, shares in stabilised:
                in_arm = 1.0 * (sample.arm[rows] == arm)
                inverse = score.inverse_weights(in_arm, self._clipped(propensity[:, rows]), shares)
                values[:, rows] = score.pseudo_outcomes(
                    sample.outcome[rows], predicted[:, rows], inverse
                )
            pseudo.append(values)
        means: dict[Any, Array] = {
            key: score.mean(values, shares)
            for group, (_, shares) in enumerate(by_group)
            for key, values in self._variables(group, pseudo)
        }
        thetas = {}
        if sample.conditions is not None:
            thetas = dict(SecondStage(sample, self.supplied).thetas(counts, pseudo, membership))
        return means | {theta: own.value for theta, own in thetas.items()}, pseudo, thetas

    def _variables(self, group: int, pseudo: Sequence[Array]) -> Iterator[tuple[Key, Array]]:
        sample = self.sample
        rows = sample.groups[group]
        own = [values[..., rows] for values in pseudo]
        return score.variables(group, sample.outcome[rows], sample.arm[rows], own)

    def _correct(
        self,
        means: dict[Any, Array],
        counts: Array,
        propensities: list[Array],
        outcomes: list[Array],
        thetas: dict[Theta, ThetaFit],
        at: int,
        *,
        errors: bool,
    ) -> Corrections:
        """Add the image features' part to the ``means`` of the replicate ``at``, in place."""
        sample = self.sample
        others = [
            Population(theta, theta.effect, arm, fit.weights[at, sample.groups[theta.effect]], sign)
            for theta, fit in thetas.items()
            for arm, sign in ((TREATED, 1), (UNTREATED, -1))
        ]
        clipped = [self._clipped(own[at]) for own in propensities]
        predicted = [own[at] for own in outcomes]
        found = balancing.correct(sample, counts[at], clipped, predicted, others, errors=errors)
        for key, value in found.values.items():
            means[key][at] += value
        return found

    def _influence(self, split: Split, pseudo: list[Array], thetas: dict[Theta, ThetaFit]) -> Array:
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
        for theta, own in thetas.items():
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

    def _trimmed(
        self, counts: Array, *, whole: bool
    ) -> tuple[Array, list[list[Array]], list[Array]]:
        """The counts left, each split's propensities, and each group's given any conditions."""
        sample, names = self.sample, self.sample.names
        by_split = [model.propensities(counts) for model in self.models]
        if self.trims[0]:
            # Twins stay or go together, or the rows that are kept would depend on their class.
            twins = merging.twins(sample)
            sums = sparse.csr_array((sample.counts, (np.arange(len(sample)), twins)))
            shared = [(own @ sums / sums.sum(axis=0))[:, twins] for own in np.mean(by_split, 0)]
            counts = self._trim(counts, np.array(shared), self.trims[0], whole)
        membership = []
        if sample.conditions is not None:
            focal = SecondStage(sample, self.supplied).focal_probability(counts)
            membership = [1 - focal, focal]
            if self.trims[1]:
                counts = self._trim(counts, np.array(membership), self.trims[1], whole)
            if (rows := _certain(counts, membership)) and whole:
                cause = f"{listing(names.conditions)} separate the two groups"
                raise _separated(cause, rows, "Coarsen them, or set trim.")
        for propensities in [] if self.clip else by_split:
            if (rows := _certain(counts, propensities)) and whole:
                apart = "the levels of" if names.classes else "rows with and without"
                remedy = (
                    "Merge rare categories, drop covariates that reveal the class, set trim, or "
                    "use the default method."
                )
                raise _separated(f"the covariates separate {apart} {names.treatment}", rows, remedy)
        return counts, by_split, membership

    def _trim(self, counts: Array, probabilities: Array, limit: float, whole: bool) -> Array:
        sample = self.sample
        counts = counts * (probabilities.min(axis=0) >= limit)
        if whole:
            used = sample.spread(sample.weighted(counts[0]) > 0)
            when = f" after trimming at {limit:g}"
            sample.table_cells.check(sample.names, used, sample.clusters, when)
        return counts

    def _unpredicted(self) -> IdentificationError:
        conditions = self.sample.names.conditions
        held = f", or within some value of {listing(conditions)}," if conditions else ""
        return IdentificationError(
            f"A nuisance model gave no prediction for some rows: overall{held} a group has too "
            "few treated or untreated rows, or too little weight. Merge rare levels, or trim less."
        )


def error_key(term: str, arm: int) -> Key:
    """Of a term's part from the errors in one arm: misses with the class, false alarms without."""
    return Key(f"{term} from errors", GAP, arm)


def _certain(counts: Array, probabilities: list[Array]) -> float:
    """The rows in use with a probability of 0. In place, their replicates are made to fail."""
    if all(own.min() > _CERTAIN for own in probabilities):
        return 0.0
    certain = np.min(probabilities, axis=0) <= _CERTAIN
    used = (certain * counts).sum(axis=1)
    for own in probabilities:
        own[certain] = 1 / len(probabilities)  # harmless in the rows that are not in use
        own[used > 0] = np.nan
    return float(used.sum())


def _separated(cause: str, rows: float, remedy: str) -> IdentificationError:
    return IdentificationError(
        f"Perfect separation: {cause}, so {rows:,.0f} rows have a fitted probability of 0 or 1 and "
        f"nothing to be compared with. {remedy}"
    )


def _sampling(sample: Sample, sampled_on: list[str], *, weighted: bool) -> Iterator[Diagnostic]:
    """Models fitted without such weights describe the sample, and not the population."""
    cause = (
        "The weights {weights} depend on {variables}, even given the covariates, as when rows are "
        "sampled on them. "
    )
    values = {"weights": sample.names.weights, "variables": " and ".join(sampled_on)}
    if sampled_on and weighted:
        effect = "The models were therefore fitted under the weights too."
        yield note("weighted_models", cause + effect, **values)
    elif sampled_on:
        effect = (
            "These models ignore the weights, so 'selection' and 'effect' are biased. Use the "
            "default models, with search=True, which are then weighted."
        )
        yield warning(ModelWarning, "unweighted_models", cause + effect, **values)
