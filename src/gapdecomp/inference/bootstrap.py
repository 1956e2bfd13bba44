"""The bootstrap engine. A replicate is a vector of row weights; a statistic maps many at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import BootstrapWarning, GapDecompError, IdentificationError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.jobs import batches, check_jobs, gather, root_seed, stream
from gapdecomp.inputs import arguments

INTERVALS = ("percentile", "basic", "normal", "bca")
MAX_FAILED = 0.10
_BLOCK_CELLS = 160_000
_BATCH_DRAWS = 64
_BATCH_CELLS = 2**22


class Resampler:
    """Draws rows, or whole clusters, with replacement; within strata if no cluster spans two."""

    def __init__(
        self, rows: int, clusters: Array | None = None, strata: Array | None = None
    ) -> None:
        units = np.arange(rows) if clusters is None else np.unique(clusters, return_inverse=True)[1]
        layer = np.zeros(units.max() + 1, dtype=np.intp)
        if strata is not None:
            layer[units] = strata
            if (layer[units] != strata).any():
                layer[:] = 0
        self.rows = rows
        self._sizes = [int(size) for size in np.bincount(layer) if size]
        self.slots = np.argsort(np.argsort(layer, kind="stable"))[units]  # each row's unit
        self._in_order = np.array_equal(self.slots, np.arange(rows))
        # Blocks depend on the data alone, so the draws are the same for any number of workers.
        self.block = int(np.clip(_BLOCK_CELLS // rows, 1, 250))

    def weights(self, seed: np.random.SeedSequence, block: int) -> Array:
        """How often each row is drawn, in each replicate of one block."""
        counts = self.unit_counts(seed, block)
        return counts if self._in_order else counts.take(self.slots, axis=1)

    def unit_counts(self, seed: np.random.SeedSequence, block: int) -> Array:
        """The same for each cluster, or without clusters each row, in the order of ``slots``."""
        rng = stream(seed, block)
        counts = []
        for size in self._sizes:
            picks = rng.integers(size, size=(self.block, size))
            picks += size * np.arange(self.block)[:, None]
            counts.append(np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape))
        return np.concatenate(counts, axis=1, dtype=float)


class Pooled:
    """A resampler's own draws, added up over the rows that share one of ``codes``."""

    def __init__(self, resampler: Resampler, codes: Array) -> None:
        self._resampler = resampler
        self._members = sparse.csr_array((np.ones(len(codes)), (codes, resampler.slots)))
        self.rows = int(codes.max()) + 1
        self.block = resampler.block

    def weights(self, seed: np.random.SeedSequence, block: int) -> Array:
        return np.asarray((self._members @ self._resampler.unit_counts(seed, block).T).T)


@dataclass(frozen=True, eq=False)
class _Job:
    statistic: Callable[[Array], Array]
    resampler: Resampler | Pooled
    seed: np.random.SeedSequence
    draws: int

    @property
    def batch(self) -> int:
        """How many draws are evaluated together: whole blocks, enough to make products pay."""
        block = self.resampler.block
        return block * max(1, min(_BATCH_DRAWS, _BATCH_CELLS // self.resampler.rows) // block)

    def __call__(self, batches: range) -> Array:
        block = self.resampler.block
        out = []
        for start in (number * self.batch for number in batches):
            stop = min(start + self.batch, self.draws)
            blocks = range(start // block, math.ceil(stop / block))
            weights = np.concatenate([self.resampler.weights(self.seed, own) for own in blocks])
            with np.errstate(all="ignore"):
                out.append(self.statistic(np.ascontiguousarray(weights[: stop - start])))
        return np.concatenate(out)


@dataclass(frozen=True)
class Multiplier:
    """Perturbs estimates by their influence values, with centred counts as multipliers."""

    values: Array
    influence: Influence

    def __call__(self, counts: Array) -> Array:
        return np.asarray(self.values + self.influence.perturbation(counts))


@dataclass(frozen=True)
class Bootstrap:
    """How an analysis resamples. With no ``draws`` it does not."""

    draws: int
    interval: str
    seed: np.random.SeedSequence
    n_jobs: int | None
    progress: bool

    @classmethod
    def read(cls, draws: Any, interval: Any, rng: Seed, n_jobs: Any, progress: bool) -> Bootstrap:
        """From the user's arguments, once they are known to make sense."""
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
        self,
        statistic: Callable[[Array], Array],
        resampler: Resampler | Pooled,
        *,
        required: Sequence[bool] | None = None,
        cause: str,
    ) -> tuple[Array, Diagnostics]:
        """One row of statistics per successful replicate, and a warning if any failed.

        A replicate fails if a statistic flagged as ``required`` (by default, any) is not finite;
        ``cause`` says what usually brings that about.
        """
        job = _Job(statistic, resampler, self.seed, self.draws)
        tasks = batches(math.ceil(self.draws / job.batch))
        sizes = [min(self.draws, task.stop * job.batch) - task.start * job.batch for task in tasks]
        out = np.concatenate(
            gather(job, tasks, self.n_jobs, label="bootstrap", progress=self.progress, sizes=sizes)
        )
        needed = out if required is None else out[:, np.array(required)]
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
    """The summary's line on how errors and intervals were computed."""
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
