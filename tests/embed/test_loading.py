"""Saved vectors open without torch."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import STORE_V1

from gapdecomp import GapDecompError, embed


def test_a_version_1_store_opens_whole_and_without_torch():
    stored = embed.load(STORE_V1)
    assert list(stored.ids) == ["a.jpg", "b/c.png", "é.webp"]
    np.testing.assert_allclose(stored.vectors, [[0.6, 0.8], [0, 1], [1, 0]])
    np.testing.assert_array_equal(stored.norms, [5, 2, 3])
    assert (stored.model, stored.info["logit_scale"]) == ("fixture", 100)
    assert stored.info["skipped"] == {"broken.jpg": "cannot identify image file"}
    code = (
        f"import sys, gapdecomp; gapdecomp.embed.load({str(STORE_V1)!r}); sys.exit('torch' in "
        "sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_npz_and_clip_retrieval(tmp_path):
    np.savez(tmp_path / "a.npz", ids=[7, 3], vectors=np.eye(2, dtype=np.float16))
    np.testing.assert_array_equal(
        embed.load(tmp_path / "a.npz").align([3.0, 7.0]), [[0, 1], [1, 0]]
    )
    np.savez(tmp_path / "b.npz", ids=np.array(["a", "b"], dtype=object), vectors=np.eye(2))
    with pytest.raises(GapDecompError, match="Save ids as text"):
        embed.load(tmp_path / "b.npz")
    for name in ("img_emb", "metadata"):
        (tmp_path / name).mkdir()
    for i in (2, 10):
        np.save(tmp_path / f"img_emb/img_emb_{i}.npy", np.array([[i, 0.0]]))
        pd.DataFrame({"image_path": [f"{i}.jpg"]}).to_parquet(
            tmp_path / f"metadata/metadata_{i}.parquet"
        )
    np.testing.assert_array_equal(embed.load(tmp_path).align(["2.jpg", "10.jpg"])[:, 0], [2, 10])


@pytest.mark.parametrize("model", ["hf:facebook/ijepa_vith14_1k", "hf:facebook/vit-mae-base"])
def test_a_released_store_of_wrongly_pooled_vectors_warns(tmp_path, model):
    folder = shutil.copytree(STORE_V1, tmp_path / "store")
    held = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(held | {"model": model}))
    with pytest.warns(UserWarning, match="pooled I-JEPA and ViT-MAE wrongly"):
        np.testing.assert_array_equal(embed.load(folder).vectors, embed.load(STORE_V1).vectors)
