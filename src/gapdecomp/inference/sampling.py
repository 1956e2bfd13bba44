"""How the rows came to be: the step that allows for it, and the drawing of rows to check.

With guessed groups, an image is copied into every group, and an analysis is run with its chance of
each as the weights, none of which is negative. ``influence.correction`` then takes each estimate to
the weights that are right however poor those chances may be (Egami et al. 2023).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, listing
from gapdecomp.inference import spatial
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.groups import FEWEST_OF_A_GUESS, Checks
from gapdecomp.inputs.ids import Copies, Labels
from gapdecomp.inputs.matrix import check_size
from gapdecomp.inputs.rows import Rows

_GUESS_SD = 2.5  # of the prior on the guess's weight, so one that was never wrong still may be
_PAIR_SD = 0.5  # of that on how often one group is mistaken for one other; other clues have 1
_TYPICAL = 3  # the first clues
_LARGEST_CELLS = 16  # have slopes of their own on the covariates


def as_sampled(
    rows: Rows,
    classes: Array | None,
    outcomes: Sequence[Array],
    *,
    draws: int = 0,
    uncorrected: Mapping[str, Any] | None = None,
) -> Rows:
    """The rows, ready for estimates of these outcomes within these classes.

    Only analytic errors allow for checked groups and places, so bootstrap ``draws`` are refused
    with either. ``uncorrected`` flags, by name, the other options that checked groups rule out.
    """
    if not rows.sampled_by:
        return rows
    ruled_out = (rows.checks and uncorrected) or {}
    arguments.refuse({**ruled_out, "bootstrap": draws}, rows.sampled_by)
    codes = np.zeros(len(rows), np.intp) if classes is None else classes.astype(np.intp)
    if rows.places is not None:
        rows = spatial.located(rows, codes)
    return rows if rows.checks is None else _copied(rows, codes, outcomes)


def sample_to_check(data: Any, size: int, *, by: Any = None, rng: Seed = 0) -> pd.DataFrame:
    """Draw the rows whose guessed group someone should check.

    Each combination of ``by`` gets rows in proportion to the square root of its size. So a rare
    class and the errors, on which the gaps turn, get more than their share.
    The rows are returned in random order, with the column ``check_probability``.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    size : int
        How many rows to check.
    by : column names, optional
        Best the guessed group, the class and whether the answer was right. Without them, all rows
        are drawn alike.
    rng : int, Generator or None

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> chosen = gapdecomp.sample_to_check(df, 500, by=["gender", "cooking", "correct"])
    >>> len(chosen), round((1 / chosen["check_probability"]).sum())
    (500, 5000)
    """
    frame = as_frame(data)
    if arguments.count(size, "size", low=1) > len(frame):
        raise DataError(f"size is {size:,}, but the table has only {len(frame):,} rows.")
    names = [] if by is None else arguments.names(by)
    codes = [np.zeros(len(frame)), *(coding.ordered_levels(column(frame, n))[0] for n in names)]
    _, strata, sizes = np.unique(codes, axis=1, return_inverse=True, return_counts=True)
    strata = strata.ravel()
    if len(sizes) > size:
        raise DataError(
            f"{listing(names)} have {len(sizes):,} combinations, and each needs a checked row. "
            "Raise size, or give by fewer or coarser columns."
        )
    random = stream(root_seed(rng))
    shuffled = random.permutation(len(frame))
    turn = pd.Series(strata[shuffled]).groupby(strata[shuffled]).cumcount().to_numpy()
    chosen = shuffled[np.argsort(turn / np.sqrt(sizes[strata[shuffled]]), kind="stable")[:size]]
    probability = np.bincount(strata[chosen]) / sizes
    chosen = random.permutation(chosen)
    return frame.iloc[chosen].assign(check_probability=probability[strata[chosen]])


def _copied(rows: Rows, classes: Array, outcomes: Sequence[Array]) -> Rows:
    """A copy of each row for each group that it may be in. The copies share a cluster."""
    checks, count = rows.checks, len(rows.levels)
    assert checks is not None and rows.groups is not None
    check_size(len(rows) * count, count)
    levels = [_level(own) for own in outcomes]
    cells = 2 * classes + (levels[0] > 0.5 if levels else 0)
    imputed = _imputed(checks, _clues(rows, cells, classes, levels))
    probability = _check_probabilities(checks, cells)
    surprise = (_flags(checks.truth, count) - imputed) * (checks.truth >= 0)[:, None]
    shares = imputed + surprise * probability[:, None]  # one that was sure to be checked is known
    signed = imputed + surprise / probability[:, None]

    image, group = np.nonzero(shares > 0)
    units = rows.clusters or Labels("", np.arange(len(rows)), pd.Index(rows.positions))
    copies = replace(rows, clusters=units, checks=None).take(image)
    assert copies.clusters is not None
    shares, signed = shares[image, group], signed[image, group]
    record = Copies(image, shares, signed / shares, probability[image], copies.clusters)
    groups, weights = replace(rows.groups, codes=group), copies.weights_or_ones * shares
    copies = replace(copies, groups=groups, weights=weights, copies=record)
    if (contrast := rows.direction) is None:
        return copies
    sides = (rows.levels.index(level) for level in (contrast.focal, contrast.reference))
    return replace(copies.pair(*sides), direction=contrast)


def _flags(codes: Array, count: int) -> Array:
    return 1.0 * (codes[:, None] == np.arange(count))


def _level(outcome: Array) -> Array:
    """From 0 to 1. One that is missing is as the highest."""
    outcome = np.nan_to_num(outcome, nan=np.nanmax(outcome, initial=1))
    return outcome if coding.is_binary(outcome) else stats.rankdata(outcome) / len(outcome)


def _check_probabilities(checks: Checks, cells: Array) -> Array:
    """Where none is given, the share checked of the rows with the same guess, class and outcome.

    A small cell borrows from the others with its guess. Given probabilities are refused if by them
    some cell's checked rows stand for far more than it has.
    """
    checked, guess = checks.truth >= 0, checks.guess + 1
    usual = np.maximum(np.bincount(guess, checked), 1)[guess] / np.bincount(guess)[guess]
    alike = cells * (guess.max() + 1) + guess
    stands_for = np.nan_to_num(checked / checks.probability)
    sizes, implied = np.bincount(alike), np.bincount(alike, stands_for)
    errors = np.sqrt(np.bincount(alike, stands_for * (stands_for - 1)))
    if (over := implied - sizes > np.maximum(5 * errors, sizes / 2)).any():
        raise DataError(
            f"By check_probability, the checked rows with one guess, class and outcome stand for "
            f"{implied[over][0]:,.0f} rows, but there are {sizes[over][0]:,}. Give each row's own "
            "chance of being drawn, or leave check_probability out."
        )
    drawn = np.bincount(alike, checked)[alike] + FEWEST_OF_A_GUESS
    share = drawn / (sizes[alike] + FEWEST_OF_A_GUESS / usual)
    return np.where(np.isnan(checks.probability), share, checks.probability)


def _clues(rows: Rows, cells: Array, classes: Array, levels: list[Array]) -> Array:
    """By row, group and clue. The first three say how often such rows are guessed to be in it.

    They are learnt from every row's guess, so that the few checked rows need only weigh them. The
    last is the row's own guess, which may be worth more for one class or outcome.
    """
    assert rows.checks is not None
    count = len(rows.levels)
    guess = _flags(rows.checks.guess, count)
    totals = np.array([np.bincount(cells, own) for own in guess.T]).T
    totals += 2 * count * (guess.sum(axis=0) + 1) / (guess.sum() + count)
    usual = (totals / totals.sum(axis=1, keepdims=True))[cells]
    left = guess - usual * guess.sum(axis=1, keepdims=True)

    x = np.column_stack([np.zeros(len(rows)), *map(_standard, levels), *_covariates(rows)])
    overall, within = _left_out(x, left, x.shape[1]), np.zeros_like(left)
    for cell in np.argsort(-np.bincount(cells), kind="stable")[:_LARGEST_CELLS]:
        if (inside := cells == cell).any():
            within[inside] = _left_out(x[inside], (left - overall)[inside], 4 * x.shape[1])

    typical = [np.log(usual), count * overall, count * within]
    kinds = [own - own.mean() for own in levels]
    blurred = [sum(typical) * own[:, None] for own in kinds]  # by the wrong guesses, more or less
    if classes.max() == 1:
        having = classes - classes.mean()
        kinds += [having, *(having * own for own in kinds)]
    by_kind = (guess * own[:, None] for own in kinds)
    return np.stack([*typical, *blurred, *by_kind, guess], axis=-1)


def _covariates(rows: Rows) -> Iterator[Array]:
    """Standardised. A setting that is missing has the mean."""
    for given in (rows.covariates, rows.settings):
        for own in (replace(given, parts=(part,)) for part in given.parts):
            present = ~np.any([absent[rows.positions] for _, absent in own.missing()], axis=0)
            if present.any():
                x = own.matrix(rows.positions[present]).columns
                filled = np.zeros((len(rows), x.shape[1]))
                filled[present] = _standard(x)
                yield filled


def _standard(x: Array) -> Array:
    spread = x.std(axis=0)
    return (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _left_out(x: Array, y: Array, penalty: float) -> Array:
    """What a ridge regression on the other rows predicts for each."""
    x = x - x.mean(axis=0)
    pulls = x @ np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
    leverage = np.einsum("ij,ij->i", pulls, x)[:, None]
    return (pulls @ (x.T @ y) - leverage * y) / (1 - leverage)


def _imputed(checks: Checks, clues: Array) -> Array:
    """A conditional logit, fitted to the checked rows. The first clues start at face value."""
    _, count, width = clues.shape
    guess = _flags(checks.guess + 1, count + 1)
    start = np.r_[np.arange(width) < _TYPICAL, np.zeros((count + 1) * count)]
    precision = np.r_[np.ones(width - 1), _GUESS_SD, np.full(len(start) - width, _PAIR_SD)] ** -2

    def log_imputed(at: Array, clues: Array, guess: Array) -> Array:
        scores = clues @ at[:width] + guess @ at[width:].reshape(-1, count)
        return special.log_softmax(scores, axis=1)

    checked = checks.truth >= 0
    truth, seen, guessed = _flags(checks.truth[checked], count), clues[checked], guess[checked]

    def loss(at: Array) -> tuple[float, Array]:
        logs, pull = log_imputed(at, seen, guessed), precision * (at - start)
        errors = np.exp(logs) - truth
        slope = np.r_[np.einsum("ig,igk->k", errors, seen), (guessed.T @ errors).ravel()]
        return pull @ (at - start) / 2 - (truth * logs).sum(), slope + pull

    fit = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12})
    return (1 - 1e-4) * np.exp(log_imputed(fit.x, clues, guess)) + 1e-4 / count
