"""Populations of real vectors in which every component is known.

A design takes ``Photos`` and returns the truth, and a function that draws the arguments of one call
of ``decompose``.
"""

from functools import partial

import numpy as np
import pandas as pd
from photos import standard
from scipy import special

FORMULA = "correct ~ d | g"
KITCHEN = ["cooking", "cutting_vegetables", "washing_dishes"]


def components(total, share, without, having):
    """From the gap, and each group's prevalence and two mean potential outcomes."""
    share, without, having = map(np.asarray, (share, without, having))
    effect = having - without
    terms = {
        "baseline": without[1] - without[0],
        "prevalence": effect[0] * (share[1] - share[0]),
        "effect": share[1] * (effect[1] - effect[0]),
    }
    return {"total": total, **terms, "selection": total - sum(terms.values())}


def by_group(values, g):
    return np.array([values[g == group].mean() for group in (0, 1)])


def class_terms(table, without, having, chance, annotations):
    """For each row, what the class adds to the features: the regression, in the population."""
    a = np.column_stack([np.ones(len(table)), *(table[name] for name in annotations)])
    design = np.block([[a, table[["g"]], 0 * a], [a, table[["g"]], a]])
    root = np.sqrt(np.r_[1 - chance, chance])[:, None]
    slopes = np.linalg.lstsq(design * root, np.vstack([without, having]) * root, rcond=None)[0]
    return a @ slopes[-a.shape[1] :]


def marked(table, x, mark, direction, chance, *, n=3000, annotations=(), sampled=None, fixed=None):
    """The class adds ``mark`` to an image, and a linear classifier looks for it.

    The truth is the estimand's: an image without the class, had it the class, would gain what the
    class adds on average, and the classifier says what would then happen to it. If the outcome
    is ``fixed`` without the class, only misses count, and false alarms are "known" or "unknown".
    """
    g = table["g"].to_numpy()
    having = x + mark
    scores = x @ direction, having @ direction
    cut = (scores[0].mean() + scores[1].mean()) / 2
    shift = class_terms(table, x, having, chance, annotations) @ direction
    right = (scores[0] <= cut) | bool(fixed), scores[1] > cut
    observed = by_group((1 - chance) * right[0] + chance * right[1], g)
    truth = components(
        observed[1] - observed[0],
        by_group(chance, g),
        by_group((1 - chance) * right[0] + chance * ((scores[1] - shift <= cut) | bool(fixed)), g),
        by_group(chance * right[1] + (1 - chance) * (scores[0] + shift > cut), g),
    )

    def draw(rng):
        at, options = (rng.integers(len(g), size=n), {}) if sampled is None else sampled(rng)
        d = rng.random(len(at)) < chance[at]
        without = right[0] if fixed == "unknown" else scores[0] <= cut
        data = table.iloc[at].assign(d=d, correct=np.where(d, right[1][at], without[at]))
        options |= {"untreated_outcome": 1} if fixed else {}
        features = np.where(d[:, None], having[at], x[at])
        return data.reset_index(drop=True), {"covariates": [*annotations, features], **options}

    return truth, draw


def faces(photos):
    """Faces without a smile, and the mean change in one person's vector when they smile."""
    table, plain, smiling = photos.pairs
    return table[["g", "identity", "Young"]], plain, (smiling - plain).mean(axis=0), "smiling"


def actions(photos):
    """Photos of other actions, and a third of what sets cooking apart from them."""
    table, x = photos.stanford
    others = ~table["action"].isin(KITCHEN)
    mark = (x[table["action"] == "cooking"].mean(axis=0) - x[others].mean(axis=0)) / 3
    return table[others], x[others], mark, "cooking"


def selecting(photos, source, strength, shares=(0.4, 0.2), **options):
    """Women have the class where it is easily seen, and men where it is not."""
    table, x, mark, name = source(photos)
    g = table["g"].to_numpy()
    direction = photos.directions[name]
    ease = standard(x @ direction, g)
    chance = special.expit(special.logit(shares)[g] + strength * (1 - 2 * g) * ease)
    return marked(table, x, mark, direction, chance, **options)


def kinds(photos, as_vectors):
    """Three kitchen actions are one class, and the groups have them in different mixes.

    False alarms are random, as the closed form needs when the features vary outside the class too.
    """
    table, x = photos.stanford
    kind = table["action"].map({name: k for k, name in enumerate(KITCHEN)}).fillna(3).to_numpy(int)
    score = x @ photos.directions["cooking"]
    right = score > np.quantile(score[kind < 3], 0.35)
    rows = [np.flatnonzero(kind == k) for k in range(4)]
    recall = np.array([right[own].mean() for own in rows[:3]])
    share = np.array([0.3, 0.15])
    mixes = np.array([[0.6, 0.25, 0.15], [0.25, 0.3, 0.45]])
    pooled = np.average(mixes, axis=0, weights=share * (1 - share))
    without = 0.9
    observed = share * (mixes @ recall) + (1 - share) * without
    having = share * (mixes @ recall) + (1 - share) * (pooled @ recall)
    truth = components(observed[1] - observed[0], share, [without] * 2, having)

    def draw(rng):
        g = rng.integers(2, size=2000)
        d = rng.random(2000) < share[g]
        own = np.where(d, (rng.random((2000, 1)) > mixes.cumsum(axis=1)[g]).sum(axis=1), 3)
        at = np.choose(own, [rng.choice(of_kind, 2000) for of_kind in rows])
        correct = np.where(d, right[at], rng.random(2000) < without)
        data = pd.DataFrame({"g": g, "d": d, "correct": correct})
        data["kind"] = np.array([*KITCHEN, None])[own]
        return data, {"covariates": x[at]} if as_vectors else {"settings": "kind"}

    return truth, draw


def pairs(photos, real_groups):
    """A random class, which swaps in a real smiling photo of the same person.

    With groups drawn at random there is no selection. Men's and women's smiles differ, though, and
    the estimand counts that as selection: it is what the classifier would gain or lose if each
    group's photos were moved so that its smiles differed from its other faces as everybody's do.
    """
    table, plain, smiling = photos.pairs
    scores = plain @ photos.directions["smiling"], smiling @ photos.directions["smiling"]
    cut = (scores[0].mean() + scores[1].mean()) / 2
    right = scores[0] <= cut, scores[1] > cut
    share = np.array([0.4, 0.2])
    men = table["g"].to_numpy()
    everyone = np.ones(len(men), bool)
    members = [men == 0, men == 1] if real_groups else [everyone, everyone]
    change = np.array([(smiling - plain)[own].mean(axis=0) for own in members])
    sizes = np.array([own.sum() for own in members])
    departure = change - np.average(change, axis=0, weights=sizes * share * (1 - share))
    observed, without, having = np.empty((3, 2))
    for g, (own, p) in enumerate(zip(members, share, strict=True)):
        moved = departure[g] @ photos.directions["smiling"]
        means = right[0][own].mean(), right[1][own].mean()
        observed[g] = (1 - p) * means[0] + p * means[1]
        without[g] = (1 - p) * means[0] + p * (scores[0][own] + moved <= cut).mean()
        having[g] = p * means[1] + (1 - p) * (scores[1][own] - moved > cut).mean()

    def draw(rng):
        at = rng.integers(len(men), size=3000)
        g = men[at] if real_groups else rng.integers(2, size=3000)
        d = rng.random(3000) < share[g]
        data = pd.DataFrame({"g": g, "d": d, "correct": np.where(d, right[1][at], right[0][at])})
        return data, {"covariates": np.where(d[:, None], smiling[at], plain[at])}

    return components(observed[1] - observed[0], share, without, having), draw


def rare(photos, action):
    """A real action among all 9,532 photos, with groups drawn at random: every term is zero."""
    table, x = photos.stanford
    d = (table["action"] == action).to_numpy()
    score = x @ photos.directions["cooking"]
    correct = (score > np.quantile(score[d], 0.3)) == d

    def draw(rng):
        data = pd.DataFrame({"g": rng.integers(2, size=len(d)), "d": d, "correct": correct})
        return data, {"covariates": x}

    return dict.fromkeys(["total", "baseline", "prevalence", "effect", "selection"], 0.0), draw


def survey(photos):
    """Age confounds and changes the mark; people repeat, and are drawn with unequal chances."""
    table, x, mark, name = faces(photos)
    g, young = table["g"].to_numpy(), table["Young"].to_numpy()
    direction = photos.directions[name]
    ease = standard(x @ direction, g)
    chance = special.expit(-0.4 - 0.8 * g + (0.8 * g - 0.3) * young + 0.3 * (1 - 2 * g) * ease)
    people = list(table.groupby("identity").indices.values())
    favour = np.array([1.0 + len(own) % 3 for own in people])

    def sampled(rng):
        drawn = rng.choice(len(people), 1200, p=favour / favour.sum())
        person = np.repeat(np.arange(1200), [len(people[k]) for k in drawn])
        at = np.concatenate([people[k] for k in drawn])
        return at, {"cluster": person, "weights": 1 / favour[drawn][person]}

    marks = np.outer(0.7 + 0.5 * young, mark)
    return marked(table, x, marks, direction, chance, annotations=["Young"], sampled=sampled)


RARE = {"shares": (0.025, 0.015), "n": 10_000}
DESIGNS = {
    "Random class, CelebA": partial(selecting, source=faces, strength=0),
    "Random class, Stanford 40": partial(selecting, source=actions, strength=0),
    "Opposite selection, CelebA": partial(selecting, source=faces, strength=0.5),
    "Opposite selection, Stanford 40": partial(selecting, source=actions, strength=0.5),
    "Kinds, as a column": partial(kinds, as_vectors=False),
    "Kinds, seen only in the vectors": partial(kinds, as_vectors=True),
    "Photo pairs, random groups": partial(pairs, real_groups=False),
    "Photo pairs, men and women": partial(pairs, real_groups=True),
    "Rare class, real (189 of 9,532)": partial(rare, action="cutting_vegetables"),
    "Rare class, random (200 of 10,000)": partial(selecting, source=actions, strength=0, **RARE),
    "Rare class with selection": partial(selecting, source=actions, strength=0.3, **RARE),
    "Rare class with selection, misses only": partial(
        selecting, source=actions, strength=0.3, fixed="unknown", **RARE
    ),
    "The same, with false alarms in the table": partial(
        selecting, source=actions, strength=0.3, fixed="known", **RARE
    ),
    "Few photos (500), with selection": partial(selecting, source=actions, strength=0.5, n=500),
    "Annotation, weights and clusters": survey,
}
