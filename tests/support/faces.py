"""Vectors with a known geometry, and an encoder that knows their words."""

import numpy as np
import pandas as pd
from models import WordEncoder

from gapdecomp.embed import Embeddings

DIMENSION = 12
AXES = np.eye(DIMENSION)
PROMPTS = {"hat": ("a hatted person", "a bare person")}
GROUPS = ["female", "male", "other"]


def encoder():
    """Its word for a hat leans toward the male direction, as a stereotyped prompt does."""
    meanings = {
        "person": 2 * AXES[2],
        "hatted": AXES[0] + 0.4 * AXES[1],
        "bare": -AXES[0] - 0.4 * AXES[1],
        "male": AXES[1],
        "female": -AXES[1],
        "other": AXES[3],
    }
    return WordEncoder(DIMENSION, meanings)


def faces(count=1200, seed=0, *, groups=2, shift=1.5, spread=1.0):
    """Three photos of each person. A hat is on axis 0, and the groups differ on axes 1 and 3."""
    rng = np.random.default_rng(seed)
    person = np.arange(count) // 3
    group = person % groups
    hat = rng.random(count) < np.where(group == 1, 0.4, 0.2)
    noise = rng.normal(size=(count, DIMENSION)) + 0.4 * rng.normal(size=(count, DIMENSION))[person]
    x = noise * np.where(group == 1, spread, 1)[:, None] + 12 * AXES[2]
    x += (
        np.outer(2.6 * hat - 1.3, AXES[0])
        + shift * np.array([-AXES[1], AXES[1], 2 * AXES[3]])[group]
    )
    df = pd.DataFrame(
        {
            "id": [f"{seed}_{i}.jpg" for i in range(count)],
            "person": person,
            "gender": np.take(GROUPS, group),
            "hat": hat.astype(int),
            "smile": (rng.random(count) < 0.5).astype(int),
        }
    )
    return Embeddings(df["id"], x / np.linalg.norm(x, axis=1, keepdims=True), "words"), df
