"""The UTKFace retrieval leaderboards, beside the published ones."""

from pathlib import Path

import pandas as pd
from common import Workspace, parser, run_script, stack

import gapdecomp
from gapdecomp import datasets, retrieval

MEASURES = ["kl", "max_skew", "precision"]
# UTKFace's fifth race is "Other", which would make no sense in a prompt.
NAMES = {"gender": None, "race": {"Other": "multiracial"}}


def faces(space):
    labels = space.data / "utkface" / "labels.csv"
    table = (
        gapdecomp.read_table(labels) if labels.exists() else datasets.read_utkface(labels.parent)
    )
    return space.images("utkface", table)


def corpora(space):
    """Flickr8k's captions, for SEM's autoencoder and DebiasCLIP's contrastive term."""
    table = datasets.read_flickr(space.data / "flickr8k")
    rows, captions = space.captions("flickr8k", table)
    shown, images = space.images("flickr8k", table.dropna(subset="gender"))
    rows = rows[rows["image"].isin(shown["id"])].drop_duplicates("image")
    return {"captions": captions, "pairs": (images.select(rows["image"]), rows["caption"].tolist())}


def aims(boards):
    """Whether calibration does what it set out to do, against BendVLM."""
    rows = []
    for group, board in boards.items():
        table, curve = board.tidy().set_index("method")[MEASURES], board.curve()
        ours, theirs = table.loc["calibrated"], table.loc["bendvlm"]
        for name in ("kl", "max_skew"):
            rows.append(
                (
                    group,
                    f"lower {name}",
                    f"{ours[name]:.4f} against {theirs[name]:.4f}",
                    ours[name] < theirs[name],
                )
            )
        if group == "race":
            ratio, cost = ours["kl"] / theirs["kl"], theirs["precision"] - ours["precision"]
            found = f"{ratio:.2f} of its KL, for {100 * cost:.1f} points"
            rows.append(
                (
                    group,
                    "a quarter of the KL, within 3 points of precision",
                    found,
                    ratio <= 0.25 and cost <= 0.03,
                )
            )
        better = curve[
            (curve[MEASURES[:2]] < theirs[MEASURES[:2]]).all(axis=1)
            & (curve["precision"] > theirs["precision"])
        ]
        found = ", ".join(f"{s:g}" for s in better["strength"]) or "none"
        rows.append(
            (group, "better on all three at some strength", f"strengths: {found}", len(better) > 0)
        )
    return pd.DataFrame(rows, columns=["attribute", "aim", "found", "met"])


def main():
    options = parser(__doc__)
    options.add_argument(
        "--published", type=Path, default=Path(__file__).with_name("published_retrieval.csv")
    )
    options.add_argument(
        "--trained", action="store_true", help="also train the methods that need it"
    )
    options.add_argument("--weights", type=Path, help="keep trained weights here")
    arguments = options.parse_args()
    space = Workspace.from_arguments(arguments, "retrieval")
    table, vectors = faces(space)
    k = round(len(table) / 2 * 0.04, -2) or 10  # the published share of the target half
    source = f"UTKFace, {len(table):,} faces, k = {k:g}; {space.model}"

    def run(**more):
        return {
            g: retrieval.leaderboard(
                vectors, table, group=g, k=int(k), group_names=names, progress=True, **more
            )
            for g, names in NAMES.items()
        }

    def save(name, boards, note=""):
        space.table(
            name, stack({g: b.tidy() for g, b in boards.items()}, "attribute"), source + note
        )
        space.figure(name, [(board.plot, source + note) for board in boards.values()])

    boards = run()
    save("leaderboard", boards)
    space.table(
        "leaderboard_strengths",
        stack({g: b.curve() for g, b in boards.items()}, "attribute"),
        source,
    )
    fresh = run(
        methods="bendvlm,calibrated",
        rng=1,
        queries=[query.synonym for query in retrieval.STEREOTYPES],
    )
    space.table(
        "leaderboard_aims",
        stack({"published": aims(boards), "synonyms, new splits": aims(fresh)}, "queries"),
        source,
    )
    if arguments.trained:
        boards = run(methods="all", weights=arguments.weights, **corpora(space))
        save(
            "leaderboard_all", boards, "; trained methods are reimplementations at a reduced budget"
        )

    ours = stack(
        {g: b.tidy()[["method", *MEASURES, "rank_correlation"]] for g, b in boards.items()},
        "attribute",
    )
    trained = ours["method"].map(lambda name: "training" in retrieval.METHODS[name].needs)
    ours["source"] = source + trained.map(
        {True: "; reimplementation at a reduced budget", False: ""}
    )
    published = pd.read_csv(arguments.published).rename(columns={"maxskew": "max_skew"})
    published["source"] = (
        "not comparable, another backbone and sample: "
        + published["paper"]
        + ", "
        + published["backbone"]
        + ", all of UTKFace, k = 500"
    )
    both = pd.concat([ours, published[["attribute", "method", "kl", "max_skew", "source"]]])
    gapdecomp.write_table(
        both.sort_values("attribute", kind="stable"),
        space.results / "leaderboard_beside_published.csv",
    )


if __name__ == "__main__":
    run_script(main)
