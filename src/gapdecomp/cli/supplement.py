"""``gapdecomp supplement``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, shared, sparing

_SOURCES = ("embeddings", "captions", "candidates")
_DISCOVERING = (*_SOURCES, "vocabulary", "exclude", "encoder", "top")
_DECOMPOSING = ("covariates", "settings", "annotations")


@shared.command("supplement")
@click.argument("formula")
@reading.table
@click.option("--pool", metavar="FILE", required=True, help="The images to choose from.")
@click.option(
    "--train",
    metavar="FILE",
    help="The training set, whose images are not chosen. A decomposition needs it.",
)
@click.option("--budget", type=click.IntRange(1), required=True, help="The most images to choose.")
@click.option(
    "--strategy",
    type=click.Choice(["targeted", "random", "class"]),
    default="targeted",
    show_default=True,
    help="The last two are yardsticks.",
)
@shared.covariates
@shared.settings
@click.option("--embeddings", metavar="STORE", help="Discover settings on these vectors.")
@click.option(
    "--pool-embeddings", metavar="STORE", help="The pool's vectors, if --embeddings lacks them."
)
@click.option("--vocabulary", metavar="FILE", help="A word a line, or saved vectors of texts.")
@click.option("--model", "encoder", help="The model, for vectors that do not record theirs.")
@click.option("--captions", metavar="COLUMN", help="Discover settings among this text's words.")
@shared.term_list("--candidates", "Discover settings among these columns.")
@shared.name_list("--exclude", "Words for the discovery to leave out.")
@click.option("--top", type=int, help="The most settings for the discovery to test. Default: 5.")
@shared.groups
@shared.untreated
@click.option(
    "--higher-is-better/--lower-is-better",
    default=True,
    show_default=True,
    help="Lower is better if the outcome counts errors.",
)
@shared.weights
@shared.cluster
@shared.id_column
@shared.table_out("Save the chosen images, in place of printing CSV")
@shared.seed
def command(
    pool: str,
    train: str | None,
    budget: int,
    strategy: str,
    higher_is_better: bool,
    pool_embeddings: str | None,
    out: str | None,
    **options: Any,
) -> None:
    """Choose pool images to add to a training set, and give the reason for each.

    FORMULA is "outcome ~ class | group", and TABLE has the trained classifier's outcomes on
    validation images. Weak spots are found by decompose (--covariates, --settings) or
    by discover (--embeddings, --captions, --candidates). The pool needs the same columns.
    """
    stores = [options["embeddings"], pool_embeddings, options["vocabulary"]]
    sparing.check([pool, train, *stores])
    discovering = _pop_given(options, _DISCOVERING)
    decomposing = _pop_given(options, _DECOMPOSING)
    _check_flags(discovering, decomposing, pool_embeddings)
    offered = reading.other_table(pool)
    if "reason" in offered:
        raise click.UsageError("The pool already has a column 'reason'. Rename it.")
    trained = reading.other_table(train) if train else None
    vectors = None
    result: Any
    if "embeddings" in discovering:
        discovering["embeddings"] = gapdecomp.embed.load(discovering["embeddings"])
        vectors = _pool_vectors(discovering["embeddings"], pool_embeddings)
    if discovering:
        result = gapdecomp.discover(**options, **discovering)
    else:
        result = gapdecomp.decompose(**options, **decomposing)
    chosen = gapdecomp.supplement(
        result,
        train=trained,
        pool=offered,
        budget=budget,
        strategy=strategy,
        higher_is_better=higher_is_better,
        embeddings=vectors,
        id=options["id"],
        rng=options["rng"],
    )
    shared.save_table(chosen, out)


def _pop_given(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := options.pop(name)) is not None}


def _check_flags(
    discovering: dict[str, Any], decomposing: dict[str, Any], pool_embeddings: str | None
) -> None:
    if pool_embeddings and "embeddings" not in discovering:
        raise click.UsageError("--pool-embeddings needs --embeddings, the vectors of TABLE.")
    if discovering and discovering.keys().isdisjoint(_SOURCES):
        raise click.UsageError(
            "--vocabulary, --model, --exclude and --top belong to a discovery, which needs "
            "--embeddings, --captions or --candidates."
        )
    if discovering and decomposing:
        raise click.UsageError(
            f"--{next(iter(decomposing))} belongs to a decomposition, and "
            f"--{next(iter(discovering))} to a discovery. To search columns too, give them as "
            "--candidates."
        )


def _pool_vectors(own: Any, path: str | None) -> Any:
    from gapdecomp.inputs.vectors import BY_POSITION

    if path is not None:
        return gapdecomp.embed.load(path)
    if own.info.get(BY_POSITION):
        raise click.UsageError(
            "An .npy file has vectors for TABLE's rows only. Give the pool's as --pool-embeddings."
        )
    return own
