"""The designs. Each takes the real data, and gives a function from a generator to a ``Run``."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from real import ATTRIBUTES, SCORES
from scipy import special
from worlds import FORMULA, Run, World, hard_setting, judge, zipf_sizes

import gapdecomp

FOUR = SCORES[:4]


def additive(real, **options):
    rows = real.attributes
    setting = 0.6 * rows["Smiling"] + 0.5 * rows["Bangs"] - 0.3 * rows["Young"]
    return hard_setting(rows, ATTRIBUTES, setting, **options)


def linear_scores(real):
    return hard_setting(real.scores, SCORES, 0.3 * real.scores["outdoors"])


def no_selection(real):
    return replace(additive(real), propensity=0.2 + 0.2 * real.attributes["g"])


def perfect_recall(real):
    rows = real.attributes
    return replace(additive(real), having=1.0, without=0.9 - 0.25 * rows["Smiling"])


def step(real, quantile, **options):
    score = real.scores["outdoors"]
    return hard_setting(real.scores, FOUR, score > score.quantile(quantile), options=options)


def interactions(real, **options):
    rows = real.attributes
    setting = rows["Smiling"] * rows["Young"] + rows["Oval_Face"] * rows["Mouth_Slightly_Open"]
    return hard_setting(rows, ATTRIBUTES, setting, options=options)


def absent_in_a_setting(real):
    rows = real.attributes
    glasses = rows["Eyeglasses"].to_numpy()
    propensity = np.where(glasses & rows["g"], 0.003, 0.3)
    return World(rows, ATTRIBUTES, propensity, 0.92, 0.85 - 0.45 * glasses)


def sparse_objects(real):
    rows = real.objects
    names = list(rows.columns.drop("g"))
    slopes = np.random.default_rng(1).normal(0.15, 0.3, len(names))
    return hard_setting(rows, names, rows[names].to_numpy() @ slopes)


def _in_clusters(world, shares, class_share, options, rng):
    data = world.clustered(rng, shares, class_share)
    return judge(world.fit(data, rng, cluster="person", **options), world.truth)


def clusters(real, shares, class_share=0.0, **options):
    world = replace(additive(real), covariates=["Smiling", "Bangs", "Young"])
    return partial(_in_clusters, world, shares, class_share, options)


def _weighted(world, sigma, rng):
    data = world.draw(rng)
    return judge(world.fit(data, rng, weights=rng.lognormal(0, sigma, len(data))), world.truth)


def lognormal_weights(real, sigma):
    return partial(_weighted, additive(real), sigma)


def _sampled_on_outcome(world, rng):
    data = world.draw(rng, 20_000)
    chance = np.where(data["d"], 0.3, 0.08) * np.where(data["correct"], 1, 3)
    data = data.assign(w=1 / chance)[rng.random(len(data)) < chance]
    return judge(world.fit(data, rng, weights="w"), world.truth)


def sampled_on_outcome(real):
    return partial(_sampled_on_outcome, additive(real))


def _rare_kinds(rng):
    """Twelve kinds, whose shares fall as the square of their rank, in opposite orders by group."""
    shares = zipf_sizes(12) ** 2 / (zipf_sizes(12) ** 2).sum()
    shares = np.array([shares, shares[::-1]])
    recall = np.linspace(0.9, 0.5, 12) - np.array([[0], [0.05]])
    within = shares.mean(axis=0) @ (recall[1] - recall[0])
    total = shares[1] @ recall[1] - shares[0] @ recall[0]
    g = rng.integers(2, size=4000)
    kind = np.where(g, rng.choice(12, 4000, p=shares[1]), rng.choice(12, 4000, p=shares[0]))
    d = rng.random(4000) < 0.3
    correct = rng.random(4000) < np.where(d, recall[g, kind], 0.9)
    data = pd.DataFrame({"g": g, "d": d, "correct": correct, "kind": kind})
    result = gapdecomp.decompose(FORMULA, data, settings="kind")
    truth = {"composition": total - within, "within": within, "total": total}
    return judge(result, truth, result.by_setting().head(3))


def rare_kinds(_real):
    return _rare_kinds


def _screened(rows, classes, rng):
    """No class has a recall gap, so the family is covered if none is reported."""
    data = rows.iloc[rng.integers(len(rows), size=4000)].reset_index(drop=True)
    data = data.assign(**{f"correct_{name}": rng.random(4000) < 0.85 for name in classes})
    result = gapdecomp.screen(data, classes=classes, group="g", outcomes="correct_{}")
    gaps = result.tidy().query("term == 'recall_gap'")
    return Run(
        {"no recall gap reported": not (gaps["p_adjusted"] < 0.05).any()}, len(result.warnings)
    )


def screened(real):
    classes = list(real.celeba.loc[:, "5_o_Clock_Shadow":"Young"].columns.drop("Male"))
    return partial(_screened, real.celeba[["g", *classes]], classes)


def _person_scores(rng, count):
    person = rng.choice(count, 4000, p=zipf_sizes(count))
    noise = np.sqrt(0.3) * rng.normal(size=(2, count))[:, person]
    return person, noise + np.sqrt(0.7) * rng.normal(size=(2, 4000))


def _audited(count, rng):
    """The true difference lies on the margin, so a verdict of equivalence is false."""
    person, (noise, x) = _person_scores(rng, count)
    g = person % 2
    data = pd.DataFrame({"s": 0.5 * g + noise + 0.2 * x, "g": g, "x": x, "person": person})
    result = gapdecomp.audit("s | g", data, covariates="x", cluster="person", margin=0.5)
    run = judge(result, {"difference": 0.5, "adjusted_difference": 0.5})
    tost = result.tests.loc["tost", "p_value"]
    return Run(run.covered | {"equivalence not declared": tost >= 0.05}, run.warnings)


def audited(_real, count):
    return partial(_audited, count)


MEDIATED = {"indirect": 0.25, "direct": 0.2, "total": 0.45}


def _mediated_in_clusters(options, rng):
    person, (first, second) = _person_scores(rng, 60)
    x = person % 2
    m = 0.5 * x + first
    data = pd.DataFrame({"x": x, "m": m, "y": 0.2 * x + 0.5 * m + second, "person": person})
    result = gapdecomp.mediate("y ~ x", data, mediator="m", cluster="person", rng=rng, **options)
    return judge(result, MEDIATED)


def mediated_in_clusters(_real, **options):
    return partial(_mediated_in_clusters, options)


def _mediated(bangs, spread, interaction, rng):
    """With an interaction, the truths are the pure natural direct and total indirect effects."""
    x = rng.choice(bangs, 1000)
    m = 0.5 * x + rng.normal(size=1000) * (1 + spread * x)
    y = 0.2 * x + (0.5 + interaction * x) * m + rng.normal(size=1000) * (1 + spread * x)
    data = pd.DataFrame({"x": x, "m": m, "y": y})
    result = gapdecomp.mediate("y ~ x", data, mediator="m", bootstrap=0)
    indirect = 0.5 * (0.5 + interaction)
    return judge(result, {"indirect": indirect, "direct": 0.2, "total": 0.2 + indirect})


def mediated(real, spread=0.0, interaction=0.0):
    return partial(_mediated, real.attributes["Bangs"].to_numpy(), spread, interaction)


def _moved(smiles, rng, selecting):
    """The class is random, unless the groups are ``selecting``, and it moves the scores."""
    at = rng.integers(len(smiles.group), size=4000)
    g = smiles.group[at]
    scores = smiles.without.iloc[at].reset_index(drop=True)
    context = smiles.without.to_numpy()[:, [0, 2, 6]].sum(axis=1)
    context = ((context - context.mean()) / context.std())[at]
    d = rng.random(4000) < special.expit(-0.5 - g + selecting * (2 * g - 1) * context)
    correct = rng.random(4000) < np.where(d, special.expit(1 - context), 0.92)
    scores.iloc[d] = smiles.shifted[at[d]]
    return pd.DataFrame({"g": g, "d": d, "correct": correct}), scores


def _scores(smiles, named, selecting, rng):
    """Named columns are taken for annotations, which these are not."""
    data, scores = _moved(smiles, rng, selecting)
    if not named:
        result = gapdecomp.decompose(FORMULA, data, covariates=scores.to_numpy())
        return judge(result, {"selection": 0})
    data[list(scores)] = scores.to_numpy()
    result = gapdecomp.decompose(FORMULA, data, covariates=list(scores), rng=rng)
    return judge(result, {"selection": 0})


def scores(real, named=False, selecting=0.0):
    return partial(_scores, real.smiles, named, selecting)


def u_shape(real):
    return hard_setting(real.scores, FOUR, np.minimum(real.scores["outdoors"] ** 2, 3) / 2)


def three_way(real):
    rows = real.attributes
    setting = rows["Smiling"] * (1 - rows["Oval_Face"]) * rows["Young"]
    return hard_setting(rows, ATTRIBUTES, setting)


def step_within_a_level(real):
    rows = real.scores
    return hard_setting(rows, [*FOUR, "Young"], (rows["outdoors"] > 0.3) & (rows["Young"] == 1))


def oblique(real):
    index = real.scores[SCORES[:6]].sum(axis=1)
    return hard_setting(real.scores, SCORES[:6], index > index.quantile(0.7))


def heavy_tail(real):
    """The covariate is a size, and what matters is its logarithm."""
    rows = real.scores.assign(size=np.exp(1.5 * real.scores["outdoors"]))
    return hard_setting(rows, ["size", *FOUR[1:]], 0.4 * rows["outdoors"])


def many_levels(real):
    rng = np.random.default_rng(2)
    place = rng.choice(40, len(real.attributes), p=zipf_sizes(40))
    rows = real.attributes.assign(place=pd.Categorical(place))
    return hard_setting(rows, ["place", "Young"], rng.random(40)[place])


def rare_class(real):
    world = additive(real)
    return replace(world, propensity=world.propensity / 8, having=1 - (1 - world.having) / 2)


def large_step(real):
    return replace(step(real, 0.71), n=50_000)


def thin_class(real):
    """About ten of the reference group's 1,000 images have the class."""
    world = linear_scores(real)
    fewer = np.where(real.scores["g"], 1, 0.035)
    return replace(world, covariates=FOUR, propensity=world.propensity * fewer, n=2000)


def absent_in_a_tail(real):
    """Women never have the class in the top eighth of a score, where it would be hard to see."""
    rows = real.scores
    tail = (rows["night"] > rows["night"].quantile(0.875)).to_numpy()
    propensity = np.where(tail & (rows["g"] == 0), 0, 0.35)
    return World(rows, [*FOUR, "night"], propensity, 0.9, 0.9 - 0.6 * tail)


def step_in_a_difference(real):
    index = real.scores[SCORES[4:8]] @ [2, -1, 1, -2]
    return hard_setting(real.scores, SCORES[2:10], index < index.quantile(0.25))


def nearly_perfect(real):
    """Each cell has a handful of errors."""
    world = additive(real, n=1500)
    return replace(world, without=1 - (1 - world.without) / 8, having=1 - (1 - world.having) / 10)


def _repeated(world, rng):
    data = world.draw(rng, 1500).assign(id=range(1500))
    data = data.loc[data.index.repeat(rng.integers(1, 6, 1500))].reset_index(drop=True)
    return judge(world.fit(data, rng), world.truth)


def repeated_ids(real):
    return partial(_repeated, additive(real))


def _weighted_clusters(world, rng):
    data = world.clustered(rng, np.full(30, 1 / 30), 0.3)
    weights = rng.lognormal(0, 0.7, 30)[data["person"]] * rng.lognormal(0, 0.7, len(data))
    return judge(world.fit(data, rng, cluster="person", weights=weights), world.truth)


def weighted_clusters(real):
    return partial(_weighted_clusters, linear_scores(real))


def _mediated_skewed(rng):
    """The effect of x depends on a skewed mediator, and the errors are uneven and long-tailed."""
    x = rng.integers(2, size=300)
    m = 0.5 * x + (rng.exponential(size=300) - 1) * (1 + x)
    y = 0.2 * x + (0.5 - 0.4 * x) * m + rng.standard_t(5, 300) * (1 + np.abs(m) / 2)
    result = gapdecomp.mediate("y ~ x", pd.DataFrame({"x": x, "m": m, "y": y}), mediator="m")
    return judge(result, {"indirect": 0.05, "direct": 0.2, "total": 0.25})


def mediated_skewed(_real):
    return _mediated_skewed


def step_beside_a_slope(real):
    """The class and the outcome also lean on other scores, which hides the step's direction."""
    rows = real.scores
    index = rows[SCORES[:3]] @ [1, -1, 1]
    world = hard_setting(rows, SCORES[:8], index > index.quantile(0.7))
    log_odds = special.logit(world.propensity) + 0.6 * rows[SCORES[5]]
    having = np.clip(world.having - 0.06 * rows[SCORES[7]], 0.02, 0.98)
    return replace(world, propensity=special.expit(log_odds), having=having)


def any_of_three(real):
    rows = real.attributes
    return hard_setting(rows, ATTRIBUTES, rows[["Bangs", "Eyeglasses", "Oval_Face"]].max(axis=1))


def corner(real):
    rows = real.scores
    return hard_setting(rows, SCORES[:6], (rows[SCORES[0]] > 0) & (rows[SCORES[4]] < 0.5))


def two_of_five(real):
    rows = real.attributes
    return hard_setting(rows, ATTRIBUTES, rows[ATTRIBUTES[:5]].sum(axis=1) >= 2)


def _scenes(world, rng):
    """Four frames of a scene have its 80 objects, and mostly its class and its luck."""
    scene = np.repeat(np.arange(1000), 4)
    own = rng.random((2, 4000)) < 0.3
    noise = np.where(own, rng.random((2, 4000)), rng.random((2, 1000))[:, scene])
    data = world.realise(rng.integers(len(world.rows), size=1000)[scene], *noise)
    return judge(world.fit(data, rng, cluster=scene), world.truth)


def scenes(real):
    return partial(_scenes, sparse_objects(real))


EASY = {
    "Additive, 12 attributes": additive,
    "Linear, 12 scores": linear_scores,
    "No selection": no_selection,
    "Additive, 1,500 rows": partial(additive, n=1500),
    "200 equal clusters": partial(clusters, shares=np.full(200, 1 / 200)),
    "Lognormal weights, sigma 0.5": partial(lognormal_weights, sigma=0.5),
    "`mediate(bootstrap=0)`, equal variances": mediated,
}
KNOWN = {
    "Shifted scores as settings": scores,
    "Shifted scores as named covariates": partial(scores, named=True),
    "Perfect recall": perfect_recall,
    "A step at the upper quartile": partial(step, quantile=0.75),
    "A step at the 68th percentile": partial(step, quantile=0.68),
    "Two interactions": interactions,
    "The class nearly absent in a setting": absent_in_a_setting,
    "60 Zipf clusters": partial(clusters, shares=zipf_sizes(60)),
    "200 Zipf clusters": partial(clusters, shares=zipf_sizes(200)),
    "60 Zipf clusters, bootstrap": partial(clusters, shares=zipf_sizes(60), bootstrap=200),
    "12 clusters": partial(clusters, shares=np.full(12, 1 / 12)),
    "About 10 class images": thin_class,
    "`audit`, 60 Zipf clusters": partial(audited, count=60),
    "`audit`, 200 Zipf clusters": partial(audited, count=200),
    "`mediate`, 60 Zipf clusters": partial(mediated_in_clusters, bootstrap=500),
    "The same, `bootstrap=0`": partial(mediated_in_clusters, bootstrap=0),
    "Lognormal weights, sigma 2": partial(lognormal_weights, sigma=2),
    "Sampled on class and outcome": sampled_on_outcome,
    "80 sparse COCO objects": sparse_objects,
    "`by_setting`, rare kinds": rare_kinds,
    "`screen`, 39 classes": screened,
    "`mediate(bootstrap=0)`, unequal variances": partial(mediated, spread=2.0),
    "`mediate`, an interaction": partial(mediated, interaction=0.6),
}
FURTHER = {
    "A U shape": u_shape,
    "A three-way interaction": three_way,
    "A step within one level": step_within_a_level,
    "A step in the sum of six scores": oblique,
    "A heavy-tailed covariate": heavy_tail,
    "A factor of 40 Zipf levels": many_levels,
    "A rare class, seldom missed": rare_class,
    "A class that people keep": partial(clusters, shares=np.full(120, 1 / 120), class_share=0.9),
    "A step in a difference of scores": step_in_a_difference,
    "A step in a sum, beside other slopes": step_beside_a_slope,
    "Any of three attributes": any_of_three,
    "A step, 50,000 rows": large_step,
}
HELD_OUT = {
    "The class absent from a score's tail": absent_in_a_tail,
    "A nearly perfect classifier": nearly_perfect,
    "Ids that repeat up to five times": repeated_ids,
    "30 clusters, with weights": weighted_clusters,
    "`mediate`, skewed, with an interaction": mediated_skewed,
    "80 objects, in scenes of four frames": scenes,
    "A corner of two scores": corner,
    "At least two of five attributes": two_of_five,
}
# Where the data do not identify the terms, or a cell is tiny, an interval may cover always.
MAY_BE_WIDE = {
    "The class nearly absent in a setting",
    "The class absent from a score's tail",
    "About 10 class images",
    "12 clusters",
}
POWER = {"Real selection, as settings": partial(scores, selecting=0.5)}
