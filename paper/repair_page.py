"""The repair study's page. Every number and verdict on it is computed from the tables."""

from itertools import product
from pathlib import Path

from tabulate import tabulate

TEMPLATE = Path(__file__).with_suffix(".txt")
GENDER, AGE = "CelebA by gender", "CelebA by age"
RIVALS = ("roboshot", "orth-cali")


def _aims(geometry, compared):
    """The aims were set from a prototype, before this study."""
    fixed = geometry.set_index(["data", "method"])
    table = compared[GENDER].table.set_index("method")
    aims = []
    for name, fall in ((GENDER, 0.8), (AGE, 0.55)):
        own = fixed.loc[name, "geometry"]
        got, change = own["floor_gap_fall"], own["auc_change"]
        aims.append((f"{name}: the floor gap falls by {fall:.0%}", f"{got:.1%}", got >= fall))
        aims.append((f"{name}: AUC falls by 0.005 at most", f"{change:+.4f}", change >= -0.005))
    for before, after in (("nearest-prompt", "geometry"), ("midpoint", "geometry-midpoint")):
        gaps = table["recall_gap"][[before, after]].to_numpy()
        text = f"Gender: the recall gap halves from `{before}` to `{after}`"
        aims.append((text, "{:.3f} to {:.3f}".format(*gaps), gaps[1] <= gaps[0] / 2))
    gaps = ["floor_gap", "similarity_gap"]
    for name, method in product((GENDER, AGE), ("tangent", "whitened")):
        first, new = (fixed.loc[name, key] for key in ("geometry", method))
        got = " and ".join(f"{new[gap]:.4f} against {first[gap]:.4f}" for gap in gaps)
        text = f"{name}: `{method}` has smaller floor and similarity gaps than `geometry`"
        aims.append((text, f"{got}; AUC {new['auc_change']:+.4f}", (new[gaps] < first[gaps]).all()))
    worst = table["worst_cell"]
    rivals = " and ".join(f"{worst[rival]:.3f}" for rival in RIVALS)
    for method in ("geometry", "geometry-centred"):
        text = f"Gender, no class labels: `{method}` beats RoboShot's and Orth-Cali's worst cell"
        aims.append(
            (
                text,
                f"{worst[method]:.3f} against {rivals}",
                worst[method] > worst[list(RIVALS)].max(),
            )
        )
    ends = compared[GENDER].measures().query("term == 'worst_cell'").set_index("method")
    for method in ("balanced-probe", "probe-thresholds"):
        got = "{estimate:.3f} ({conf_low:.3f} to {conf_high:.3f})".format(**ends.loc[method])
        aims.append((f"Gender, class labels: `{method}` reaches 0.75", got, worst[method] >= 0.75))
    rows = [(aim, got, "met" if met else "**missed**") for aim, got, met in aims]
    return tabulate(rows, ["Aim", "Measured", ""], "pipe", disable_numparse=True)


def _grid(frame, rows, columns, cell):
    """A table with the text ``cell(record)`` in each place, in the frame's own order."""
    cells = frame.assign(cell=[cell(own) for own in frame.itertuples()])
    wide = cells.set_index([rows, columns])["cell"].unstack()
    wide = wide.loc[cells[rows].unique(), cells[columns].unique()]
    return tabulate(wide.reset_index(), "keys", "pipe", showindex=False)


def _classifier(own):
    down = " ↓" if own.levelling_down else ""
    return f"{own.worst_cell:.2f} / {own.recall_gap:.2f} / {own.accuracy:.2f}{down}"


def _geometry(own):
    return f"{own.floor_gap:.3f} / {own.similarity_gap:.3f} / {own.auc:.3f}"


def _part(own):
    return f"{own.estimate:.3f} ({own.conf_low:.3f} to {own.conf_high:.3f})"


def _widened(classifiers):
    gaps = classifiers.set_index(["method", "data"])["recall_gap"]
    wider = gaps["geometry"] > gaps["nearest-prompt"]
    return ", ".join(wider.index[wider]) or "no data set"


def write(tables, compared, sources, model, splits):
    absolute = tables["recall_parts_across"].query("summary == 'mean_absolute'")
    sizes = absolute.set_index(["term", "data"])["estimate"]
    shares = {term: sizes[term] / sizes["total"] for term in ("spread", "location")}
    return TEMPLATE.read_text(encoding="utf-8").format(
        model=model,
        splits=splits,
        listed="\n".join(f"- {source}" for source in sources),
        parts=_grid(absolute, "data", "term", _part),
        geometry=_grid(tables["geometry"], "method", "data", _geometry),
        classifiers=_grid(tables["classifiers"], "method", "data", _classifier),
        widened=_widened(tables["classifiers"]),
        gaps=tables["other_attributes"].set_index("method")["recall_gap"],
        aims=_aims(tables["geometry"], compared),
        **{term: f"{own.min():.0%} to {own.max():.0%}" for term, own in shares.items()},
    )
