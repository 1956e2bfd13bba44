"""Work spread through joblib, over this machine's cores or Dask's workers."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from gapdecomp._progress import progress_bar
from gapdecomp.errors import GapDecompError

T = TypeVar("T")
_TASKS = 50
_LONGEST_TASK = 10


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (
        isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs
    ):
        raise GapDecompError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the pools are listed)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_thread() -> Any:
    """A context with single-threaded BLAS, whose sums do not depend on the number of cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _run(work: Any, task: Any) -> Any:
    with one_thread():
        return (work if callable(work) else work.result())(task)


def _shipped(work: Any) -> Any:
    """On Dask, a future of ``work``, so that its arrays reach each worker once.

    It is a task's result and not scattered data, which would be lost with the worker that held it.
    """
    from joblib.parallel import get_active_backend

    client = getattr(get_active_backend()[0], "client", None)
    if client is None:
        return work
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(lambda: work, key=f"gapdecomp-data-{uuid.uuid4().hex}")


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
    shipped = _shipped(work)
    with one_thread(), progress_bar(sum(sizes), label, progress) as bar:
        finished = Parallel(n_jobs=n_jobs, return_as="generator")(
            delayed(_run)(shipped, task) for task in tasks
        )
        with closing(finished):  # an interrupt stops the workers
            for result in finished:
                bar.update(sizes[len(results)])
                results.append(result)
    return results
