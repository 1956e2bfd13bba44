"""The bootstrap engine. A replicate is a vector of row weights; a statistic maps many at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import BootstrapWarning, GapDecompError, IdentificationError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import batches, check_jobs, gather, root_seed, stream
from gapdecomp.inputs import arguments

INTERVALS = ("percentile", "basic", "normal", "bca")
MAX_FAILED = 0.10
_BLOCK_CELLS = 160_000
_BATCH_DRAWS = 64
_BATCH_CELLS = 2**22
Statistic = Callable[[Array], Array]
Codes = Array | None  # one for each row


class Resampler:
    """Draws rows, or whole clusters, with replacement; within strata if no cluster spans two.

    The draws are added up over the rows that share one of the codes in ``merged``.
    """

    def __init__(
        self, rows: int, clusters: Codes = None, strata: Codes = None, merged: Codes = None
    ) -> None:
        units = np.arange(rows) if clusters is None else np.unique(clusters, return_inverse=True)[1]
        layer = np.zeros(units.max() + 1, dtype=np.intp)
        if strata is not None:
            layer[units] = strata
            if (layer[units] != strata).any():
                layer[:] = 0
        self._sizes = [int(size) for size in np.bincount(layer) if size]
        slots = np.argsort(np.argsort(layer, kind="stable"))[units]  # each row's unit, as drawn
        merged = np.arange(rows) if merged is None else merged
        self._members = None
        if not (np.array_equal(slots, merged) and len(layer) == rows):
            self._members = sparse.csr_array((np.ones(rows), (merged, slots)))
        # Blocks depend on the data alone, so the draws are the same for any number of workers.
        self._block = int(np.clip(_BLOCK_CELLS // rows, 1, 250))
        together = min(_BATCH_DRAWS, _BATCH_CELLS // (int(merged.max()) + 1))
        self.batch = self._block * max(1, together // self._block)  # enough to make products pay

    def weights(self, seed: np.random.SeedSequence, block: int) -> Array:
        """How often each row is drawn, in each replicate of one block."""
        rng = stream(seed, block)
        by_stratum = []
        for size in self._sizes:
            picks = rng.integers(size, size=(self._block, size))
            picks += size * np.arange(self._block)[:, None]
            by_stratum.append(np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape))
        counts = np.concatenate(by_stratum, axis=1, dtype=float)
        return counts if self._members is None else np.asarray((self._members @ counts.T).T)

    def evaluate(self, statistic: Statistic, seed: np.random.SeedSequence, draws: range) -> Array:
        """In these replicates, of which the first starts a ``batch``."""
        out = []
        for start in draws[:: self.batch]:
            stop = min(start + self.batch, draws.stop)
            blocks = range(start // self._block, math.ceil(stop / self._block))
            weights = np.concatenate([self.weights(seed, block) for block in blocks])
            with np.errstate(all="ignore"):
                out.append(statistic(np.ascontiguousarray(weights[: stop - start])))
        return np.concatenate(out)


@dataclass(frozen=True)
class Bootstrap:
    """How an analysis resamples. With no ``draws`` it does not."""

    draws: int
    interval: str
    seed: np.random.SeedSequence
    n_jobs: int | None
    progress: bool

    @classmethod
    def read(cls, draws: Any, interval: Any, rng: Seed, n_jobs: Any, progress: bool) -> Self:
        if isinstance(draws, bool):
            raise GapDecompError(f"bootstrap is a number of draws, such as 2000 or 0, not {draws}.")
        count = arguments.count(draws, "bootstrap", high=limits.DRAWS)
        if count == 1:
            raise GapDecompError("bootstrap needs at least 2 draws; 1000 or more is usual.")
        arguments.choice(interval, "interval", INTERVALS)
        if interval not in ("percentile", "normal") and not count:
            raise GapDecompError(f"interval={interval!r} needs draws: set bootstrap, say to 2000.")
        check_jobs(n_jobs)
        return cls(count, interval, root_seed(rng), n_jobs, progress)

    def run(
        self, statistic: Statistic, resampler: Resampler, cause: str, required: Sequence[bool] = ()
    ) -> tuple[Array, Diagnostics]:
        """One row of statistics per successful replicate, and a warning if any failed.

        A replicate fails if a statistic flagged as ``required`` (by default, any) is not finite;
        ``cause`` says what usually brings that about.
        """
        job, size = partial(resampler.evaluate, statistic, self.seed), resampler.batch
        runs = batches(math.ceil(self.draws / size))
        tasks = [range(self.draws)[run.start * size : run.stop * size] for run in runs]
        done = gather(job, tasks, self.n_jobs, label="bootstrap", progress=self.progress)
        out = np.concatenate(done)
        needed = out[:, np.array(required)] if required else out
        failed = ~np.isfinite(needed).all(axis=1)
        if not failed.any():
            return out, ()
        wording = "{failed:,} of {draws:,} bootstrap replicates failed ({cause})"
        values = {"failed": int(failed.sum()), "draws": self.draws, "cause": cause}
        if failed.mean() > MAX_FAILED:
            raise IdentificationError(
                f"{wording.format(**values)}, more than the {MAX_FAILED:.0%} allowed. The data are "
                "too thin to bootstrap: add rows, merge rare levels, or set bootstrap=0."
            )
        lost = warning(BootstrapWarning, "failed_draws", wording + " and were left out.", **values)
        return out[~failed], (lost,)


def inference_fact(estimates: Estimates, analytic: str, scheme: str, clustered: str | None) -> str:
    if estimates.draws is None:
        finite = np.ndim(estimates.df) == 0 and np.isfinite(estimates.df)
        how = analytic + (f", t({estimates.df:g})" if finite else "")
        if np.ndim(estimates.df):
            how += ", t with each term's degrees of freedom"
    else:
        how = f"{scheme}, {len(estimates.draws):,} draws, {estimates.interval} intervals"
        if estimates.interval != "normal":
            how += f" (no p-value can be under {2 / (len(estimates.draws) + 1):.2g})"
    return how + (f"; {clustered}" if clustered else "")
