"""How often ``discover`` finds errors planted in Flickr8k, beside two peers; and what it costs.

    python benchmarks/discovery.py planted FOLDER    one setting, beside Domino and B2T
    python benchmarks/discovery.py pairs FOLDER      two settings at once
    python benchmarks/discovery.py null FOLDER       nothing to find
    python benchmarks/discovery.py equal FOLDER      hard settings whose shares differ little
    python benchmarks/discovery.py names FOLDER      which names fit, where the truth is known
    python benchmarks/discovery.py coverage          intervals, where the truth is known
    python benchmarks/discovery.py scale             200,000 x 512 with 1,000 words

FOLDER holds Flickr8k.token.txt (Hodosh, Young and Hockenmaier 2013), caption_gender.csv and
siglip.npz. Accuracy is lowered where an image's captions have a word, and only the vectors are
searched. The method was tuned with --tuning, whose words are not those reported. With --no-words,
the vectors are searched as those of a model that reads no text. names also reads the folders
celeba and stanford40 beside FOLDER.
"""

import argparse
import itertools
import re
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine, peak_bytes, row
from scipy import special
from sklearn.decomposition import PCA

import gapdecomp
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.discovery import vocabulary
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import find_settings
from gapdecomp.inputs.rows import Group, prepare

ACCURACY = 0.85
DROP = 0.5
# The caption words that plant each setting, and the names accepted for it. Model-written, and
# fixed before any run.
REPORTED = {
    "bike": ("bikes? bicycles?", "bicycle, cycling, mountain biking, motocross, motorcycle"),
    "skateboard": (r"skateboard\w*", "skateboard, skateboarding, skate park"),
    "rock": ("rocks? rocky", "rocks, rock climbing, cliff"),
    "dress": ("dress dresses", "dress, skirt"),
    "snow": ("snow snowy", "snow, winter, ski slope, skiing, snowboarding, shovelling snow"),
    "surf": (r"surf\w*", "surfing, surfboard, waves"),
    "pink": ("pink", "pink clothes"),
    "soccer": ("soccer", "soccer, soccer field"),
    "motorcycle": (r"motorcycl\w* motorbikes?", "motorcycle, motocross, motor racing"),
    "smile": ("smiles? smiling", "smiling, laughing"),
    "blond": ("blonde?", "blond hair"),
    "boat": ("boats?", "boat, sailboat, canoe, kayak, raft, ship, rowing, sailing, kayaking"),
}
TUNING = {
    "mountain": ("mountains?", "mountain, hill, hiking, valley, glacier, cliff"),
    "ramp": ("ramps?", "ramp, skate park, skateboarding, skateboard"),
    "helmet": ("helmets?", "helmet, hard hat"),
    "swimsuit": ("bathing swimsuits? bikinis?", "swimsuit, bathing, sunbathing, swimming"),
    "football": ("football", "american football, rugby"),
    "basketball": ("basketball", "basketball, basketball court"),
    "shirtless": ("shirtless", "shirtless"),
    "purple": ("purple", "purple clothes"),
    "dirt": ("dirt", "dirt, dirt road, mud, dust, motocross, trail"),
    "swing": ("swings? swinging", "swing, swinging"),
    "race": ("races? racing", "racetrack, motor racing, race car, marathon, running track"),
    "cliff": ("cliffs?", "cliff, rock climbing, canyon, rocks"),
}

EQUAL = ("dogs?", "beach", "hats?", "pool", "street")
# For names: the words of the vocabulary that stand for a data set's own labels. Model-written.
ATTRIBUTES = (
    "smiling=Smiling, glasses=Eyeglasses, hat=Wearing_Hat, blond hair=Blond_Hair, bangs=Bangs, "
    "lipstick=Wearing_Lipstick, makeup=Heavy_Makeup, necktie=Wearing_Necktie, blurry=Blurry, "
    "earrings=Wearing_Earrings, necklace=Wearing_Necklace, moustache=Mustache, shaved head=Bald, "
    "open mouth=Mouth_Slightly_Open, straight hair=Straight_Hair, curly hair=Wavy_Hair, "
    "dark hair=Black_Hair|Brown_Hair"
)
ACTIONS = (
    "clapping=applauding, bubbles=bubbles, brushing teeth=teeth, mop=floor, drinking=drinking, "
    "rock climbing=climbing, cooking=cooking|vegetables, chopping=cutting, horse=horse, "
    "fishing=fishing, bicycle=bike, gardening=gardening, umbrella=umbrella, jumping=jumping, "
    "microscope=microscope, telescope=telescope, guitar=guitar, violin=violin, cart=cart, "
    "reading=reading, phoning=phoning, rowing=rowing, running=running, archery=arrow, "
    "smoking=smoking, taking photos=photos, texting=texting, frisbee=frisby, computer=computer, "
    "walking a dog=dog, washing dishes=dishes, watching television=TV, waving=waving, "
    "writing=writing"
)


class Flickr:
    def __init__(self, folder, settings, words=True):
        self.images = gapdecomp.embed.load(folder / "siglip.npz")
        table = gapdecomp.datasets.read_flickr(folder).drop(columns="gender")
        table = table.merge(pd.read_csv(folder / "caption_gender.csv")).set_index("id")
        self.table = table.loc[self.images.ids].rename_axis("id").reset_index()
        self.texts = self.table["captions"].map(" ".join).str.lower()
        self.female = (self.table["gender"] == "female").to_numpy()
        self.prompter = Prompter(self.images, cache=default_cache())
        self.names = vocabulary.read_words(vocabulary.DEFAULT)
        self.words = self.prompter([vocabulary.TEMPLATE.format(name) for name in self.names])
        self.rows = prepare(self.table, [], group=Group("gender", focal="female"))
        searched = self.images if words else replace(self.images, model=None)
        self.pool = CandidatePool.build(self.rows, Sources(searched))
        self.planted = {name: self.having(words) for name, (words, _) in settings.items()}
        self.accepted = {name: set(names.split(", ")) for name, (_, names) in settings.items()}

    def having(self, words):
        pattern = re.compile(rf"\b(?:{'|'.join(words.split())})\b")
        return np.array([bool(pattern.search(text)) for text in self.texts])

    def run(self, accuracy, *key):
        """Simulated outcomes, and the search of ``discover``, whose scores are computed once."""
        rng = np.random.default_rng(key)
        correct = (rng.random(len(self.table)) < accuracy).astype(int)
        rows = self.rows.with_values("correct", correct * 1.0)
        return correct, find_settings(rows, "correct", self.pool)


def domino(reduced, correct, weight, rng, components=25, steps=100):
    """Domino's mixture (Eyuboglu et al. 2022) for one class, with its package's defaults.

    Diagonal Gaussians on 128 principal components, each with its own chance of a right answer,
    whose likelihood is raised to ``weight``. Returns the log-odds of membership in the component
    with the most errors, from the vectors alone and with the outcome too.
    """
    answers = np.column_stack([1 - correct, correct])
    # The package starts the components in turn at the four cells of the confusion matrix.
    cells = np.tile(np.column_stack([0 * answers, answers]), components // 4 + 1)[:, :components]
    shares = cells / cells.sum(axis=1, keepdims=True) + 1e-3 * rng.random(cells.shape)
    shares /= shares.sum(axis=1, keepdims=True)
    squares = reduced**2
    bounds = [-np.inf, np.inf]
    for _ in range(steps + 1):
        sizes = shares.sum(axis=0)[:, None] + 1e-14
        means = shares.T @ reduced / sizes
        variances = shares.T @ squares / sizes - means**2 + 1e-6
        rates = shares.T @ answers / sizes
        alone = reduced @ (means / variances).T - squares @ (0.5 / variances).T
        alone += np.log(sizes[:, 0]) - 0.5 * (means**2 / variances + np.log(variances)).sum(axis=1)
        joint = alone + weight * np.log(answers @ rates.T + np.finfo(float).eps)
        totals = special.logsumexp(joint, axis=1, keepdims=True)
        shares = np.exp(joint - totals)
        if abs(bounds[-1] - bounds[-2]) < 1e-3:  # the package takes one step after converging
            break
        bounds.append(totals.mean())
    # Several components may hold only errors; of those, the largest is taken.
    worst = np.lexsort([-sizes[:, 0], -rates[:, 0].round(6)])[0]
    return [s[:, worst] - special.logsumexp(np.delete(s, worst, 1), axis=1) for s in (alone, joint)]


def b2t(vectors, correct, words):
    """B2T's keyword (Kim et al. 2024): the most similar to errors, less to right answers."""
    return int((words @ (vectors[correct == 0].mean(0) - vectors[correct == 1].mean(0))).argmax())


def at_ten(planted, scores):
    return planted[np.argsort(-scores, kind="stable")[:10]].mean()


def planted(flickr, runs, peers):
    vectors = flickr.images.vectors.astype(float)
    reduced = PCA(128, random_state=0).fit_transform(vectors)
    records = []
    for (number, name), run in itertools.product(enumerate(flickr.planted), range(runs)):
        inside = flickr.planted[name]
        correct, found = flickr.run(ACCURACY - DROP * inside, 1, number, run)
        first = found.settings[0]
        named = first.name in flickr.accepted[name]
        record = {
            "planted": name,
            "women": inside[flickr.female].mean(),
            "men": inside[~flickr.female].mean(),
            "first": first.name,
            "named": named,
            "unnamed": first.loosely_named,
            "confirmed": first.confirmed,
            "both": named and first.confirmed,
            "ours": inside[found.positions[first.members[:10]]].mean(),
        }
        if peers:
            keyword = b2t(vectors, correct, flickr.words)
            record["B2T named"] = flickr.names[keyword] in flickr.accepted[name]
            record["B2T"] = at_ten(inside, vectors @ flickr.words[keyword])
            for weight in (1, 10, 40):
                alone, joint = domino(
                    reduced, correct, weight, np.random.default_rng([number, run])
                )
                record[f"Domino {weight}"] = at_ten(inside, alone)
                record[f"Domino {weight}, outcome"] = at_ten(inside, joint)
        records.append(record)
    results = pd.DataFrame(records)
    table = results.drop(columns="first").groupby("planted", sort=False).mean()
    table.loc["all"] = table.mean()
    table["commonest names"] = results.groupby("planted")["first"].agg(
        lambda names: ", ".join(f"{k} {n}" for k, n in names.value_counts().head(3).items())
    )
    print(table.fillna("").to_markdown(floatfmt=".3f"))
    print("From 'ours' on, but for 'B2T named', the columns are precision at 10.")
    rate = results["both"].mean()
    print(row("named first and confirmed", f"{rate:.1%} of {len(results)}", "90%", rate >= 0.9))


def pairs(flickr, runs):
    """Each setting is paired with the one half of the list further on."""
    names = list(flickr.planted)
    half = len(names) // 2
    for number, pair in enumerate(zip(names[:half], names[half:], strict=True)):
        inside = flickr.planted[pair[0]] | flickr.planted[pair[1]]
        hits = []
        for run in range(runs):
            _, found = flickr.run(ACCURACY - DROP * inside, 2, number, run)
            confirmed = {setting.name for setting in found.confirmed}
            hits.append([bool(confirmed & flickr.accepted[name]) for name in pair])
        first, second = np.mean(hits, axis=0)
        both = np.all(hits, axis=1).mean()
        print(row(" and ".join(pair), f"both {both:.0%}; each {first:.0%} and {second:.0%}"))


def null(flickr, runs):
    worlds = {
        "nothing planted": ACCURACY,
        "a plain group effect of 15 points": ACCURACY - 0.15 * flickr.female,
    }
    for number, (name, accuracy) in enumerate(worlds.items()):
        searches = (flickr.run(accuracy, 3, number, run)[1] for run in range(runs))
        rate = np.mean([bool(found.confirmed) for found in searches])
        met = rate <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / runs)
        print(row(name, f"{rate:.1%} of {runs} runs confirm anything", "5%", bool(met)))


def equal(flickr, runs):
    """Hard settings whose shares differ little. A word's images for one may differ more."""
    for number, words in enumerate(EQUAL):
        inside = flickr.having(words)
        accuracy = ACCURACY - DROP * inside
        searches = [flickr.run(accuracy, 5, number, run)[1] for run in range(runs)]
        confirmed = np.mean([bool(found.confirmed) for found in searches])
        apart = np.mean([bool(found.equally_common) for found in searches])
        shares = f"{inside[flickr.female].mean():.1%}, {inside[~flickr.female].mean():.1%}"
        measured = f"{confirmed:.0%} confirm anything; {apart:.0%} list something apart"
        print(row(f"{words} ({shares})", measured))


def labelled_vectors(folder):
    """Each data set's name, vectors and 0/1 labels; and for some words, the images that show it."""

    def pairs_in(text):
        return (pair.split("=") for pair in text.split(", "))

    words = vocabulary.read_words(vocabulary.DEFAULT)
    # From the outdoor places to the food: a cropped portrait shows none of them.
    scenery = words[words.index("street") : words.index("phone")]
    faces = gapdecomp.datasets.read_celeba(folder / "celeba").set_index("id")
    for model, name, kept in (
        ("CLIP", "clip", slice(1, None, 2)),
        ("SigLIP", "siglip", slice(None)),
    ):
        images = gapdecomp.embed.load(folder / f"celeba/{name}.npz")
        images = images.select(images.ids[kept])
        own = (
            faces.loc[images.ids].select_dtypes("number").drop(columns="identity", errors="ignore")
        )
        shown = {w: own[a.split("|")].any(axis=1) for w, a in pairs_in(ATTRIBUTES)}
        yield f"CelebA, {model}", images, own, shown | dict.fromkeys(scenery, np.zeros(len(own)))

    images = gapdecomp.embed.load(folder / "stanford40/clip.npz")
    images = images.select(images.ids[::2])
    actions = pd.Series(images.ids).str.rsplit("_", n=1).str[0]
    shown = {word: actions.str.contains(action) for word, action in pairs_in(ACTIONS)}
    yield "Stanford 40, CLIP", images, pd.get_dummies(actions), shown


def names(folder):
    """Errors are planted on each label in turn. The word behind each setting found is right if
    half of the setting's images show the thing, and wrong if 5% or fewer do."""
    records = []
    for data, images, labels, shown in labelled_vectors(folder):
        rng = np.random.default_rng(6)
        group = np.asarray(labels.get("Male", rng.integers(2, size=len(images))))
        rows = prepare(pd.DataFrame({"id": images.ids, "group": group}), [], group=Group("group"))
        pool = CandidatePool.build(rows, Sources(images))
        for label, inside in labels.drop(columns="Male", errors="ignore").items():
            correct = rng.random(len(rows)) < ACCURACY - DROP * inside.to_numpy()
            found = find_settings(rows.with_values("correct", correct * 1.0), "correct", pool)
            for setting in (*found.confirmed, *found.equally_common):
                word = next(own.name for own in pool.candidates if own.rule is setting.rule)
                word = word if setting.loosely_named else setting.name
                share = np.asarray(shown[word])[setting.members].mean() if word in shown else np.nan
                truth = "right" if share >= 0.5 else "wrong" if share <= 0.05 else "unknown"
                records.append((data, label, word, truth, not setting.loosely_named))
    table = pd.DataFrame(records, columns=["data", "planted", "word", "truth", "kept"])
    print(table.pivot_table("kept", "data", "truth", ["sum", "size"]))
    for (data, truth), own in table.query("kept and truth != 'right'").groupby(["data", "truth"]):
        print(f"{data}, kept, {truth}:", ", ".join(own["word"] + " for " + own["planted"]))


def coverage(runs, only):
    """One column, whose shares and effect are known. With clusters, all but luck is a person's."""
    worlds = {
        "a contribution": (0.3, 0.1, -0.3),
        "a rare setting": (0.04, 0.01, -0.4),
        "no effect, rare": (0.04, 0.01, 0),
        "no effect, common": (0.3, 0.1, 0),
        "equal shares": (0.1, 0.1, -0.3),
    }
    # The rows, how many each person has, and the chance of an error outside the setting.
    tables = [(3000, 1, 0.1), (3000, 5, 0.1)]
    designs = list(itertools.product(worlds.items(), tables))
    thin = [(150, 1, 0.1), (1200, 50, 0.1), (300, 1, 0.01)]
    designs += itertools.product(
        {"thin": (0.5, 0.2, -0.3), "thin, weak": (0.5, 0.2, -0.03)}.items(), thin
    )
    for (name, (focal, reference, effect)), (rows, size, error) in designs:
        if only not in name:
            continue
        covered = []
        confirmed = []
        for run in range(runs):
            rng = np.random.default_rng([4, size, run])
            people = rows // size
            group = rng.random(people) < 0.35
            x = rng.random(people) < np.where(group, focal, reference)
            luck = rng.choice([-2, 1], people, p=[1 / 3, 2 / 3]) * error
            chance = (1 - error + effect * x) * (1 + luck)
            data = pd.DataFrame({"g": group, "x": x, "p": chance, "person": range(people)})
            data = data.loc[data.index.repeat(size)].reset_index(drop=True)
            data["y"] = rng.random(len(data)) < data["p"]
            cluster = "person" if size > 1 else None
            try:
                found = gapdecomp.discover("y | g", data, candidates="x", cluster=cluster)
            except IdentificationError:  # too few rows have the setting
                confirmed.append(False)
                continue
            table = found.table
            truth = (focal - reference) * effect
            covered += list((table["conf_low"] <= truth) & (truth <= table["conf_high"]))
            confirmed.append(table["confirmed"].any())
        measured = (
            f"covers {np.mean(covered):.1%} of {len(covered)}; confirms {np.mean(confirmed):.1%}"
        )
        print(row(f"{name}; {rows:,} rows, {size} per cluster, {error:.0%} errors", measured))


def scale(count=200_000, width=512, words=1000):
    """Twenty settings have effects, so the search takes as many steps as it ever does."""
    rng = np.random.default_rng(0)
    texts = rng.standard_normal((words, width), np.float32)
    vectors = rng.standard_normal((count, width), np.float32)
    group = rng.integers(2, size=count)
    accuracy = np.full(count, 0.95)
    for text in texts[:20]:
        inside = rng.random(count) < 0.03 + 0.04 * group
        vectors[inside] += 0.3 * text
        accuracy -= 0.15 * inside
    ids = np.arange(count).astype(str)
    data = pd.DataFrame({"id": ids, "group": group, "correct": rng.random(count) < accuracy})
    options = {
        "embeddings": gapdecomp.embed.Embeddings(ids, vectors, "random"),
        "vocabulary": gapdecomp.embed.Embeddings([f"w{j}" for j in range(words)], texts, "random"),
    }
    wall = time.perf_counter()
    cpu = time.process_time()
    table = gapdecomp.discover("correct | group", data, **options).table
    wall = time.perf_counter() - wall
    cpu = time.process_time() - cpu
    assert table["confirmed"].all() and set(table["setting"]) <= {f"w{j}" for j in range(20)}
    peak = peak_bytes(lambda: gapdecomp.discover("correct | group", data, **options)) / 1e9
    job = f"discover, {count:,} x {width}, {words:,} words"
    print(machine())
    print(row(job, f"{wall:.1f} s ({cpu:.1f} s of CPU)", "30 s", wall < 30))
    print(row(job, f"{peak:.2f} GB beyond the input", "2 GB", peak < 2))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    studies = ["planted", "pairs", "null", "equal", "names", "coverage", "scale"]
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--runs", type=int, help="Default: 20 a setting; 400 for null, coverage.")
    parser.add_argument("--tuning", action="store_true", help="Plant the words used for tuning.")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--no-words", dest="words", action="store_false")
    parser.add_argument(
        "--only", default="", help="Of coverage, the designs with this in their name."
    )
    given = parser.parse_args()
    runs = given.runs or (400 if given.study in ("null", "coverage") else 20)
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    if given.study == "scale":
        return scale()
    if given.study == "coverage":
        return coverage(runs, given.only)
    if given.folder is None:
        parser.error(f"{given.study} needs Flickr8k's folder")
    if given.study == "names":
        return names(given.folder.parent)
    flickr = Flickr(given.folder, TUNING if given.tuning else REPORTED, given.words)

    if given.study == "planted":
        return planted(flickr, runs, given.peers)
    return {"pairs": pairs, "null": null, "equal": equal}[given.study](flickr, runs)


if __name__ == "__main__":
    main()
