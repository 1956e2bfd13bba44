"""Sizes past which input is refused. ``docs/inputs.md`` lists them for users."""

from gapdecomp.errors import LimitError

FORMULA_CHARACTERS = 20_000
FORMULA_NESTING = 10
FORMULA_TERMS = 5_000
DESIGN_COLUMNS = 5_000
DESIGN_CELLS = 2_000_000_000
DRAWS = 1_000_000
FOLDS = 50
REPEATS = 1_000
CLASSES = 300
CLASS_CELLS = 20_000_000
CLASS_COLUMNS = 20_000
GROUPS = 100
LABELS = 5_000
MODELS = 20
COMPARISONS = 1_000_000
SETTINGS = 200
RETRIEVAL_GROUPS = 50
IMAGE_PIXELS = 175_000_000
IMAGE_ASPECT = 100
ARRAY_BYTES = 2**35
CONSTRUCT_BYTES = 2**16
TABLE_BYTES = 2**30
TABLE_COLUMNS = 20_000
TABLE_CELLS = 500_000_000


def check(size: float, limit: int, what: str, remedy: str = "") -> None:
    """Refuse ``size`` if it is past ``limit``."""
    if size > limit:
        raise LimitError(f"{what}: {size:,.0f} is past the limit of {limit:,}. {remedy}".strip())
