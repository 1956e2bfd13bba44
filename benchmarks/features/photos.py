"""CLIP's vectors of real photos, and CLIP's own zero-shot classifiers for them."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gapdecomp import datasets, embed

MODEL = "hf-hub:timm/vit_base_patch32_clip_224.openai"
PROMPTS = {
    "smiling": ("a photo of a smiling person", "a photo of a person with a neutral face"),
    "cooking": ("a photo of a person cooking", "a photo of a person"),
    "man": ("a photo of a man", "a photo of a woman"),
    "outdoors": ("a photo taken outdoors", "a photo taken indoors"),
}


class Photos:
    """In both tables ``g`` is 1 for men. Stanford 40 has no groups, so CLIP guesses them."""

    def __init__(self, folder):
        self.folder = Path(folder)

    @cached_property
    def directions(self):
        """For each pair of prompts, the first one's vector less the second's."""
        encoder = embed.Encoder(MODEL)
        texts = {name: encoder.texts(pair).vectors.astype(float) for name, pair in PROMPTS.items()}
        return {name: first - second for name, (first, second) in texts.items()}

    @cached_property
    def celeba(self):
        vectors = embed.load(self.folder / "celeba" / "clip.npz")
        table = datasets.read_celeba(self.folder / "celeba").set_index("id").loc[vectors.ids]
        return table.assign(g=table["Male"]).reset_index(drop=True), vectors.vectors.astype(float)

    @cached_property
    def stanford(self):
        vectors = embed.load(self.folder / "stanford40" / "clip.npz")
        x = vectors.vectors.astype(float)
        action = pd.Series(vectors.ids).str.rsplit("_", n=1).str[0]
        return pd.DataFrame({"action": action, "g": 1 * (x @ self.directions["man"] > 0)}), x

    @cached_property
    def pairs(self):
        """CelebA's faces without a smile, and for each a smiling photo of the same person."""
        table, x = self.celeba
        rows = table.reset_index(names="row")
        smiling = rows[rows["Smiling"] == 1].groupby("identity")["row"].agg(list)
        plain = rows[(rows["Smiling"] == 0) & rows["identity"].isin(smiling.index)]
        turn = plain.groupby("identity").cumcount()
        own = zip(smiling[plain["identity"]], turn, strict=True)
        partners = [photos[k % len(photos)] for photos, k in own]
        return plain.reset_index(drop=True), x[plain["row"]], x[partners]


def standard(values, groups):
    """In standard deviations from each group's own mean."""
    centred = values - pd.Series(values).groupby(np.asarray(groups)).transform("mean").to_numpy()
    return centred / centred.std()
