"""The options that several commands share, and what is done with them."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import gapdecomp
from gapdecomp.errors import GapDecompWarning, cause, require

Command = Callable[..., Any]
CLIENT = "gapdecomp.client"
STORES = "gapdecomp.store"
_CONNECT_SECONDS = 15
INTERVALS = click.Choice(["percentile", "basic", "normal", "bca"])


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Of a flag that takes one value, the last counts; that must not pass unnoticed."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in dict.fromkeys(given):
            if given.count(option) > 1 and not (
                option.multiple or getattr(option, "is_flag", False)
            ):
                message = f"{option.opts[0]} takes one value, so only the last one given counts."
                warnings.warn(message, GapDecompWarning, stacklevel=1)
        return super().parse_args(ctx, args)


def command(name: str) -> Callable[[Command], click.Command]:
    return click.command(name, cls=_Command)


def stack(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


def _comma_list(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()] or None


def name_list(flag: str, help: str, *, required: bool = False) -> Callable[[Command], Command]:
    """An option of names. It may be repeated, or hold several separated by commas."""
    return click.option(
        flag, metavar="NAMES", required=required, multiple=True, callback=_comma_list, help=help
    )


def _terms(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> Any:
    return list(texts) if len(texts) > 1 else next(iter(texts), None)


def term_list(flag: str, help: str) -> Callable[[Command], Command]:
    """As ``name_list``, but for terms, whose own commas must be left to the formula's reader."""
    return click.option(flag, metavar="NAMES", multiple=True, callback=_terms, help=help)


def _is_store(text: str) -> bool:
    path = Path(text)
    is_folder = any(os.path.exists(path / part) for part in ("manifest.json", "img_emb"))
    return is_folder or path.suffix in (".npz", ".npy")


def _terms_and_stores(context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    terms = []
    stores = []
    for text in texts:
        pieces = [text] if os.path.exists(text) else text.split(",")
        stores += [piece.strip() for piece in pieces if _is_store(piece.strip())]
        if rest := ",".join(piece for piece in pieces if not _is_store(piece.strip())):
            terms.append(rest)
    if not stores:
        return _terms(context, parameter, texts)
    return [*terms, *(_open_store(context, parameter, path) for path in stores)]


def terms_or_stores(flag: str, help: str) -> Callable[[Command], Command]:
    """As ``term_list``, where a store, an .npz or an .npy file stands for its vectors."""
    return click.option(flag, metavar="NAMES", multiple=True, callback=_terms_and_stores, help=help)


def assignments(_context: Any, _parameter: Any, items: tuple[str, ...]) -> dict[str, list[str]]:
    """The values given to each name by a repeated NAME=VALUE option."""
    named: dict[str, list[str]] = {}
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        if not (name and text):
            raise click.BadParameter(f"{item!r} is not NAME=VALUE.")
        named.setdefault(name, []).append(text)
    return named


def single_assignments(context: Any, parameter: Any, items: tuple[str, ...]) -> dict[str, str]:
    """As ``assignments``, where a name takes only one value."""
    named = assignments(context, parameter, items)
    if repeated := [name for name, values in named.items() if len(set(values)) > 1]:
        raise click.BadParameter(f"{repeated[0]!r} is given more than one value.")
    return {name: values[0] for name, values in named.items()}


def number_list(context: Any, parameter: Any, texts: tuple[str, ...]) -> Any:
    return numbers(context, parameter, ",".join(texts) or None)


def numbers(_context: Any, _parameter: Any, text: str | None) -> Any:
    """One number, a tuple of several, or the word auto."""
    if text is None or text == "auto":
        return text
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number.") from None
    return values[0] if len(values) == 1 else values


def writable(_context: Any, _parameter: Any, path: str | None) -> str | None:
    """Refuse an output path that cannot work, before any time is spent."""
    if path is not None and (Path(path).is_dir() or not Path(path).absolute().parent.is_dir()):
        raise click.BadParameter(f"{path!r} is a folder, or lies in a folder that does not exist.")
    return path


groups = stack(
    click.option(
        "--focal", metavar="LEVEL", help="The group whose gap is reported: focal - reference."
    ),
    click.option(
        "--reference", metavar="LEVEL", help="The group to compare with. Default: the first level."
    ),
)
covariates = terms_or_stores(
    "--covariates", "Columns separated by commas, terms such as 'age + C(region)', or a store."
)
settings = stack(
    terms_or_stores(
        "--settings", "What is read off the image: scores, kinds of the class, or a store."
    ),
    terms_or_stores("--annotations", "Covariates that the class cannot change, in any form."),
)
untreated = click.option(
    "--untreated", metavar="LEVEL", help="The level that means no class, for a class in words."
)
group = click.option("--group", metavar="COLUMN", required=True, help="The column of group labels.")
group_names = click.option(
    "--group-name",
    "group_names",
    metavar="LEVEL=WORD",
    multiple=True,
    callback=single_assignments,
    help="How prompts spell a group.",
)
cluster = click.option(
    "--cluster", metavar="COLUMN", help="Rows that share a value may be dependent."
)
search = click.option(
    "--search/--no-search",
    default=True,
    show_default=True,
    help="Add the steps and products that the models miss.",
)
untreated_outcome = click.option(
    "--untreated-outcome", type=float, help="Fix the outcome without the class: three components."
)
correct_value = click.option(
    "--correct-value",
    type=click.IntRange(0, 1),
    help="The outcome's value for a right answer: 0 if it marks errors.",
)
vocabulary = click.option(
    "--vocabulary",
    metavar="FILE",
    help="A word or phrase a line, or saved vectors of texts. Default: about a thousand words.",
)
weights = click.option("--weights", metavar="COLUMN", help="Survey weights.")
seed = click.option(
    "--seed", "rng", type=int, default=0, show_default=True, help="Seed of every random choice."
)
interval = click.option("--interval", type=INTERVALS, default="percentile", show_default=True)


id_column = click.option(
    "--id", metavar="COLUMN", default="id", show_default=True, help="The column of image ids."
)
device = click.option(
    "--device", default="auto", show_default=True, help="auto, cpu, cuda, cuda:1 or mps."
)


def _open_store(context: Any, _parameter: Any, path: str | None) -> Any:
    if path is None:
        return None
    context.meta.setdefault(STORES, []).append(path)
    return gapdecomp.embed.load(path)


def embeddings(*, required: bool, purpose: str = "Vectors") -> Callable[[Command], Command]:
    text = (
        f"{purpose}: a store, an .npz file, an .npy in TABLE's order, or clip-retrieval's output."
    )
    store = click.option(
        "--embeddings", metavar="STORE", required=required, callback=_open_store, help=text
    )
    return stack(store, id_column)


def covariates_and_vectors(function: Command) -> Command:
    """Add --covariates and --embeddings, and pass the command both as ``covariates``."""

    @covariates
    @embeddings(required=False, purpose="Vectors to add to the covariates")
    @functools.wraps(function)
    def joining(covariates: Any, embeddings: Any, **options: Any) -> Any:
        if embeddings is not None:
            covariates = [item for item in (covariates, embeddings) if item is not None]
        return function(covariates=covariates, **options)

    return joining


def save_table(frame: Any, path: str | None) -> None:
    """Write a table to a file; without one, print it as CSV."""
    from gapdecomp.results.formats import to_csv

    if path is None:
        click.echo(to_csv(frame), nl=False)
    else:
        gapdecomp.write_table(frame, path)


def _table_path(context: Any, parameter: Any, path: str | None) -> str | None:
    if path is not None and Path(path).suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise click.BadParameter(f"{path!r} must be a .csv, .tsv or .parquet file.")
    return writable(context, parameter, path)


def table_out(purpose: str) -> Callable[[Command], Command]:
    return click.option(
        "--out", metavar="FILE", callback=_table_path, help=f"{purpose} (.csv, .tsv or .parquet)."
    )


def bootstrap(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--bootstrap", type=int, default=default, show_default=True, help="Bootstrap draws."
    )


def _shown(_context: Any, _parameter: Any, choice: bool | None) -> bool:
    return sys.stderr.isatty() if choice is None else choice


progress = click.option(
    "--progress/--no-progress",
    default=None,
    callback=_shown,
    help="Default: show it on a terminal.",
)


def _connect(context: Any, _parameter: Any, address: str | None) -> None:
    """Send joblib's work to Dask workers for as long as the command runs."""
    if address is None:
        return
    from joblib import parallel_config

    distributed = require("distributed", "dask")
    try:
        client = context.with_resource(distributed.Client(address, timeout=_CONNECT_SECONDS))
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TimeoutError) as error:
        raise click.BadParameter(
            f"no Dask scheduler with a worker answers at {address} ({cause(error)})."
        ) from error
    context.with_resource(parallel_config(backend="dask", n_jobs=-1))
    context.meta[CLIENT] = client


scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    callback=_connect,
    expose_value=False,
    help="Run on this Dask scheduler's workers.",
)
jobs = stack(
    click.option("--jobs", "n_jobs", type=int, help="Worker processes; -1 uses every core."),
    scheduler,
    progress,
)
