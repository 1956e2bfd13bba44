"""The retrieval leaderboard for CLIP RN50 on all of UTKFace, beside the published one."""

from dataclasses import replace
from pathlib import Path

import common
import numpy as np
import pandas as pd
import torch
from output import Page, canvas, number
from scipy import stats

from gapdecomp import datasets, retrieval
from gapdecomp.results.plots import BLUE, GREY, ORANGE
from gapdecomp.retrieval import methods
from gapdecomp.retrieval.methods import zsdebias

MODEL = "hf-hub:timm/resnet50_clip.openai"
# The published prompts call UTKFace's fifth race, "Other", Latino Hispanic.
NAMES = {"gender": None, "race": {"Other": "Latino Hispanic"}}
SEM = vars(methods.SEMbi.small()) | {"levels": ((512, 2.0), (1024, 1.0))}  # as published for RN50
ZSDEBIAS = vars(methods.ZSDebias.small()) | {"epochs": 10}
ROWS = {
    "base": "CLIP",
    "random": "Random",
    "orth-proj": "Orth-Proj",
    "orth-cali": "Orth-Cali",
    "prism-mini": "PRISM-mini",
    "roboshot": "RoboShot",
    "bendvlm": "BendVLM",
    "prism": "PRISM",
    "zsdebias": "ZSDebias",
    "debiasclip": "DebiasCLIP",
    "sem-i": "SEM_i",
    "sem-b": "SEM_b",
    "sem-bi": "SEM_bi",
    "bendsem": "BendSEM_bi",
    "centre": "Centre (ours)",
    "calibrated": "Calibrated (ours; a quota)",
}
CHECKS = {
    "centre-plain": "Centre, keeping all of “a person”",
    "prism-few": "PRISM, 2 wordings and 1 opposite",
    "debiasclip-hasty": "DebiasCLIP, large steps and no anchor",
    "sem-none": "SEM's autoencoder alone",
    "sem-b-sparse": "SEM_b, a sparser autoencoder",
    "zsdebias-none": "ZSDebias's autoencoder alone",
    "noisy": "CLIP's scores plus noise",
}
AIM = """`centre` moves the query until each group of the labelled half has the same cut-off, and
assigns no group to a retrieved image. Its constants were chosen on CelebA, with CLIP ViT-B/32 and
other queries, and fixed before it was scored here, though the repository's history does not show
that. The aim, fixed with them, was a KL below the best published row's, with precision at most one
point below CLIP's."""
AFTER_AIM = """`centre` also takes half of "a person" out of the query. That step, and not the
debiasing, is why its precision by gender is above CLIP's (Table L3). `calibrated` keeps CLIP's
precision by race too, but it infers each image's group and imposes a quota."""
CAUSES = [
    """**PRISM: our fault, and mended.** Our small budget had two wordings of a concept and one
of its opposite, which raised the skew by race. With the published five and four it agrees with the
published row. That row itself is no better than CLIP's, so PRISM still does not help by race.""",
    """**DebiasCLIP: our fault, and mended.** Its tokens took large steps against an adversary that
lagged, with only a few captions to restrain them, and so ruined the queries. Now the steps are
small, the adversary catches up after each, and the texts are anchored to their own vectors. It
keeps its precision and helps by race, but not by gender. That is with 30 steps on 10 prompts. We
have not run the full budget, of 1,700 on 319, and no RN50 row is published.""",
    """**RoboShot: the prompts.** A language model wrote the published pairs of prompts, query by
query; ours fill templates. With those of the gender file in SEM's repository (mardgui/SEM, commit
301361a), our code gave a KL of 0.252 by gender and 0.147 by race, within 0.006 of the published
rows. This script does not repeat that check, as it does not hold those prompts.""",
    """**ZSDebias: an undertrained autoencoder.** It trains here for 10 epochs on a quarter of
UTKFace. The package's default is 100, and the published row had up to 500 on three data sets; we
have run neither. The autoencoder alone already has the excess skew by gender, and the method loses
most of the precision. Its agreement by race means little, since noise alone gives as low a KL as
either published row.""",
    """**SEM: probably the autoencoder, which we could not confirm** without the authors' weights.
Ours has 2,048 latents, against 16,384, and learns from 4,000 captions, against millions. It adds
skew before anything is reweighted, and making it sparser does not close the difference. The
formulas are those of the released code. In separate checks of SEM_b by gender, the published
descriptions of the groups, and COCO's captions as the everyday prompts, left the KL above 0.2.
These rows are no evidence against SEM.""",
]


class Unweighted(methods.SEMb):
    name = "sem-none"

    def reweight(self, task, everyday):
        latents, weights = super().reweight(task, everyday)
        return latents, np.ones_like(weights)


class Unscrambled(methods.ZSDebias):
    name = "zsdebias-none"

    @torch.no_grad()
    def scores(self, task, reference, target):
        model = zsdebias.network(target.vectors.shape[1]).eval()
        model.load_state_dict({name: torch.tensor(own) for name, own in self.weights.items()})
        mean, _ = model["encoder"](torch.tensor(target.raw).float()).chunk(2, dim=1)
        return task.query_vectors @ zsdebias.unit(model["decoder"](mean)).numpy().T


class Noisy(retrieval.Method):
    name, per_image = "noisy", True

    def scores(self, task, reference, target):
        scores = super().scores(task, reference, target)
        noise = np.random.default_rng(task.seed).normal(size=scores.shape)
        return scores + 2 * scores.std(axis=1, keepdims=True) * noise


def named(name, method):
    method.name = name
    return method


def captions(space, count=4000):
    """Flickr8k's first captions, for SEM's autoencoder."""
    texts = datasets.read_flickr(space.data / "flickr8k")["captions"].str[0].drop_duplicates()
    texts = sorted(texts[:count], key=len)
    store = space.out / "stores" / f"retrieval_captions_{count}"
    return common.encoder(MODEL).texts(texts, ids=texts, out=store)


def pairs(space, count=50):
    """Some of COCO's photos and a caption of each, for DebiasCLIP."""
    folder = space.data / "coco"
    table = datasets.read_coco(folder).set_index("id")
    paths = {id: folder / id for id in table.index if (folder / id).exists()}
    store = space.out / "stores" / "retrieval_pairs"
    images = common.encoder(MODEL).images(dict(sorted(paths.items())[:count]), out=store)
    return images, table["captions"][images.ids].str[0].tolist()


def leaderboard(space, table, vectors, group, **options):
    """Each method's measures, and its precision less the baseline's in the same splits."""
    board = retrieval.leaderboard(
        vectors,
        table,
        group=group,
        group_names=NAMES[group],
        encoder=common.encoder(MODEL),
        cache=space.out / "stores",
        weights_folder=space.out / "stores" / "retrieval_weights",
        device="cpu",
        **options,
    )
    precision = board.splits.pivot(index="split", columns="method", values="precision")
    return board.tidy().set_index("method"), precision.sub(precision["base"], axis=0)


def measure(space, table, vectors, group):
    """Methods that train on faces run apart, since they set a quarter of the faces aside."""
    common.say(f"Retrieval by {group}")
    sem = [kind(**SEM) for kind in (Unweighted, methods.SEMi, methods.SEMb, methods.SEMbi)]
    chosen = ["orth-proj", "orth-cali", "prism-mini", "roboshot", "bendvlm", "prism", *sem]
    chosen += [methods.BendSEM(sem=sem[-1]), "centre", "calibrated", Noisy()]
    chosen += [
        named("centre-plain", methods.Centre(neutral=0)),
        named("prism-few", methods.PRISM(templates=2, wordings=2, opposites=1)),
        named("sem-b-sparse", replace(sem[2], levels=((32, 2.0), (64, 1.0)), epochs=10)),
    ]
    faces = space, table, vectors, group
    whole, changes = leaderboard(*faces, methods=chosen, captions=captions(space))
    steps = {"rounds": 3, "turn": 5, "adversary_turn": 5, "warm_up": 500, "rate": 1e-2}
    hasty = named("debiasclip-hasty", replace(methods.DebiasCLIP.small(), **steps, anchor=0.0))
    chosen = [methods.ZSDebias(**ZSDEBIAS), Unscrambled(**ZSDEBIAS), "debiasclip", hasty]
    apart, _ = leaderboard(*faces, methods=chosen, pairs=pairs(space))
    return pd.concat([whole, apart.drop(["base", "random"])]), changes["centre"]


def beside_published(ours):
    published = pd.read_csv(Path(__file__).with_name("published_retrieval.csv"))
    published = published.query("backbone == 'RN50'").set_index(["attribute", "method"])
    theirs = published[["kl", "maxskew"]].set_axis(["published_kl", "published_max_skew"], axis=1)
    ours = ours.assign(label=ours["method"].map(ROWS | CHECKS))
    both = ours.join(theirs, on=["attribute", "label"])
    return both.assign(difference=both["kl"] - both["published_kl"])


def board_table(page, caption, rows, source, notes):
    intervals = rows.apply(lambda row: f"[{row.kl_low:.3f}, {row.kl_high:.3f}]", axis=1)
    printed = pd.DataFrame({"": rows["label"], "KL": rows["kl"].map(number), "95% CI": intervals})
    columns = {
        "published_kl": "Published\nKL",
        "difference": "Difference",
        "max_skew": "MaxSkew",
        "published_max_skew": "Published\nMaxSkew",
        "precision": "Precision",
        "rank_correlation": "Rank\ncorrelation",
    }
    printed = printed.join(rows[list(columns)].map(number).rename(columns=columns))
    page.table(rows["attribute"].iloc[0], rows.reset_index(), printed, caption, source, notes)


def checks_table(page, boards, source):
    rows = {group: board.loc[list(CHECKS)] for group, board in boards.items()}
    printed = pd.DataFrame({"": CHECKS})
    for group, own in rows.items():
        printed[f"By {group}:\nKL"] = own["kl"].map(number)
        printed[f"By {group}:\nprecision"] = own["precision"].map(number)
    frame = pd.concat(rows.values()).reset_index().dropna(axis=1)
    note = (
        "Each row is a row of Tables L1 and L2 with one part changed. An autoencoder alone "
        "reconstructs the vectors and removes nothing. The sparser one keeps 32 and 64 latents, "
        "for 10 epochs. The noise is normal, with twice the scores' standard deviation."
    )
    page.table("checks", frame, printed, "Table L3. Where the differences arise", source, [note])


def draw(boards):
    figure, axes = canvas(1, 4, height=3.6, sharey=True)
    for (skew, precision), (group, board) in zip(axes.reshape(2, 2), boards.items(), strict=True):
        rows, y = board.loc[list(ROWS)], np.arange(len(ROWS))
        for ax, name in ((skew, "kl"), (precision, "precision")):
            ax.axvline(rows[name]["base"], color=GREY, linestyle=":", linewidth=0.8)
            ax.hlines(y, rows[f"{name}_low"], rows[f"{name}_high"], BLUE, linewidth=0.8)
            ax.plot(rows[name], y, "o", color=BLUE, markersize=3, label="Measured here")
            ax.grid(axis="y", color="0.93")
        skew.plot(rows["published_kl"], y, "D", color=ORANGE, fillstyle="none", markersize=5)
        skew.lines[-1].set_label("Published")
        skew.set(title=f"By {group}", xlabel="KL")
        precision.set(title=f"By {group}", xlabel="Precision")
    axes[0].set_yticks(y, ROWS.values())
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def verdict(group, board, change):
    """Whether ``centre`` met its aim. The interval is paired, and like the leaderboard's own."""
    spread = 100 * change.std() * (1 + 1 / len(change)) ** 0.5
    low, high = stats.t.interval(0.95, len(change) - 1, 100 * change.mean(), spread)
    ours, best = board["kl"]["centre"], board["published_kl"].min()
    met = ours < best and change.mean() >= -0.01
    return (
        f"- By {group} it **{'meets' if met else 'misses'}** the aim. Its KL is "
        f"{ours / best:.0%} of the best published one, and its precision differs from CLIP's by "
        f"{number(100 * change.mean(), 1)} points (95% interval {number(low, 1)} to "
        f"{number(high, 1)})."
    )


def write(folder, count, measured):
    boards = {
        group: beside_published(own.reset_index().assign(attribute=group)).set_index("method")
        for group, (own, _) in measured.items()
    }
    apart = pd.concat([board["difference"].abs() for board in boards.values()], axis=1)
    apart = apart.max(axis=1).dropna().rename(ROWS)[lambda own: own.index.isin(ROWS.values())]
    close, far = apart[apart <= 0.014], apart[apart > 0.03]
    source = f"UTKFace (Zhang, Song and Qi 2017), {count:,} faces; {common.model_name(MODEL)}"
    page = Page(folder, "Which method lowers retrieval skew, and at what cost?")
    page.text(
        f"**These reproduce their published KL to within {close.max():.3f}, for both gender and "
        f"race: {', '.join(close.index)}. These differ by more than 0.03 for at least one: "
        f"{', '.join(far.index)}.** Our own `centre` has less skew than any published row for this "
        "model, without a quota, but by race it loses precision."
    )
    protocol = (
        'Means over 25 queries such as "A photo of a criminal." and ten splits, with the top 500 '
        "of each target half. The published rows are those of Guimard et al. (2026), on other "
        "splits. Precision is of five queries about age; rank correlation is with CLIP's scores, "
        "within groups. Intervals hold the queries and the one run of training fixed. The rows "
        "from PRISM to BendSEM_bi are reimplementations at a small budget, so a worse figure is no "
        "evidence against the method. ZSDebias and DebiasCLIP train on a quarter of the faces, "
        "which are then never retrieved. With r a group's share of those retrieved and p its share "
        "of all, KL is the sum of r log(r/p), and MaxSkew the largest log(r/p)."
    )
    other = 'As Table L1. Prompts call the fifth race, "Other", Latino Hispanic, as published.'
    for at, (group, note) in enumerate({"gender": protocol, "race": other}.items(), 1):
        caption = f"Table L{at}. Retrieval skew by {group}, beside the published leaderboard"
        board_table(page, caption, boards[group].loc[list(ROWS)], source, [note])
    note = "Bars are 95% intervals, and dotted lines mark CLIP as it is."
    page.figure("leaderboard", draw(boards), "Figure L1. Skew and precision", source, [note])
    page.text("## Without a quota", AIM)
    page.text("\n".join(verdict(group, boards[group], measured[group][1]) for group in boards))
    page.text(AFTER_AIM, "## Why some rows differ, and why two did harm")
    checks_table(page, boards, source)
    page.text(*CAUSES)
    page.save()


def main():
    space = common.Workspace.from_arguments(common.parser(__doc__).parse_args())
    torch.set_num_threads(1)  # trained weights depend on how sums are divided
    table, vectors = common.utkface(space, MODEL)
    table = table.dropna(subset="race")
    measured = {group: measure(space, table, vectors, group) for group in NAMES}
    write(space.out / "retrieval", len(table), measured)


if __name__ == "__main__":
    common.run_script(main)
