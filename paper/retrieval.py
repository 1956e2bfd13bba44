"""The UTKFace retrieval leaderboards, beside the published ones."""

from pathlib import Path

import pandas as pd
from common import Workspace, parser, run_script, stack

import gapdecomp
from gapdecomp import datasets, retrieval

SKEWS = ["kl", "max_skew"]
MEASURES = [*SKEWS, "precision"]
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


def _aims_of(group, board):
    """Each aim, what was found, and whether the aim was met."""
    table = board.tidy().set_index("method")[MEASURES]
    ours = table.loc["calibrated"]
    theirs = table.loc["bendvlm"]
    for name in SKEWS:
        found = f"{ours[name]:.4f} against {theirs[name]:.4f}"
        yield f"lower {name}", found, ours[name] < theirs[name]
    if group == "race":
        ratio = ours["kl"] / theirs["kl"]
        cost = theirs["precision"] - ours["precision"]
        found = f"{ratio:.2f} of its KL, for {100 * cost:.1f} points"
        met = ratio <= 0.25 and cost <= 0.03
        yield "a quarter of the KL, within 3 points of precision", found, met
    curve = board.curve()
    less_skewed = (curve[SKEWS] < theirs[SKEWS]).all(axis=1)
    better = curve[less_skewed & (curve["precision"] > theirs["precision"])]
    found = ", ".join(f"{s:g}" for s in better["strength"]) or "none"
    yield "better on all three at some strength", f"strengths: {found}", len(better) > 0


def aims(boards):
    """Whether calibration does what it set out to do, against BendVLM."""
    rows = [(group, *aim) for group, board in boards.items() for aim in _aims_of(group, board)]
    return pd.DataFrame(rows, columns=["attribute", "aim", "found", "met"])


def save(space, name, boards, source):
    space.table(name, stack({g: b.tidy() for g, b in boards.items()}, "attribute"), source)
    space.figure(name, [(board.plot, source) for board in boards.values()])


def beside_published(boards, source, path):
    columns = ["method", *MEASURES, "rank_correlation"]
    ours = stack({g: b.tidy()[columns] for g, b in boards.items()}, "attribute")
    trained = ours["method"].map(lambda name: "training" in retrieval.METHODS[name].needs)
    ours["source"] = source
    ours.loc[trained, "source"] = f"{source}; reimplementation at a reduced budget"
    published = pd.read_csv(path).rename(columns={"maxskew": "max_skew"})
    published["source"] = (
        "not comparable, another backbone and sample: "
        + published["paper"]
        + ", "
        + published["backbone"]
        + ", all of UTKFace, k = 500"
    )
    both = pd.concat([ours, published[["attribute", "method", *SKEWS, "source"]]])
    return both.sort_values("attribute", kind="stable")


def read_arguments():
    options = parser(__doc__)
    options.add_argument(
        "--published", type=Path, default=Path(__file__).with_name("published_retrieval.csv")
    )
    options.add_argument(
        "--trained", action="store_true", help="also train the methods that need it"
    )
    options.add_argument("--weights-folder", type=Path, help="keep trained weights here")
    return options.parse_args()


def main():
    arguments = read_arguments()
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

    boards = run()
    save(space, "leaderboard", boards, source)
    curves = stack({g: b.curve() for g, b in boards.items()}, "attribute")
    space.table("leaderboard_strengths", curves, source)
    synonyms = [query.synonym for query in retrieval.STEREOTYPES]
    fresh = run(methods="bendvlm,calibrated", queries=synonyms)
    verdicts = stack({"published": aims(boards), "synonyms": aims(fresh)}, "queries")
    space.table("leaderboard_aims", verdicts, source)
    if arguments.trained:
        boards = run(methods="all", weights_folder=arguments.weights_folder, **corpora(space))
        note = "trained methods are reimplementations at a reduced budget"
        save(space, "leaderboard_all", boards, f"{source}; {note}")
    both = beside_published(boards, source, arguments.published)
    gapdecomp.write_table(both, space.results / "leaderboard_beside_published.csv")


if __name__ == "__main__":
    run_script(main)
