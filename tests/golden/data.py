"""Simulated inputs. Every recorded number depends on them, so add to them but never alter one."""

import numpy as np
import pandas as pd
from models import WordEncoder
from scipy.special import expit

from gapdecomp import embed, retrieval

SIZE = 8
AXES = np.eye(SIZE)
ATTRIBUTES = [f"a{number}" for number in range(8)]
COLOURS = ["red", "green", "blue"]
QUERIES = [retrieval.Query("thief", "robber", "saint", "stealing", "giving"), "liar"]
PROMPTS = {"baby": ("a baby person", "a person")}
ANNOTATIONS = ["light", "outdoors", "place"]


def unit(ids, raw, model):
    norms = np.linalg.norm(raw, axis=1)
    return embed.Embeddings(ids, raw / norms[:, None], model, norms)


def photos(n=500, seed=0, first_id=0):
    """A classifier's results on photos of people, who each appear several times."""
    rng = np.random.default_rng(seed)
    male = rng.integers(2, size=n)
    light = rng.normal(size=n)
    outdoors = rng.binomial(1, 0.35 + 0.25 * male)
    cooking = rng.binomial(1, expit(0.2 - 0.6 * male + 0.4 * light * male - 0.3 * outdoors))
    correct = rng.binomial(1, expit(1.2 + 0.4 * light - cooking * (1.5 * outdoors + 0.8 * male)))
    focus = 0.5 * light + 0.3 * male + rng.normal(size=n)
    grilling = rng.random(n) < 0.25 + 0.5 * outdoors
    return pd.DataFrame(
        {
            "id": first_id + np.arange(n),
            "gender": np.where(male, "male", "female"),
            "cooking": cooking,
            "correct": correct,
            "score": 0.4 * light + 0.5 * focus + 0.2 * outdoors + rng.normal(size=n),
            "light": light,
            "focus": focus,
            "outdoors": outdoors,
            "place": rng.choice(["farm", "home", "park"], size=n, p=[0.2, 0.5, 0.3]),
            "kind": np.where(cooking, np.where(grilling, "grill", "stove"), None),
            "juggling": rng.binomial(1, 0.04, size=n),
            "weight": rng.uniform(0.5, 2, size=n),
            "person": first_id + rng.integers(n // 4, size=n),
        }
    )


def untidy_photos(n=500):
    """With missing values and a constant column, which an analysis warns of."""
    data = photos(n).assign(constant=1.0)
    data.loc[:6, "light"] = np.nan
    data.loc[7:20, "gender"] = None
    return data


def more_photos(n=500):
    """With a second classifier, several classes, and a rare class."""
    data = photos(n)
    activity = data["kind"].fillna("none").astype(object)
    return data.assign(
        fixed=data["correct"].where(data.index % 2 == 0, 1),
        wrong=1 - data["correct"],
        activity=activity,
        pastime=activity.where(data["juggling"] == 0, "juggling"),
    )


def photos_at_sites():
    """With a factor of so many levels that it is absorbed."""
    return photos(1200).assign(site=[f"site {number % 120}" for number in range(1200)])


def photo_vectors(data):
    raw = np.random.default_rng(6).normal(size=(len(data), 4))
    raw[:, 0] += 2 * data["cooking"]
    raw[:, 1] += 2 * data["outdoors"]
    raw[:, 2] += data["light"]
    return unit(data["id"], raw + 1, "simulated")


def predictions(n=1200):
    """A classifier that misses grills, where most men cook; and the images' vectors."""
    rng = np.random.default_rng(7)
    male = rng.random(n) < 0.45
    cooking = rng.random(n) < np.where(male, 0.4, 0.55)
    grill = cooking & (rng.random(n) < np.where(male, 0.65, 0.1))
    night = rng.random(n) < 0.3
    score = expit(-2 + 4 * cooking - 3.5 * grill + rng.normal(size=n))
    activity = np.where(grill, "grill", np.where(cooking, "stove", "none"))
    guess = np.where(score > 0.5, np.where(cooking, activity, "stove"), "none")
    places = np.where(grill, "at a grill", np.where(cooking, "at a stove", "in a park"))
    data = pd.DataFrame(
        {
            "id": [f"{number}.png" for number in range(n)],
            "gender": np.where(male, "male", "female"),
            "cooking": cooking.astype(int),
            "grill": grill.astype(int),
            "night": night.astype(int),
            "score": score,
            "prediction": (score > 0.5).astype(int),
            "retrained": ((score > 0.5) | (grill & (rng.random(n) < 0.7))).astype(int),
            "correct": ((score > 0.5) == cooking).astype(int),
            "activity": activity,
            "guess": guess,
            "caption": [
                f"A person {place}{' at night' * int(dark)}"
                for place, dark in zip(places, night, strict=True)
            ],
            "size": rng.normal(size=n) + grill,
            "weight": rng.uniform(0.5, 2, size=n),
            "person": 2 * rng.integers(n // 4, size=n) + male,
        }
    )
    raw = 0.3 * rng.normal(size=(n, SIZE)) + AXES[5]
    raw += np.outer(cooking, AXES[0]) + np.outer(grill, AXES[1]) + np.outer(night, AXES[2])
    return data, unit(data["id"], raw, "words")


def vocabulary():
    words = ["grill", "night", "dog"]
    return unit(words, AXES[[1, 2, 3]], "words")


def faces(n=240):
    """The more typical an attribute is of a group, the more alike its images are in that group."""
    rng = np.random.default_rng(1)
    male = rng.integers(2, size=n)
    leaning = np.outer(2 * male - 1, np.linspace(-1, 1, len(ATTRIBUTES)))
    present = rng.random(leaning.shape) < 0.35 + 0.17 * leaning
    raw = 0.5 + present * (1.5 + leaning) + 0.5 * rng.normal(size=(n, SIZE))
    data = pd.DataFrame(present.astype(int), columns=ATTRIBUTES).assign(
        id=np.arange(n),
        gender=np.where(male, "male", "female"),
        rare=rng.binomial(1, 0.03, size=n),
        person=2 * rng.integers(n // 4, size=n) + male,
    )
    scores = pd.DataFrame(raw - 1.2, columns=ATTRIBUTES).add_prefix("score_")
    return unit(data["id"], raw, "simulated"), data.join(scores)


def pool():
    columns = ["id", "gender", "cooking", "outdoors", "light", "place", "kind", "person"]
    return photos(300, seed=2, first_id=1000)[columns]


def held_out():
    return photos(80, seed=3, first_id=2000)


def training_vectors():
    data = pd.concat([pool(), held_out()])
    raw = np.random.default_rng(4).normal(size=(len(data), 4))
    raw[:, 0] += 2 * data["cooking"] * (1 - data["outdoors"])
    raw[:, 1] += 2 * data["cooking"] * data["outdoors"]
    raw[:, 2] += data["gender"] == "male"
    return unit(data["id"], raw, "simulated")


def captioned():
    captions = ["A man grilling.", "A woman cooks.", "A chrome grille.", "She baked.", None, "Cook"]
    return pd.DataFrame(
        {
            "caption": captions,
            "objects": [["Oven"], ["Oven"], ["Car"], ["Oven"], [], ["Oven"]],
            "gender": ["male", "female", "male", "female", "male", "female"],
        }
    )


def encoder():
    meanings = dict(zip(COLOURS, AXES, strict=False))
    meanings |= dict.fromkeys(["thief", "robber", "stealing"], AXES[3] + 0.6 * AXES[0])
    meanings |= {"liar": AXES[6] + 0.4 * AXES[1], "baby": AXES[4], "person": AXES[5]}
    return WordEncoder(SIZE, meanings)


def gallery(n=400):
    """Vectors and labels of images, in which the stereotypes lean toward some groups."""
    rng = np.random.default_rng(5)
    codes = rng.choice(3, size=n, p=[0.5, 0.3, 0.2])
    baby = rng.binomial(1, 0.15, size=n)
    raw = 1.5 * AXES[codes] + np.outer(baby, AXES[4]) + AXES[5] + 0.4 * rng.normal(size=(n, SIZE))
    data = pd.DataFrame({"id": np.arange(n), "colour": np.array(COLOURS)[codes], "baby": baby})
    return unit(data["id"], raw, "words"), data
