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
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.jobs import batches, check_jobs, gather, root_seed, stream
from gapdecomp.inputs import arguments

INTERVALS = ("percentile", "basic", "normal", "bca")
MAX_FAILED = 0.10
_BLOCK_CELLS = 160_000
_CACHED_CELLS = 40_000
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
        counts = np.zeros((self.block, sum(self._sizes)))
        start = 0
        for size in self._sizes:
            step = max(1, _CACHED_CELLS // size)
            for first in range(0, self.block, step):
                part = counts[first : first + step]
                picks = rng.integers(start, start + size, size=(len(part), size))
                picks += part.shape[1] * np.arange(len(part))[:, None]
                np.add.at(part.reshape(-1), picks.reshape(-1), 1.0)
            start += size
        return counts


class Pooled:
    """A resampler's own draws, added up over the rows that share one of ``codes``."""

    def __init__(self, resampler: Resampler, codes: Array) -> None:
        self._resampler = resampler
        self._members = sparse.csr_array((np.ones(len(codes)), (codes, resampler.slots)))
        self.rows = int(codes.max()) + 1
        self._blocks = _blocks_together(self.rows, resampler.block)
        self.block = self._blocks * resampler.block

    def weights(self, seed: np.random.SeedSequence, block: int) -> Array:
        out = np.empty((self.block, self.rows))
        for i, part in enumerate(np.split(out, self._blocks)):
            drawn = self._resampler.unit_counts(seed, block * self._blocks + i)
            for pooled, counts in zip(part, drawn, strict=True):
                pooled[:] = self._members @ counts
        return out


def _blocks_together(rows: int, block: int) -> int:
    """Small blocks are evaluated together, where memory allows, to make matrix products pay."""
    return max(1, min(_BATCH_DRAWS, _BATCH_CELLS // rows) // block)


@dataclass(frozen=True, eq=False)
class _Job:
    statistic: Callable[[Array], Array]
    resampler: Resampler | Pooled
    seed: np.random.SeedSequence
    draws: int

    def __call__(self, blocks: range) -> Array:
        size = self.resampler.block
        out = []
        step = _blocks_together(self.resampler.rows, size)
        with np.errstate(all="ignore"):
            for start in range(0, len(blocks), step):
                weights = self._weights(blocks[start : start + step])
                out.append(self.statistic(weights[: self.draws - blocks[start] * size]))
        return np.concatenate(out)

    def _weights(self, blocks: range) -> Array:
        """Holding every block until all are joined would take twice the memory, and fresh pages."""
        if len(blocks) == 1:
            return self.resampler.weights(self.seed, blocks[0])
        out = np.empty((len(blocks), self.resampler.block, self.resampler.rows))
        for part, block in zip(out, blocks, strict=True):
            part[:] = self.resampler.weights(self.seed, block)
        return out.reshape(-1, self.resampler.rows)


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
        block = resampler.block
        tasks = batches(math.ceil(self.draws / block))
        sizes = [min(self.draws, task.stop * block) - task.start * block for task in tasks]
        job = _Job(statistic, resampler, self.seed, self.draws)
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
