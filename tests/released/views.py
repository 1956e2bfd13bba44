"""The public views of a result, each as a table of plain values."""

import json
from collections import Counter
from operator import attrgetter, methodcaller

import numpy as np
import pandas as pd

# The first of these columns that a table has labels its rows; failing that, its index does.
LABELS = ["term", "attribute", "method", "class"]
ATTRIBUTES = [
    *["nobs", "params", "draws", "focal", "reference", "diagnostics", "sobel", "table", "skipped"],
    *["rsquared", "rsquared_adj", "tests", "verdict", "weights", "predictions", "splits"],
    *["kl", "max_skew", "ids", "vectors", "model", "norms", "info"],
    *["name", "keywords", "description", "background", "title", "facts", "sentences"],
]
METHODS = [
    *["tidy", "cov_params", "conf_int", "interventions", "by_group", "among_treated"],
    *["drivers", "balance", "steps", "sobel_tests", "unlabelled", "verdicts", "keys"],
    *["differences", "overview", "curve"],
]


def warning_classes(result):
    return Counter(type(warning).__name__ for warning in result.warnings)


def json_layout(result):
    """The keys of ``to_json()``, as columns, so that more may be added."""
    content = json.loads(result.to_json())
    keys = [*content]
    keys += [f"terms: {key}" for key in content["terms"][0]]
    keys += [f"tables: {key}" for key in content["tables"]]
    return pd.DataFrame([dict.fromkeys(keys, True)])


def by_subtype(result):
    """The table that subtypes had, from the one that now holds them."""
    table = result.by_setting()
    gaps = table[table["term"].isin(["total", "composition", "within"])].assign(subtype="")
    rates = table[table["group"] != "difference"]
    named = rates["term"].str.extract(r"(?P<term>\w+)\[(?:kind=)?(?P<subtype>.*)\]")
    rates = rates.assign(**named).sort_values("term", ascending=False, kind="stable")
    return pd.concat([gaps, rates])[["term", "subtype", *table.columns[1:]]]


def features(construct):
    fields = ["name", "keywords", "objects", "prompts", "threshold"]
    return pd.DataFrame(map(attrgetter(*fields), construct.features), columns=fields)


VIEWS = {
    **{name: attrgetter(name) for name in ATTRIBUTES},
    **{name: methodcaller(name) for name in METHODS},
    "tidy_90": methodcaller("tidy", level=0.9),
    "steps_hc3": methodcaller("steps", cov_type="HC3"),
    "warnings": warning_classes,
    "to_json": json_layout,
    "items": lambda sets: pd.DataFrame({name: list(rows["id"]) for name, rows in sets.items()}),
    "features": features,
    "by_subtype": by_subtype,
    "tables": lambda summary: pd.concat(summary.tables.values()),
    "itself": lambda table: table,
}


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if pd.isna(value):
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and np.isinf(value):
        return str(value)
    if isinstance(value, float):
        return float(f"{value:.10g}")
    return value


def as_frame(value):
    if isinstance(value, pd.DataFrame):
        return value
    if np.ndim(value) == 2:
        return pd.DataFrame(value)
    if isinstance(value, pd.Series | dict | list | tuple | np.ndarray):
        return pd.Series(value, dtype=object).to_frame("value")
    return pd.DataFrame({"value": [value]})


def take(result, view):
    """One view, as its rows' labels and its columns' values."""
    frame = as_frame(VIEWS[view](result))
    labels = next((frame[name] for name in LABELS if name in frame), frame.index)
    return {
        "rows": [str(label) for label in labels],
        "columns": {str(name): plain(column.tolist()) for name, column in frame.items()},
    }
