"""The released values that a later release corrected on purpose."""

from typing import NamedTuple


class Correction(NamedTuple):
    """Cells of one view that now differ from the release. All its other cells must still agree.

    ``case`` and ``view`` are the two parts of the failing test's id. A case is ``NAME`` for a call
    made today, ``stored/NAME`` for the released file, and ``continued/NAME`` for a call made today
    on a released pickle. Each needs its own entry, since a pickle may keep its old numbers.

    ``terms`` are row labels (or column labels, as in ``draws`` and ``cov_params``), and ``columns``
    are column labels; left empty, each means all. The entry fails unless something differs, in
    every term and every column that it names.
    """

    case: str
    view: str
    reason: str
    terms: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


# Such as: Correction("audit", "tidy", "Why.", terms=("difference",), columns=("p_value",))
CORRECTED: list[Correction] = []
