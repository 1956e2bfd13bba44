"""Checks of Decomposition.sensitivity: python benchmarks/sensitivity.py [part ...]

The parts are doubleml (which needs that package), populations, cooking and coverage. The tests
import this file's populations and data.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

import gapdecomp
from gapdecomp.decomposition.bounds import Bias, bias_means
from gapdecomp.decomposition.fit import FittedRows
from gapdecomp.decomposition.sample import Cells
from gapdecomp.inputs.rows import Group, prepare

FORMULA = "y ~ d | g"
SCENARIO = {"cf_y": 0.05, "cf_d": 0.08, "rho": 0.9}
COLUMNS = [
    "estimate",
    "lower",
    "upper",
    "conf_low",
    "conf_high",
    "robustness_value",
    "robustness_value_conf",
]


@dataclass(frozen=True)
class Population:
    """A 0/1 outcome over group, measured x, hidden u and arm, worked out without the package."""

    mass: np.ndarray  # P(x, u | group), with a last axis of length 1
    chance: np.ndarray  # P(arm | group, x, u)
    mean: np.ndarray  # E[Y(arm) | group, x, u]
    baseline: bool = True  # whether that term is taken out of effect
    fixed: bool = False  # whether arm 0's outcome is 1 by definition

    @classmethod
    def random(cls, rng, arms=2, *, baseline=True, fixed=False):
        shape = (2, rng.integers(1, 4), 2)
        mass = rng.dirichlet(np.full(shape[1] * 2, 2.0), size=2).reshape(*shape, 1)
        chance = special.softmax(rng.uniform(0.2, 1.5) * rng.normal(size=(*shape, arms)), axis=3)
        mean = rng.uniform(0.02, 0.98, size=chance.shape)
        if fixed:
            mean[..., 0] = 1
        return cls(mass, chance, mean, baseline and not fixed, fixed)

    @classmethod
    def cooking(cls, *, shares=(0.45, 0.15), fixed=False):
        """simulate_cooking's, with kitchen as x and outdoors as u."""
        mass = np.array([[[0.35, 0.3], [0.35, 0]]] * 2)
        outside = np.array([0.02, 0.3])
        cooks = np.c_[(1 - outside) / 0.7, outside / 0.3] * np.array(shares)[:, None]
        cooks = np.stack([cooks, cooks], axis=1)
        without = np.array([[[0.95, 0.95], [0.85, 0]], [[0.92, 0.92], [0.82, 0]]])
        cooking = np.array([[[0.82, 0.45], [0.90, 0]], [[0.72, 0.35], [0.80, 0]]])
        mean = np.stack([np.ones_like(without) if fixed else without, cooking], axis=3)
        return cls(mass[..., None], np.stack([1 - cooks, cooks], axis=3), mean, not fixed, fixed)

    def short(self, axes=(2,)):
        """What the data show without u; with axes (1, 2), without x too."""
        joint = self.mass * self.chance
        in_arm = joint.sum(axes, keepdims=True)
        chance = in_arm / self.mass.sum(axes, keepdims=True)
        mean = (joint * self.mean).sum(axes, keepdims=True) / in_arm
        chance, mean = (np.broadcast_to(part, joint.shape) for part in (chance, mean))
        return Population(self.mass, chance, mean, self.baseline, self.fixed)

    def _average(self, values):
        return (self.mass * values).sum((1, 2))

    def terms(self, shift=0.0):
        """The components, if the mean potential outcomes were moved by ``shift``."""
        p = self._average(self.chance)
        xi = self._average(self.mean) + shift
        covariance = (self._average(self.chance * self.mean) - p * xi).sum(1)
        out = {"baseline": xi[1, 0] - xi[0, 0]} if self.baseline else {}
        out["prevalence"] = (p[1] - p[0]) @ (xi[0] - p[0] @ xi[0])
        out["effect"] = p[1] @ (xi[1] - xi[0]) - out.get("baseline", 0)
        out["selection"] = covariance[1] - covariance[0]
        return out

    def sigma2(self):
        return self._average(self.chance * self.mean * (1 - self.mean)).sum(1)

    def nu2(self, term):
        return (self._coefficients(term) ** 2 * self._average(1 / self.chance)).sum(1)

    def _coefficients(self, term):
        """A term is linear in the potential outcomes, so moving each by 1 gives its coefficient."""
        a = np.zeros((2, self.chance.shape[3]))
        for cell in np.ndindex(a.shape):
            shift = np.zeros_like(a)
            shift[cell] = not (self.fixed and cell[1] == 0)
            a[cell] = self.terms(shift)[term] - self.terms()[term]
        return a

    def scale(self, term):
        return np.sqrt(self.sigma2() * self.nu2(term)).sum()

    def strength(self, term, axes=(2,)):
        """The true cf_y and cf_d of what is hidden, each the larger of the groups'."""
        short = self.short(axes)
        nu2 = self.nu2(term)
        used = nu2 > 1e-20
        # Mean squared differences: the equal differences of mean squares lose digits.
        explained = self._average(self.chance * (self.mean - short.mean) ** 2).sum(1)
        by_arm = self._average(self.chance * (1 / self.chance - 1 / short.chance) ** 2)
        lost = (self._coefficients(term) ** 2 * by_arm).sum(1)
        return {
            "cf_y": (explained / short.sigma2())[used].max(),
            "cf_d": (lost[used] / nu2[used]).max(),
        }

    def table(self):
        """Every possible row, in order of group and arm, with its probability and predictions."""
        short = self.short()
        groups, xs, us, arms = self.chance.shape
        g, d, x, u, y = np.indices((groups, arms, xs, us, 2)).reshape(5, -1)
        mean = self.mean[g, x, u, d]
        w = (self.mass * self.chance)[g, x, u, d] * np.where(y, mean, 1 - mean)
        frame = pd.DataFrame({"g": g, "d": d, "x": x, "y": y, "w": w})
        return frame[w > 0], short.chance[g, x, u][w > 0], short.mean[g, x, u][w > 0]

    def draw(self, n, rng, clusters=0):
        """With clusters, of unequal sizes, the class and the outcome are correlated within each."""
        _, xs, us, _ = self.chance.shape
        g, x, u = np.unravel_index(rng.choice(2 * xs * us, n, p=self.mass.ravel() / 2), (2, xs, us))
        frame = pd.DataFrame({"g": g, "x": x, "u": u, "w": rng.uniform(0.3, 3, n)})
        normal = rng.normal(size=(2, n))
        if clusters:
            frame["c"] = rng.choice(clusters, n, p=rng.dirichlet(np.ones(clusters)))
            shared = rng.normal(size=(2, clusters))[:, frame["c"]]
            normal = np.sqrt(0.8) * normal + np.sqrt(0.2) * shared
        first, second = special.ndtr(normal)
        d = (first[:, None] > self.chance[g, x, u].cumsum(1)[:, :-1]).sum(1)
        return frame.assign(d=d, y=(second < self.mean[g, x, u, d]).astype(int))


def package_scales(population):
    """The package's B for each term, and its limits, from the whole population in any arms."""
    frame, chance, mean = population.table()
    cells = Cells(pd.crosstab(frame["g"], frame["d"]).to_numpy())
    fixed = (0,) if population.fixed else ()
    y, w = frame[["y", "w"]].to_numpy().T
    rows = prepare(frame, [], group=Group("g"))
    fitted = FittedRows(
        rows.keys, rows.positions, cells, y, w >= 0, w, [chance.T], [mean.T], 0, False
    )
    means, _ = bias_means(fitted, None, fixed)
    scales = means.derive(Bias(tuple(population.terms()), cells.arms, fixed, binary=True).define)
    return dict(zip(scales.names, scales.values, strict=True))


def bias_ratios(population):
    """Each term's true bias, as a share of the package's bound at the true strength."""
    scales = package_scales(population)
    short = population.short().terms()
    ratios = {}
    for term, truth in population.terms().items():
        cf_y, cf_d = population.strength(term).values()
        bound = np.sqrt(cf_y * cf_d / (1 - cf_d)) * scales[f"{term}:scale"]
        ratios[term] = abs(truth - short[term]) / bound
    return ratios


def peer_data(balanced):
    """Rows with imperfect predictions. If ``balanced``, each cell's inverse weights average 1."""
    rng = np.random.default_rng(5)
    g = np.arange(1200) % 2
    x, z, noise = rng.normal(size=(3, len(g)))
    d = (rng.random(len(g)) < special.expit(-0.4 + 0.5 * g + 0.7 * x + 0.4 * z)).astype(int)
    y = 0.8 * x + 0.5 * z + d * (0.4 - 0.9 * g + 0.3 * x) + noise
    odds = -0.3 + 0.4 * g + 0.6 * x + 0.3 * z
    for rows in (g == 0, g == 1) if balanced else ():

        def excess(line, own=odds[rows], arm=d[rows]):
            p = special.expit(line[0] + line[1] * own)
            return np.mean(arm / p) - 1, np.mean((1 - arm) / (1 - p)) - 1

        line = optimize.fsolve(excess, [0, 1], xtol=1e-12)
        odds[rows] = line[0] + line[1] * odds[rows]
    untreated = 0.7 * x + 0.5 * z
    predictions = pd.DataFrame(
        {
            "propensity": special.expit(odds),
            "untreated": untreated,
            "treated": untreated + 0.3 - 0.8 * g + 0.2 * x,
        }
    )
    return pd.DataFrame({"y": y, "d": d, "g": g, "x": x, "z": z}), predictions


def peer_model(frame, predictions, group, *, normalise=False, clip=1e-12):
    import doubleml
    from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor, PSProcessorConfig

    rows = (frame["g"] == group).to_numpy()
    model = doubleml.DoubleMLIRM(
        doubleml.DoubleMLData(frame[rows], "y", "d", ["x", "z"]),
        DMLDummyRegressor(),
        DMLDummyClassifier(),
        normalize_ipw=normalise,
        ps_processor_config=PSProcessorConfig(clipping_threshold=clip),
    )
    names = {"ml_m": "propensity", "ml_g0": "untreated", "ml_g1": "treated"}
    given = {theirs: predictions[[ours]].to_numpy()[rows] for theirs, ours in names.items()}
    return model.fit(external_predictions={"d": given})


def peer_figures(frame, predictions, **options):
    """DoubleML's figures in the layout of by_group()."""
    rows = []
    for group in (1, 0):
        model = peer_model(frame, predictions, group, **options)
        found = model.sensitivity_analysis(**SCENARIO).sensitivity_params
        ends = [found[part][side] for part in ("theta", "ci") for side in ("lower", "upper")]
        rows.append(np.concatenate([model.coef, *ends, found["rv"], found["rva"]]))
    return pd.DataFrame(rows, columns=COLUMNS)


def errors_of_bounds():
    """Each side's standard error: ours, DoubleML's, and by a jackknife of DoubleML's own bounds."""
    frame, predictions = peer_data(balanced=True)
    ours = gapdecomp.decompose(FORMULA, frame, nuisance=predictions).sensitivity(**SCENARIO)
    found = {}
    for name, table in (("ours", ours.by_group()), ("DoubleML", peer_figures(frame, predictions))):
        margins = table[["conf_low", "conf_high"]].to_numpy() - table[["lower", "upper"]].to_numpy()
        found[name] = np.abs(margins[0]) / special.ndtri(0.95)
    model = peer_model(frame, predictions, 1)
    parts = model.sensitivity_elements
    scores = [
        model.psi_elements["psi_b"],
        *(parts[k] + parts[f"psi_{k}"] for k in ("sigma2", "nu2")),
    ]
    effect, sigma2, nu2 = ((own.sum() - own.ravel()) / (own.size - 1) for own in scores)
    cf_y, cf_d, rho = SCENARIO.values()
    reach = rho * np.sqrt(cf_y * cf_d / (1 - cf_d) * sigma2 * nu2)
    found["jackknife"] = np.sqrt(
        (len(effect) - 1) * np.var([effect - reach, effect + reach], axis=1)
    )
    print(f"\nStandard errors in group 1:\n{pd.DataFrame(found, ['lower', 'upper'])}")


def against_doubleml():
    from doubleml.utils import gain_statistics

    def with_width(table):
        return table[COLUMNS].assign(half_width=(table["upper"] - table["lower"]) / 2)

    def gaps(result, theirs):
        return (with_width(result.sensitivity(**SCENARIO).by_group()) - with_width(theirs)).abs()

    found = {}
    for name, balanced in (("supplied, weights average 1", True), ("supplied, raw", False)):
        frame, predictions = peer_data(balanced)
        theirs = peer_figures(frame, predictions)
        print(f"DoubleML's figures ({name}):\n{theirs.round(10).to_numpy().tolist()}")
        found[name] = gaps(gapdecomp.decompose(FORMULA, frame, nuisance=predictions), theirs).max()
    full = gapdecomp.decompose(FORMULA, frame, covariates=["x", "z"], clip=0.1)
    for normalise in (False, True):
        theirs = peer_figures(frame, full.fit.predictions(), normalise=normalise, clip=0.1)
        found[f"default, clip=0.1, normalize_ipw={normalise}"] = gaps(full, theirs).max()
    print("\nThe larger absolute difference of the two groups:")
    print(pd.DataFrame(found).T.to_string(float_format="{:.1e}".format))

    errors_of_bounds()

    short = gapdecomp.decompose(FORMULA, frame, covariates=["x"], clip=0.1)
    ours = full.sensitivity(benchmark="z").benchmarks.tail(2)[["cf_y", "cf_d", "rho", "change"]]
    theirs = []
    for group in (1, 0):
        fits = (peer_model(frame, r.fit.predictions(), group, clip=0.1) for r in (full, short))
        theirs.append(np.concatenate(list(gain_statistics(*fits).values())))
    print(f"\nbenchmark='z', ours and then DoubleML's:\n{ours.to_numpy()}\n{np.array(theirs)}")


def populations(count=1000):
    rng = np.random.default_rng(0)
    rows = {}
    kinds = {"baseline": {}, "no baseline": {"baseline": False}, "fixed arm": {"fixed": True}}
    for arms in (2, 3, 6):
        for kind, options in kinds.items():
            ratios = [bias_ratios(Population.random(rng, arms, **options)) for _ in range(count)]
            rows[f"{arms} arms, {kind}"] = pd.DataFrame(ratios).max()
    print(f"The largest bias as a share of its bound, in {count:,} populations a line:")
    table = pd.DataFrame(rows).T
    print(f"{table.round(3).to_string()}\nThe largest of all: {table.max(axis=None):.12f}")


def cooking(n=20_000, runs=200):
    population = Population.cooking()
    strength = population.strength("selection")
    truth = population.terms()["selection"]
    rows = []
    for seed in range(runs):
        frame = gapdecomp.datasets.simulate_cooking(n, rng=seed)
        result = gapdecomp.decompose("correct ~ cooking | gender", frame, covariates="kitchen")
        rows.append(result.sensitivity(**strength).tidy().iloc[-1][COLUMNS[:3]].astype(float))
    table = pd.DataFrame(rows)
    held = ((table["lower"] <= truth) & (truth <= table["upper"])).sum()
    print(f"With outdoors hidden: {strength}. The true selection is {truth:.4f}.")
    print(f"The bounds hold it in {held} of {runs} samples. Means:\n{table.mean().round(4)}")


def coverage(n=4000, runs=1000, strength=0.1):
    """How often each one-sided 95% limit is outside the population's own bound."""
    usual = Population.cooking()
    designs = {
        "default": (usual, {}),
        "no covariates": (usual, {"covariates": None}),
        "parametric": (usual, {"method": "parametric"}),
        "weights": (usual, {"weights": "w"}),
        "60 clusters": (usual, {"cluster": "c"}),
        "fixed arm": (Population.cooking(fixed=True), {"untreated_outcome": 1}),
        "equal prevalence": (Population.cooking(shares=(0.3, 0.3)), {}),
        "rare class": (Population.cooking(shares=(0.05, 0.02)), {}),
    }
    rng = np.random.default_rng(0)
    rows = {}
    for name, (population, options) in designs.items():
        options = {"covariates": "x", **options}
        short = population.short((2,) if options["covariates"] else (1, 2))
        centre = pd.Series(short.terms())
        reach = strength / np.sqrt(1 - strength) * centre.index.map(short.scale).to_numpy()
        limits = package_scales(population)
        lower = np.maximum(centre - reach, [limits[f"{term}:least"] for term in centre.index])
        upper = np.minimum(centre + reach, [limits[f"{term}:most"] for term in centre.index])
        covered = []
        for _ in range(runs):
            frame = population.draw(n, rng, 60 if "cluster" in options else 0)
            result = gapdecomp.decompose(FORMULA, frame, **options)
            table = result.sensitivity(cf_y=strength, cf_d=strength).tidy().set_index("term")
            covered.append([table["conf_low"] <= lower, upper <= table["conf_high"]])
        pairs = 100 * np.mean(covered, axis=0).T
        rows[name] = pd.Series([f"{low:.1f} / {high:.1f}" for low, high in pairs], centre.index)
    print(f"Coverage of the lower / upper bound, in %: {runs:,} samples of {n:,} rows")
    print(pd.DataFrame(rows).T.fillna("").to_string())


if __name__ == "__main__":
    parts = {
        "doubleml": against_doubleml,
        "populations": populations,
        "cooking": cooking,
        "coverage": coverage,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    for part in parser.parse_args().parts:
        parts[part]()
        print(flush=True)
