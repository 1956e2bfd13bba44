"""Work spread through joblib, over this machine's cores or Dask's workers.

Seeds depend on the call and the task, never on the worker or the order of work.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from gapdecomp._progress import progress_bar
from gapdecomp._typing import Seed
from gapdecomp.errors import GapDecompError, require

T = TypeVar("T")
_TASKS = 50
_LONGEST_TASK = 10
_SHIPPED: dict[str, Callable[[Any], Any]] = {}  # by name, while Dask's workers hold it too


def check_jobs(n_jobs: Any) -> None:
    whole = isinstance(n_jobs, Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (whole and n_jobs):
        raise GapDecompError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_thread() -> Any:
    """A context with single-threaded BLAS, whose sums do not depend on the number of cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _run(work: Callable[[Any], T], task: Any) -> T:
    with one_thread():
        return work(task)


def _run_resident(name: str, task: Any) -> Any:
    """A learner's own jobs stay on the worker: sent to the cluster, they could wait for ever."""
    from joblib import parallel_config

    with parallel_config(backend="threading", n_jobs=1):
        if name in _SHIPPED:  # joblib runs tasks in the client if the cluster has only one thread
            return _SHIPPED[name](task)
        return require("distributed", "dask").get_worker().plugins[name].work(task)


@contextmanager
def _shipped(work: Callable[[Any], T]) -> Iterator[Callable[[Any], T]]:
    """On Dask, a stand-in for ``work``, whose arrays reach each worker once.

    They travel as a plugin, which a worker that joins or restarts is given too. The copies of a
    future would be dropped whenever a worker fell idle, and then sent again.
    """
    from joblib.parallel import get_active_backend

    client = getattr(get_active_backend()[0], "client", None)
    if client is None:
        yield work
        return
    name = f"gapdecomp-data-{uuid.uuid4().hex}"
    plugin = require("distributed", "dask").WorkerPlugin()
    plugin.work = _SHIPPED[name] = work
    try:
        try:
            client.register_plugin(plugin, name=name)
        except OSError:  # a worker died while it took the data, and the others may still lack it
            client.run(int, on_error="ignore")  # waits until the scheduler has dropped that worker
            client.register_plugin(plugin, name=name)
        yield partial(_run_resident, name)
    finally:
        del _SHIPPED[name]
        with suppress(Exception):  # a worker that has just died must not cost the results
            client.unregister_worker_plugin(name)


def batches(count: int) -> list[range]:
    """Runs that cover ``range(count)``, each soon done, so that an interrupt is prompt."""
    step = min(_LONGEST_TASK, -(-count // _TASKS))
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def gather(
    work: Callable[[Any], T],
    tasks: Sequence[Any],
    n_jobs: int | None,
    *,
    label: str,
    progress: bool,
    sizes: Sequence[int] | None = None,
) -> list[T]:
    """``work(task)`` for each task in order, on whichever backend joblib is set to use.

    The progress bar counts finished work: each task's size, which for a range is its length.
    """
    from joblib import Parallel, delayed

    check_jobs(n_jobs)
    sizes = sizes or [len(task) if isinstance(task, range) else 1 for task in tasks]
    results: list[T] = []
    with _shipped(work) as shipped, one_thread(), progress_bar(sum(sizes), label, progress) as bar:
        calls = (delayed(_run)(shipped, task) for task in tasks)
        finished = Parallel(n_jobs=n_jobs, return_as="generator")(calls)
        with closing(finished):  # an interrupt stops the workers
            for result in finished:
                bar.update(sizes[len(results)])
                results.append(result)
    return results


def root_seed(rng: Seed) -> np.random.SeedSequence:
    """The seed from which every random choice of one call derives."""
    if isinstance(rng, np.random.SeedSequence):
        return rng
    if isinstance(rng, np.random.Generator):
        return np.random.SeedSequence(rng.integers(2**32, size=4).tolist())
    if rng is None or (isinstance(rng, Integral) and not isinstance(rng, bool) and rng >= 0):
        return np.random.SeedSequence(rng)
    raise GapDecompError(f"rng must be a non-negative integer, a Generator or None, not {rng!r}.")


def child(seed: np.random.SeedSequence, *key: int) -> np.random.SeedSequence:
    """An independent seed that depends only on ``seed`` and ``key``, not on who asks when."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def stream(seed: np.random.SeedSequence, *key: int) -> np.random.Generator:
    return np.random.default_rng(child(seed, *key))
