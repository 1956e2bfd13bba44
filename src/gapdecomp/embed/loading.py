"""Opening saved vectors. Nothing is unpickled, and torch is not needed."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed import store
from gapdecomp.errors import GapDecompError, GapDecompWarning, StoreError, cause, listing
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.ids import PATH_IDS
from gapdecomp.inputs.vectors import BY_POSITION, Embeddings, as_matrix

_MISPOOLED = "Release 0.1 pooled I-JEPA and ViT-MAE wrongly. If {model} is one, make a new store."


def load(path: PathLike) -> Embeddings:
    """Open an embedding store, an ``.npz`` or ``.npy`` file, or clip-retrieval's output folder.

    An ``.npz`` holds ``ids`` and ``vectors``, and optionally ``model`` and ``norms``. A bare
    ``.npy`` has no ids, so its rows are matched to a table's by position. clip-retrieval's ids are
    paths, which a table may give whole or by their file names.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(100, vectors=True)
    >>> vectors.save("vectors.npz")
    >>> gapdecomp.embed.load("vectors.npz")
    <Embeddings: 100 x 64, model simulated>
    """
    source = Path(path)
    if store.was_begun(source):
        stored = store.read(source)
        # Release 0.1 recorded no family, so only the model's name can tell.
        suspect = re.match(r"hf:(?!timm/).*(i.?jepa|vit.?mae)", str(stored.model), re.IGNORECASE)
        if suspect and "pooling" not in str(stored.info.get("preprocessing")):
            issue([warning(GapDecompWarning, "mispooled_store", _MISPOOLED, model=stored.model)])
        return stored
    try:
        if (source / "img_emb").is_dir():
            return _clip_retrieval(source)
        if source.is_file():
            return _npz(source) if zipfile.is_zipfile(source) else _npy(source)
    except (GapDecompError, MemoryError):
        raise
    except Exception as error:  # zip, numpy and Parquet each have their own errors
        hint = " Save ids as text: np.array(ids, dtype=str)." * ("allow_pickle" in str(error))
        raise StoreError(f"Cannot read vectors from {source}: {cause(error)}.{hint}") from error
    state = "holds no vectors" if source.exists() else "does not exist"
    raise StoreError(f"{source} {state}. Make a store with: gapdecomp embed IMAGES --out {source}")


def holds_vectors(folder: PathLike) -> bool:
    """Whether a folder is a store, or clip-retrieval's output."""
    return store.was_begun(Path(folder)) or Path(folder, "img_emb").is_dir()


def _widened(vectors: Array) -> Array:
    return vectors.astype(np.float32) if vectors.dtype == np.float16 else vectors


def _npy(path: Path) -> Embeddings:
    limits.check(path.stat().st_size, limits.ARRAY_BYTES, f"Bytes in {path}")
    with path.open("rb") as file:
        if file.read(6) != b"\x93NUMPY":
            raise StoreError(
                f"Cannot read vectors from {path}: it is not a whole .npz or .npy file. Save them "
                "with np.savez(path, ids=ids, vectors=vectors)."
            )
    mapped = np.load(path, mmap_mode="r", allow_pickle=False)  # which checks the stated shape
    vectors = _widened(as_matrix(np.array(mapped), f"The vectors in {path}"))
    return Embeddings(np.arange(len(vectors)), vectors, info={BY_POSITION: True})


def _npz(path: Path) -> Embeddings:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check(size, limits.ARRAY_BYTES, f"Bytes in {path}")
    with np.load(path, allow_pickle=False) as file:
        if not {"ids", "vectors"} <= set(file):
            raise StoreError(f"{path} needs the arrays 'ids' and 'vectors', not {listing(file)}.")
        model = str(file["model"].astype(str).item()) if "model" in file else None
        info = dict(json.loads(file["gapdecomp"].item())) if "gapdecomp" in file else {}
        return Embeddings(file["ids"], _widened(file["vectors"]), model, file.get("norms"), info)


def _clip_retrieval(folder: Path) -> Embeddings:
    ids, blocks = [], []
    for path in sorted(folder.glob("img_emb/img_emb_*.npy")):
        number = path.stem.rpartition("_")[2]
        metadata = folder / "metadata" / f"metadata_{number}.parquet"
        names = read_table(metadata)["image_path"].to_numpy()
        block = _widened(np.load(path, allow_pickle=False))
        if len(names) != len(block):
            raise StoreError(f"{path} has {len(block):,} rows, but {metadata} has {len(names):,}.")
        ids.append(names)
        blocks.append(block)
    if not blocks:
        raise StoreError(f"{folder / 'img_emb'} holds no img_emb_*.npy files.")
    return Embeddings(np.concatenate(ids), np.concatenate(blocks), info={PATH_IDS: True})
