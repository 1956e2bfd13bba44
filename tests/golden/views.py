"""The public tables of a result as plain values, and how two of them differ."""

import math
import re
from collections import Counter

import numpy as np
import pandas as pd

import gapdecomp
from tests.golden import data

RELATIVE = 1e-7
ABSOLUTE = 1e-9
SINGLE = 1e-5  # absolute, for scores and vectors that are computed in single precision
SENTENCE = 6  # words, from which a cell is wording and not a label

# A view is an expression in the result, ``r``.
ATTRIBUTES = """
    nobs focal reference diagnostics added_terms pooled sobel table skipped rsquared rsquared_adj
    tests weights predictions splits benchmarks best held_out equally_common coinciding
    loosely_named synonyms kl max_skew ids vectors norms counts group_accuracy
"""
METHODS = """
    tidy cov_params rates interventions by_group by_error by_class by_setting by_subtype by_model
    among_treated drivers balance steps sobel_tests unlabelled verdicts differences overview curve
    gaps changes settings measures across
"""


def views_of(result):
    """Each view that this kind of result has."""
    if isinstance(result, pd.DataFrame | pd.Series):
        return ["r"]
    attributes = [name for name in ATTRIBUTES.split() if hasattr(type(result), name)]
    attributes += [name for name in ATTRIBUTES.split() if name in getattr(result, "__dict__", ())]
    methods = [name for name in METHODS.split() if callable(getattr(result, name, None))]
    found = [f"r.{name}" for name in attributes if not callable(getattr(type(result), name, None))]
    return list(dict.fromkeys(found)) + [f"r.{name}()" for name in methods]


def plain(value):
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if pd.isna(value):
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return str(value) if np.isinf(value) else float(f"{value:.10g}")
    return value if isinstance(value, int) else str(value)


def as_frame(value):
    if isinstance(value, pd.DataFrame) or (isinstance(value, np.ndarray) and value.ndim == 2):
        return pd.DataFrame(value)
    if isinstance(value, pd.Series | pd.Index | dict | list | tuple | np.ndarray):
        return pd.Series(value, dtype=object).to_frame("value")
    return pd.DataFrame({"value": [value]})


def is_wording(values):
    return any(isinstance(v, str) and len(re.findall(r"\S+", v)) >= SENTENCE for v in values)


def table(result, view, **names):
    """The view's columns, with its index if that holds labels."""
    frame = as_frame(eval(view, {"r": result, "gapdecomp": gapdecomp, "data": data, **names}))
    columns = {} if frame.index.dtype.kind == "i" else {"index": frame.index.tolist()}
    columns |= {str(name): column.tolist() for name, column in frame.items()}
    return {name: [plain(value) for value in values] for name, values in columns.items()}


def tables(result, views):
    """The views that the result does not refuse, without their columns of sentences."""
    found = {}
    for view in views:
        try:
            columns = table(result, view)
        except gapdecomp.GapDecompError:
            continue
        labels = ("index", "term")
        found[view] = {k: v for k, v in columns.items() if k in labels or not is_wording(v)}
    return found


def same(before, now, absolute):
    if isinstance(before, float | int) and isinstance(now, float | int):
        return math.isclose(before, now, rel_tol=RELATIVE, abs_tol=absolute)
    return before == now


def row_labels(columns, names):
    """Each row's text in those columns, numbered where it repeats."""
    seen = Counter()
    labels = []
    for row in range(len(next(iter(columns.values()), []))):
        text = " / ".join(str(columns[name][row]) for name in names)
        seen[text] += 1
        labels.append(text if seen[text] == 1 else f"{text} #{seen[text]}")
    return labels


def differences(before, now, *, same_rows, single=False):
    """A (row, column, value before, value now) for each change. A new column is no change.

    Unless ``same_rows``, neither is a new row, nor another order of the rows.
    """
    found = [("", name, "a column", "none") for name in before if name not in now]
    shared = [name for name in before if name in now]
    names = [name for name in shared if all(isinstance(value, str) for value in before[name])]
    old_rows = row_labels(before, names)
    new_rows = {label: row for row, label in enumerate(row_labels(now, names))}
    if same_rows and old_rows != list(new_rows):
        return [*found, ("", "the rows", old_rows, list(new_rows))]
    for row, label in enumerate(old_rows):
        if label not in new_rows:
            found.append((label, "", "a row", "none"))
            continue
        for name in shared:
            pair = before[name][row], now[name][new_rows[label]]
            if not same(*pair, SINGLE if single else ABSOLUTE):
                found.append((label, name, *pair))
    return found


def described(view, found):
    lines = ["{}, row {!r}, column {!r}: was {!r}, is {!r}".format(view, *one) for one in found[:6]]
    return lines + [f"{view}: and {len(found) - 6} more"] * (len(found) > 6)
