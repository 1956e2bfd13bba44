"""Training a classifier on repeated draws of each design, and measuring it on one test set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.fit import Assumption, fit_rows
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import FOCAL, REFERENCE
from gapdecomp.diagnostics import COLUMN_READ, Diagnostic, Diagnostics, distinct, issue
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.jobs import child, gather, root_seed, stream
from gapdecomp.inference.learners import check_estimator, fit_clone
from gapdecomp.inference.rare_events import Guard
from gapdecomp.inference.rates import ACCURACY, GroupMeans, confusion
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, has_column
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.training.comparison_result import Comparison, compared_rates, terms_of
from gapdecomp.training.sets import SHAPE, Source, TrainingSets

_OUTCOME = "correct (for one of the classifiers)"


def compare_training(
    sets: TrainingSets | Mapping[str, Any],
    embeddings: Embeddings | Mapping[str, Embeddings] | list[Embeddings],
    *,
    test: Any,
    classifier: Any = None,
    covariates: Any = None,
    settings: Any = None,
    annotations: Any = None,
    cluster: str | None = None,
    repeats: int = 20,
    formula: str | None = None,
    untreated: Any = None,
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Train a classifier on repeated draws of each design, and measure its gaps on a test set.

    Each estimate is a mean over the draws, and its error carries both them and the test sample.
    The gap in accuracy is decomposed as in Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

    Parameters
    ----------
    sets : TrainingSets, or a mapping of name to training set
        In a mapping, a set is a table or a function from a seed to a table. Differences are from
        ``"random"``, or else from the first.
    embeddings : Embeddings, or several by name
    test : table
        It may share no id, and no value of the column ``cluster``, with the pool.
    classifier : scikit-learn estimator, optional
        By default, a logistic probe with C = 1 on standardised vectors.
    covariates, settings, annotations : optional
        For the decomposition. By default, the features that the designs balance, less any that
        only images of the class have.
    repeats : int
        The draws of each design.
    formula, untreated : optional
        For a mapping of sets: ``"class | group"``, and the level that means "no class".
    cluster, id, rng, n_jobs, progress
        As in ``decompose``.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(10_000, vectors=True)
    >>> pool, test = df[:8000], df[8000:]
    >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
    >>> result = gapdecomp.compare_training(sets, vectors, test=test, repeats=2)
    >>> result.overview()["design"].tolist()
    ['random', 'class', 'feature', 'both']
    """
    arguments.count(repeats, "repeats", low=2, high=limits.REPEATS)
    if cluster is not None and not isinstance(cluster, str):
        raise GapDecompError("cluster must name a column of both the pool and the test set.")
    frame = as_frame(test, "test")
    seed = root_seed(rng)
    models = _models(embeddings)
    classifier = _logistic_probe() if classifier is None else classifier
    check_estimator(classifier, "classifier", "predict")
    draws, variable, group = _designs(sets, formula, untreated, frame)
    reserved = {key: _values(frame, key) for key in filter(None, (id, cluster))}
    if isinstance(sets, TrainingSets):
        _check_apart(sets.source.pool, reserved)
        if covariates is None and settings is None and annotations is None:
            covariates = _usable_features(sets.source, frame)
    rows = prepare(
        frame,
        [variable],
        group=group,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        features=True,
        cluster=cluster,
        id=id,
    )
    _check_cells(rows, variable.name)
    ids = rows.column(id).to_numpy()
    tested = [(vectors, vectors.positions(ids)) for vectors in models.values()]
    trainer = Trainer(draws, tested, classifier, variable, id, reserved, child(seed, 1))
    runs = gather(trainer, range(repeats), n_jobs, label="repeats", progress=progress)
    predictions = np.stack(runs, axis=2)  # by model, design, repeat and image

    held_out = HeldOut(rows, variable.name, seed)
    tasks = [by_repeat for by_design in predictions for by_repeat in by_design]
    found = gather(held_out.measure, tasks, n_jobs, label="designs", progress=False)
    measured = dict(zip(product(models, draws), found, strict=True))
    baseline = "random" if "random" in draws else next(iter(draws))
    inference = f"means over {repeats} training draws; errors carry the draws and the test sample"
    result = Comparison(
        nobs=len(rows),
        _title=f"Training sets compared for {variable.name} | {group.name}",
        _facts={
            "Gap": str(rows.contrast),
            "Test set": rows.describe(),
            "Models": ", ".join(models),
            "Inference": ", ".join(filter(None, [inference, rows.clustered_by])),
        },
        diagnosed=distinct(rows.diagnostics, _about_the_test_set(found)),
        _contrast=rows.contrast,
        _class=variable.name,
        _assumption=found[0].assumption,
        _baseline=baseline,
        _levels={key: held_out.estimates(own) for key, own in measured.items()},
        _differences={
            (model, design): held_out.estimates(own - measured[model, baseline], paired=True)
            for (model, design), own in measured.items()
            if design != baseline
        },
        _ids=ids,
        _member=rows[variable.name],
        _predictions=predictions,
    )
    issue(result.diagnosed)
    return result


def _logistic_probe() -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def _models(embeddings: Any) -> dict[str, Embeddings]:
    if isinstance(embeddings, Mapping):
        named = [(str(name), item) for name, item in embeddings.items()]
    else:
        items = embeddings if isinstance(embeddings, list | tuple) else [embeddings]
        named = [(getattr(item, "source", None) or "vectors", item) for item in items]
    if not named or not all(isinstance(item, Embeddings) for _, item in named):
        raise DataError(
            "Vectors must join to two tables by id. Wrap an array as embed.Embeddings(ids, "
            "vectors)."
        )
    if len(dict(named)) < len(named):
        raise DataError(
            "Several of the embeddings have one name. Pass a mapping of name to Embeddings."
        )
    return dict(named)


def _designs(
    sets: Any, formula: str | None, untreated: Any, test: pd.DataFrame
) -> tuple[dict[str, Any], Variable, Group]:
    """Each design's table, or its function of a seed; and the class and groups that it is for."""
    if isinstance(sets, TrainingSets):
        if formula is not None or untreated is not None:
            raise GapDecompError(
                "formula and untreated are for a mapping of training sets; these have theirs."
            )
        draws = {design: partial(sets.draw, design) for design in sets}
        _, name, contrast, _, untreated = sets.source
        group = Group.of(contrast)
    elif formula is not None and isinstance(sets, Mapping) and sets:
        draws = {str(design): own for design, own in sets.items()}
        parsed = parse(formula, SHAPE, test.columns)
        name, group = parsed.left[0], Group(parsed.group)
    else:
        raise GapDecompError(
            "Give the result of training_sets, or a mapping of tables with formula='class | group'."
        )
    return draws, Variable(name, "class", "class", untreated=untreated), group


def _usable_features(source: Source, test: pd.DataFrame) -> list[str]:
    """Those that vary outside the class. One that does not would reveal the class."""
    without = coding.membership(column(test, source.name), source.untreated) == 0
    present = {name: column(test, name) for name in source.features if has_column(test, name)}
    return [name for name, own in present.items() if len(coding.merged_levels(own[without])[1]) > 1]


def _values(table: pd.DataFrame, key: str) -> set[str]:
    return set(id_keys(column(table, key).dropna()))


def _check_apart(train: pd.DataFrame, reserved: dict[str, set[str]]) -> None:
    for key, taken in reserved.items():
        if common := sorted(_values(train, key) & taken):
            raise DataError(
                f"The test set overlaps the pool: they share {len(common):,} value(s) of {key!r} "
                f"({listing(common, 3)}). Separate them first, with split(..., cluster=...)."
            )


def _check_cells(test: Rows, name: str) -> None:
    for (group, label), arm in product(enumerate(test.contrast.labels), (1, 0)):
        if ((test.group == group) & (test[name] == arm)).sum() < 2:
            raise IdentificationError(
                f"The test set has fewer than two {label} images with {name}={arm}."
            )


def _about_the_test_set(designs: list[Measured]) -> Iterator[Diagnostic]:
    """Of all the classifiers' fits: how columns were read, and the first warning with each code."""
    warned = set()
    for one in (one for design in designs for one in design.diagnostics):
        if one.severity is None and one.code == COLUMN_READ:
            yield one
        elif one.severity is not None and one.code not in warned:
            warned.add(one.code)
            yield one


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains on one draw of each design, and predicts the test set."""

    draws: dict[str, Any]
    models: list[tuple[Embeddings, Array]]  # each with the test images' places in it
    classifier: Any
    variable: Variable
    id: str
    reserved: dict[str, set[str]]  # the test set's ids and clusters, by column
    seed: np.random.SeedSequence

    def __call__(self, repeat: int) -> Array:
        """The predictions, by model, design and test image."""
        state = int(stream(self.seed, repeat).integers(2**31))
        examples = [self._examples(design, state) for design in self.draws]
        return np.array([list(self._predict(*model, examples, state)) for model in self.models])

    def _examples(self, design: str, state: int) -> tuple[pd.Series, Array]:
        """A training set's ids and labels. It is trained on whole, so no row may be dropped."""
        given, name = self.draws[design], self.variable.name
        table = as_frame(given(state) if callable(given) else given, design)
        _check_apart(table, self.reserved)
        labels = coding.membership(column(table, name), self.variable.untreated)
        if set(labels) != {0, 1}:
            raise DataError(
                f"The training set {design!r} needs images with and without {name}, and no "
                "unlabelled ones."
            )
        return column(table, self.id), labels

    def _predict(
        self, model: Embeddings, test: Array, examples: list[tuple[pd.Series, Array]], state: int
    ) -> Iterator[Array]:
        unseen = _finite(model.vectors[test])
        for ids, labels in examples:
            train = model.positions(ids)
            # A path in one table and a file's name in the other can be one image.
            if len(common := np.unique(train[np.isin(train, test)])):
                raise DataError(
                    f"The test set overlaps the pool: {listing(model.ids[common], 3)} are in both, "
                    "under two spellings. Write the ids in one way, and separate them."
                )
            fitted = fit_clone(self.classifier, _finite(model.vectors[train]), labels, None, state)
            yield fitted.predict(unseen) > 0.5


def _finite(vectors: Array) -> Array:
    if not np.isfinite(vectors).all():
        raise DataError("Some vectors are not finite. Embed those images again, or drop them.")
    return vectors


@dataclass(frozen=True, eq=False)
class Measured:
    """One design's classifiers on the test set. Subtracting pairs them by image and by draw."""

    counted: Array  # by rate and image, the share of the classifiers for which it counts
    components: Estimates  # their mean decomposition, with its influence values
    by_repeat: Array  # each classifier's value of every term
    assumption: Assumption | None
    diagnostics: Diagnostics

    def __sub__(self, other: Measured) -> Measured:
        return replace(
            self,
            counted=self.counted - other.counted,
            components=self.components - other.components,
            by_repeat=self.by_repeat - other.by_repeat,
        )


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The test set's rows, in which ``name`` is the class."""

    rows: Rows
    name: str
    seed: np.random.SeedSequence

    def measure(self, predictions: Array) -> Measured:
        """Measure each row of ``predictions``, as ``decompose`` would, and average the results."""
        member, repeats = self.rows[self.name], len(predictions)
        question = Question(_OUTCOME, self.name, correct_value=1)
        counted = influence = np.zeros(())
        by_repeat = []
        found: Diagnostics = ()
        for predicted in predictions:
            cells = confusion(member, predicted)
            own = np.array([rate.flags(cells)[0] for rate in (ACCURACY, *compared_rates())])
            rows = self.rows.with_values(_OUTCOME, own[0])
            fit = fit_rows(rows, question, self.seed, constant_allowed=True)
            terms = fit.estimates.select(fit.terms)
            assert terms.influence is not None
            by_repeat.append(np.concatenate([part.values for part in (*self._rates(own), terms)]))
            counted, influence = counted + own, influence + terms.influence.values
            found += fit.diagnostics
        means = np.mean(by_repeat, axis=0)[-len(terms.names) :]
        averaged = Influence.of(influence / repeats, fit.table.keys)
        components = Estimates.from_influence(terms.names, means, averaged, terms.df)
        return Measured(counted / repeats, components, np.array(by_repeat), fit.assumption, found)

    def estimates(self, measured: Measured, *, paired: bool = False) -> Estimates:
        """Every term, with the variance between training draws added to the test sample's."""
        parts = [*self._rates(measured.counted, paired), measured.components]
        repeats = len(measured.by_repeat)
        between = measured.by_repeat.var(axis=0, ddof=1) / repeats
        within = np.concatenate([part.errors for part in parts]) ** 2
        # Satterthwaite's degrees of freedom, inverted so that they may be infinite.
        inverse = between**2 / (repeats - 1) + within**2 / np.concatenate([p.dfs for p in parts])
        inverse /= np.maximum((within + between) ** 2, 1e-300)
        return Estimates(
            tuple(name for part in parts for name in part.names),
            np.concatenate([part.values for part in parts]),
            np.diag(within + between),
            1 / np.maximum(inverse, 1e-9),
            guards={name: guard for part in parts for name, guard in part.guards.items()},
        )

    def _rates(self, counted: Array, paired: bool = False) -> Iterator[Estimates]:
        """The accuracy, and each rate in both groups with its gap; or the changes in those."""
        rows = self.rows
        assert rows.groups is not None
        together = replace(rows, groups=replace(rows.groups, codes=np.zeros_like(rows.group)))
        overall = GroupMeans.of(together, counted[0], np.ones(len(rows), bool))
        yield _one_rate(overall, 0, ACCURACY.name, paired)
        cells = confusion(rows[self.name], rows[self.name])  # the truth alone says who counts
        for rate, own in zip(compared_rates(), counted[1:], strict=True):
            means = GroupMeans.of(rows, own, rate.flags(cells)[1])
            focal, reference, gap = terms_of(rate)
            yield _one_rate(means, FOCAL, focal, paired)
            yield _one_rate(means, REFERENCE, reference, paired)
            yield means.gaps([FOCAL], REFERENCE, rates=not paired).select({str(FOCAL): gap})


def _one_rate(means: GroupMeans, group: int, name: str, paired: bool) -> Estimates:
    guard = Guard((), -1, 1) if paired else Guard((means.proportion(group),), 0, 1)
    value, variance = means.values[[group]], np.diag(means.variances[[group]])
    return Estimates((name,), value, variance, means.dfs[group], guards={name: guard})
