"""Choosing which images to add to a training set."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.result import ClassDecomposition, Decomposition
from gapdecomp.diagnostics import unused_options
from gapdecomp.errors import GapDecompError, GapDecompWarning
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.result import Explanation
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.training.discovered import confirmed_targets
from gapdecomp.training.picking import Picker, Shortfall, pick_by_fit, pick_by_targets


def supplement(
    result: Decomposition | Discovery | Explanation,
    *,
    train: Any = None,
    pool: Any,
    budget: int,
    strategy: str = "targeted",
    higher_is_better: bool = True,
    embeddings: Any = None,
    captions: Any = None,
    id: str = "id",
    rng: Seed = 0,
) -> pd.DataFrame:
    """Choose up to ``budget`` pool images to add to a training set, and say why.

    From a weak setting it takes class and non-class images in equal numbers (class images alone
    overshoot, and raise false alarms).

    With a decomposition, two remedies share the budget, in proportion to the parts of the recall
    gap that they address:

    - the named covariates or settings with the weakest recall;
    - a group's class images, if ``among_treated()``'s effect disfavours it and the training set has
      the class less often for it.

    With a discovery, the confirmed settings share it, in proportion to their contributions, but
    for those that offset a clear gap. Images come from outside a setting with a better outcome.

    Parameters
    ----------
    result : Decomposition, Discovery or Explanation
        Of the trained classifier's errors on validation images, never on the test set. Of an
        explanation, the first search that confirmed a setting is used.
    train : table, optional
        Its images are not chosen. It is needed only where its prevalence is read: to target by a
        decomposition, and for the strategy ``"class"``.
    pool : table
        The images to choose from.
    budget : int
    strategy : {"targeted", "random", "class"}
        The last two are yardsticks: as many random images, or as many that even out prevalence.
    higher_is_better : bool
        False if the outcome counts errors. A discovery's ``correct_value=0`` says the same.
    embeddings : Embeddings or array, optional
        The pool's vectors, for settings discovered on vectors. They are scored with the discovery's
        own word vector and cut, so no model is run.
    captions : column name, optional
        The pool's captions, if they are not in the column that the discovery read.
    id, rng
        As in ``decompose``.

    Returns
    -------
    DataFrame
        The chosen rows of the pool, with a ``reason`` column.

    Raises
    ------
    DataError
        If the pool or the training set lacks a column or a vector that is needed.
    GapDecompError
        If ``result`` is of another kind, has no binary class or searched for no setting; or if
        ``train`` is needed and not given.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(40_000)
    >>> validation, pool = df[:30_000], df[30_000:]
    >>> found = gapdecomp.discover("correct ~ cooking | gender", validation, candidates="outdoors")
    >>> extra = gapdecomp.supplement(found, pool=pool, budget=100)
    >>> extra.groupby(["outdoors", "cooking"]).size().to_dict()
    {(1, 0): 50, (1, 1): 50}
    """
    if isinstance(result, Explanation):
        result = _leading_discovery(result)
    variable, group = _class_and_group(result)
    arguments.count(budget, "budget", low=1)
    arguments.choice(strategy, "strategy", ("targeted", "random", "class"))
    remarks = Remarks()
    _warn_of_unused_sources(result, embeddings, captions, remarks)
    decomposed = isinstance(result, Decomposition)
    needs_prevalence = strategy == "class" or (decomposed and strategy == "targeted")
    if train is None and needs_prevalence:
        raise GapDecompError(
            f"The strategy {strategy!r} reads the training set's prevalence here, so give train."
        )
    trained = None if train is None else as_frame(train, "train")
    grouped = group if decomposed or needs_prevalence else None
    offered = prepare(as_frame(pool, "pool"), [variable], group=grouped, id=id)
    remarks.extend(offered.diagnostics)
    picker = Picker(offered, _free(offered, trained, id), stream(root_seed(rng)))
    sign = 1 if higher_is_better else -1

    if trained is not None and needs_prevalence:
        rows = prepare(trained, [variable], group=group, id=id)
        remarks.extend(rows.diagnostics)
        shortfall = Shortfall.of(rows, offered, variable.name)
        if strategy == "class":
            picker.take(shortfall.wanted, min(budget, shortfall.count), shortfall.reason)
    if strategy != "targeted":
        picker.take(picker.free.copy(), budget - len(picker.reasons), "at random")
        _warn_if_short(len(picker.reasons), budget, remarks)
    elif isinstance(result, Decomposition):
        pick_by_fit(picker, result.fit, shortfall, budget, sign)
        _warn_of_fit(result, len(picker.reasons), higher_is_better, remarks)
        _warn_if_short(len(picker.reasons), budget, remarks)
    else:
        _check_discovery(result, budget, remarks)
        sign = -1 if result.origin.marks_errors else sign
        targets = confirmed_targets(result, offered, embeddings, captions, sign, remarks)
        pick_by_targets(picker, targets, offered[variable.name] == 1, budget, remarks)
        _warn_of_tested_images(result, offered.take(np.array(list(picker.reasons), int)), remarks)
    remarks.emit()
    chosen = offered.frame.iloc[offered.positions[list(picker.reasons)]]
    return chosen.assign(reason=list(picker.reasons.values()))


def _leading_discovery(result: Explanation) -> Discovery:
    if not result.discoveries:
        raise GapDecompError(
            "This explanation searched for no settings. Give explain embeddings or captions, or "
            "give supplement the result of decompose."
        )
    confirmed = (found for found in result.discoveries if found.search.confirmed)
    return next(confirmed, result.discoveries[0])


def _class_and_group(result: Any) -> tuple[Variable, Group]:
    if isinstance(result, ClassDecomposition):
        raise GapDecompError(
            f"supplement cannot use a ClassDecomposition: {result.fit.names.treatment!r} has many "
            "levels, and images are chosen with and without one class. Decompose a 0/1 column for "
            "the class that you want to mend."
        )
    if isinstance(result, Decomposition):
        names = result.fit.names
        variable = Variable(names.treatment, "class", untreated=names.untreated)
        return variable, Group.of(names.contrast)
    if not isinstance(result, Discovery):
        raise GapDecompError(
            f"supplement needs the result of decompose or discover, not {type(result).__name__}."
        )
    origin = result.origin
    if origin.class_name is None:
        raise GapDecompError(
            "supplement chooses images with and without a class, so the discovery's formula needs "
            "one: 'outcome ~ class | group'. With among='all' it still searches every row."
        )
    variable = Variable(
        origin.class_name, "class", untreated=origin.untreated, positive=origin.positive
    )
    return variable, Group.of(result.search.contrast)


def _free(pool: Rows, train: pd.DataFrame | None, id: str) -> Array:
    """Flag the pool's images that are not in the training set, each once."""
    ids = pd.Index(id_keys(pool.column(id)))
    free = np.array(~ids.duplicated())
    if train is not None:
        free &= ~ids.isin(id_keys(column(train, id)))
    return free


def _warn_of_unused_sources(result: Any, embeddings: Any, captions: Any, remarks: Remarks) -> None:
    found = isinstance(result, Discovery)
    unused = {
        "embeddings": embeddings is not None and not (found and result.origin.had_embeddings),
        "captions": captions is not None and not (found and result.origin.had_captions),
    }
    remarks.extend(unused_options(unused, "the result's settings were not discovered there"))


def _check_discovery(result: Discovery, budget: int, remarks: Remarks) -> None:
    if budget < 2:
        raise GapDecompError("Images are chosen in pairs, so budget must be at least 2.")
    if not result.search.confirmed:
        remarks.warn(GapDecompWarning("The discovery confirms no setting, so nothing was chosen."))


def _warn_of_tested_images(result: Discovery, chosen: Rows, remarks: Remarks) -> None:
    searched = result.search.ids
    if searched.name is None:  # they are row numbers, and not ids
        return
    if count := pd.Index(id_keys(chosen.column(chosen.id))).isin(id_keys(searched)).sum():
        remarks.warn(
            GapDecompWarning(
                f"{count:,} of the chosen images are among those that were searched. Do not judge "
                "the retrained classifier on that table."
            )
        )


def _warn_of_fit(
    result: Decomposition, chosen: int, higher_is_better: bool, remarks: Remarks
) -> None:
    if higher_is_better and result.fit.correct_value == 0:
        remarks.warn(
            GapDecompWarning(
                f"The decomposition reads {result.fit.names.outcome} = 0 as a right answer, but "
                "images were chosen where it is lowest. If it counts errors, set "
                "higher_is_better=False."
            )
        )
    if not chosen:
        remarks.warn(
            GapDecompWarning(
                "The decomposition points to no weak setting that the pool has, and no "
                "prevalence to correct, so nothing was chosen."
            )
        )


def _warn_if_short(chosen: int, budget: int, remarks: Remarks) -> None:
    if 0 < chosen < budget - 1:
        remarks.warn(
            GapDecompWarning(
                f"Chose {chosen:,} of the {budget:,} images allowed: the pool has no more of the "
                "kinds needed, or no more are needed."
            )
        )
