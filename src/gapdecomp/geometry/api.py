"""The entry point of the dispersion analysis, and its checks of the table."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import Diagnostics, distinct, issue, warning
from gapdecomp.errors import DataError, IdentificationError, SmallSampleWarning
from gapdecomp.geometry.measures import MeasuredImages
from gapdecomp.geometry.result import Dispersion
from gapdecomp.geometry.study import Study
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare, used_of

_SMALL_CELL = 30
_SHARE_OF_ERROR = 0.5  # by which small cells must move the slope to be named
_SHARE_OF_SLOPE = 0.1
_FEWEST_ATTRIBUTES = 4
_TELLING = 16  # coordinates enough to tell vectors apart


def dispersion(
    embeddings: Any,
    data: Any,
    *,
    group: str,
    attributes: Any,
    focal: Any = None,
    reference: Any = None,
    id: str = "id",
    cluster: Any = None,
    statistic: str = "mean",
    quantile: float = 0.1,
    floors: str = "held_out",
    min_cell: int = 10,
    typicality: Any = None,
    rng: Seed = 0,
    progress: bool = False,
) -> Dispersion:
    """Measure, for each attribute, how alike each group's images are.

    A cell is one group's images that have the attribute. Its similarity is the typical cosine
    between two of them, and its floor a low quantile of their cosines to the attribute's centroid.
    The analysis is Vachuska's; the held-out floors and the two-way errors are this package's.

    Parameters
    ----------
    embeddings : Embeddings or 2-D array
        Scaled to unit length here.
    data : pandas, polars or pyarrow table
    group : str
        The column of groups.
    attributes : list of str
        Binary columns.
    cluster : column name or array, optional
        Two images of one cluster (a person) never count as a pair, and errors allow for the
        clusters that attributes share. Without it, they allow for shared images.
    statistic : {"mean", "median"}
        The median is exact up to 20 million pairs per cell, and sampled past that.
    quantile : float
        The quantile that is the floor.
    floors : {"held_out", "in_sample"}
        Whether an image is scored against a centroid rebuilt without its own cluster.
    min_cell : int
        An attribute with a smaller cell goes to ``skipped``. A warning names small cells that
        the slope leans on.
    typicality : mapping or Series by attribute, optional
        By default, P(focal | attribute) - P(focal).
    focal, reference, id, progress
        As in ``decompose``.
    rng : optional
        Ignored, here and in the result's methods: the same table gives the same answer.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
    >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
    >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
    >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
    >>> result.table[["attribute", "typicality", "similarity_gap"]].round(2).head(1)
      attribute  typicality  similarity_gap
    0   cooking       -0.25           -0.06
    """
    arguments.choice(statistic, "statistic", ("mean", "median"))
    arguments.choice(floors, "floors", ("held_out", "in_sample"))
    arguments.number(quantile, "quantile", 0, 1, closed=True)
    arguments.count(min_cell, "min_cell", low=1)
    names = arguments.names(attributes)
    if not names or group in names:
        raise DataError(f"attributes must name at least one binary column other than {group!r}.")
    frame = as_frame(data)
    variables = [Variable(name, "binary") for name in names if _may_be_missing(frame, name)]
    rows = prepare(frame, variables, group=Group(group, focal, reference), cluster=cluster, id=id)
    labels, read = _labels(rows, names)
    vectors = rows.unit_vectors(embeddings)
    some = vectors[:, :: max(1, vectors.shape[1] // _TELLING)]
    ranks = rows.keys.ranked_units(some, rows.group, labels.sum(axis=0))
    held_out = floors == "held_out"
    images = MeasuredImages(vectors, rows.cluster_codes, statistic, quantile, held_out, ranks)
    given = None if typicality is None else _typicality(typicality, names)
    study = Study(images, tuple(names), labels, rows.group.astype(np.int8), given, min_cell)
    study, skipped = study.without_thin(rows.contrast.labels)
    if not study.attributes:
        raise IdentificationError(
            f"Too few usable attributes: none. {names[0]}, for one: {skipped[names[0]]}."
        )
    with progress_bar(len(study.attributes), "attributes", progress) as bar:
        table = study.table(done=bar.update)
    for name in table["attribute"][table.isna().any(axis=1)]:
        raise IdentificationError(f"The vectors of {name} cancel out, so it has no centroid.")

    one = rows.contrast.labels[1]
    typical = f" of {one}: P({one} | attribute) - P({one})" if given is None else ", as given"
    apart = f", each of another {rows.cluster_name}" if rows.clusters else ""
    facts = {
        "Typicality": f"how typical an attribute is{typical}",
        "Similarity": f"how alike a group's images with an attribute are: the {statistic} cosine "
        f"between two{apart}",
        "Floor": f"how well one prompt serves the least typical of them: the {quantile:g} quantile "
        f"of their {floors.replace('_', '-')} cosines to the centroid, or mean, of both groups' "
        "images (pooled; or balanced, with the groups weighted equally)",
        "Gap": str(rows.contrast),
        "Images": rows.describe(),
        "Attributes": used_of(len(table), len(names), skipped=len(skipped)),
    }
    if getattr(embeddings, "source", None):
        facts["Model"] = embeddings.source
    result = Dispersion(
        nobs=len(rows),
        _title=f"Dispersion by {group}",
        _facts=facts,
        diagnosed=distinct(rows.diagnostics, read, _influential_cells(table, rows.contrast.labels)),
        _study=study,
        _contrast=rows.contrast,
        _table=table,
        _skipped=pd.DataFrame(list(skipped.items()), columns=["attribute", "reason"]),
    )
    issue(result.diagnosed)
    return result


def _may_be_missing(frame: pd.DataFrame, name: str) -> bool:
    dtype = column(frame, name).dtype
    return not (isinstance(dtype, np.dtype) and dtype.kind in "biu")


def _labels(rows: Rows, names: list[str]) -> tuple[Array, Diagnostics]:
    """By attribute and image: the group, or -1 without the attribute.

    A coded column takes eight bytes a row, so those that can drop no row are coded one at a time.
    """
    labels = np.empty((len(names), len(rows)), np.int8)
    read: Diagnostics = ()
    for row, name in zip(labels, names, strict=True):
        coded = rows if name in rows.values else rows.require([Variable(name, "binary")])
        row[:] = np.where(coded[name] == 1, rows.group, -1)
        read += coded.diagnostics[len(rows.diagnostics) :]
    return labels, read


def _typicality(given: Any, names: list[str]) -> Array:
    if not hasattr(given, "keys") and np.shape(given) == (len(names),):
        given = dict(zip(names, given, strict=True))
    if not hasattr(given, "keys"):
        raise DataError("typicality must map each attribute to a number, or list one for each.")
    if (keys := pd.Index(list(given.keys()))).has_duplicates:
        raise DataError(f"typicality has several values for {keys[keys.duplicated()][0]!r}.")
    return coding.numbers(pd.Series([given.get(name) for name in names], names, name="typicality"))


def _influential_cells(table: pd.DataFrame, groups: tuple[str, str]) -> Diagnostics:
    """A cell is small if it has under ``_SMALL_CELL`` images and under half the usual number."""
    sizes = table[["n_reference", "n_focal"]].min(axis=1).to_numpy()
    small = np.unique(sizes[sizes < min(_SMALL_CELL, np.median(sizes) / 2)])
    slope, error = _slope(table)
    slopes = np.array([_slope(table[sizes > size])[0] for size in small])
    shifts = np.nan_to_num(np.abs(slopes - slope))
    if not (shifts > max(_SHARE_OF_ERROR * error, _SHARE_OF_SLOPE * abs(slope))).any():
        return ()
    wording = (
        "The slope leans on small cells: {cells}. It is {slope:.3g} with them and {without:.3g} "
        "without. Report both: min_cell={min_cell} leaves them out."
    )
    min_cell, without = small[shifts.argmax()] + 1, slopes[shifts.argmax()]
    smaller = np.where(table["n_focal"] < table["n_reference"], groups[1], groups[0])
    each = zip(table["attribute"], sizes, smaller, strict=True)
    cells = ", ".join(f"{name} ({n} images of {group})" for name, n, group in each if n < min_cell)
    values = {"cells": cells, "min_cell": min_cell, "slope": slope, "without": without}
    return (warning(SmallSampleWarning, "influential_cells", wording, **values),)


def _slope(table: pd.DataFrame) -> tuple[float, float]:
    """The least-squares slope and its classical error; NaN if the attributes do not give one."""
    if len(table) < _FEWEST_ATTRIBUTES or table["typicality"].nunique() == 1:
        return np.nan, np.nan
    line = stats.linregress(table["typicality"], table["similarity_gap"])
    return line.slope, line.stderr
