"""The kinds of flag, and the flags that several commands have. Each mirrors a Python argument."""

import os
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce, wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import gapdecomp
from gapdecomp._files import is_read_only
from gapdecomp.errors import GapDecompError, GapDecompWarning, cause, require

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
CLIENT = "gapdecomp.client"
_CONNECT_SECONDS = 15


class Output(click.ParamType):
    """A file to write. One that cannot work is refused before any time is spent."""

    name = "file"

    def __init__(self, *suffixes: str) -> None:
        self.suffixes = suffixes

    def convert(self, value: str, param: Any, ctx: Any) -> str:
        path = Path(value)
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            self.fail(f"{value!r} must end in {' or '.join(self.suffixes)}.")
        if path.is_dir() or not path.absolute().parent.is_dir():
            self.fail(f"{value!r} is a folder, or lies in a folder that does not exist.")
        is_device = path.exists() and not path.is_file()
        if is_read_only(path) or not (is_device or os.access(path.resolve().parent, os.W_OK)):
            self.fail(f"{value!r} is read-only, or lies in a folder that is.")
        if path.suffix.lower() == ".docx":
            require("docx", "word")
        return value


class _Command(click.Command):
    """Its help describes the required and the ``usual`` flags, and only names the rest."""

    def __init__(self, *args: Any, usual: str, example: str, **how: Any) -> None:
        super().__init__(*args, **how)
        self.usual = usual.split()
        self.example = example

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = {o.opts[0]: o for o in self.get_params(ctx) if isinstance(o, click.Option)}
        records = {name: said for name, own in flags.items() if (said := own.get_help_record(ctx))}
        usual = [name for name in records if flags[name].required] + self.usual
        rare = {name: records[name] for name in sorted(records) if name not in usual}
        with formatter.section("Example"):
            lines = f"gapdecomp {self.name} {self.example}".replace("\n", " \\\n    ")
            formatter.write_text(f"\b\n{lines}")
        with formatter.section("Options"):
            formatter.write_dl([records[name] for name in usual])
        with formatter.section("Rare options, which --help-all describes"):
            if ctx.meta.get("help_all"):
                formatter.write_dl(list(rare.values()))
            else:
                formatter.write_text("\b\n" + textwrap.fill(" ".join(rare), break_on_hyphens=False))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["help_all"] = "--help-all" in args
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in dict.fromkeys(given):
            repeatable = option.multiple or getattr(option, "is_flag", False)
            if given.count(option) > 1 and not repeatable:
                message = f"{option.opts[0]} takes one value, so only the last one given counts."
                warnings.warn(message, GapDecompWarning, stacklevel=1)
        written = [option for option in dict.fromkeys(given) if isinstance(option.type, Output)]
        outputs = {option.opts[0]: values.pop(str(option.name)) for option in written}
        _spare(list(_words(list(values.values()))), outputs)
        return super().parse_args(ctx, args)


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, value.partition("=")[2], *map(str.strip, value.split(",")))
    elif isinstance(value, list | tuple):
        yield from (word for item in value for word in _words(item))


def _spare(words: list[str], outputs: dict[str, str]) -> None:
    """No output may be another, or replace a file that the command names, or one in its stores."""
    inputs = [word for word in words if os.path.isfile(word) or _is_store(word)]
    taken: dict[Path, str] = {}
    for name, path in outputs.items():
        target = Path(path).resolve()
        if (other := taken.setdefault(target, name)) != name:
            raise GapDecompError(f"{other} and {name} are both the same file, {path}.")
        for source in filter(os.path.exists, inputs if os.path.exists(target) else ()):
            if any(own.samefile(source) for own in (target, *target.parents)):
                raise GapDecompError(
                    f"{name} would overwrite the input {source}. Choose another name."
                )


def command(usual: str, example: str) -> Decorator:
    """``example`` is what follows the command's name, with a line break wherever it needs one."""
    made = click.command(cls=_Command, usual=usual, example=example)
    return stack(made, click.help_option("--help-all", hidden=True))


def needs(flags: str, one_of: str) -> None:
    """Refuse any of the ``flags`` without ``one_of`` some others."""
    if (typed := _typed(flags)) and not _typed(one_of):
        raise click.UsageError(f"{typed[0]} needs {' or '.join(one_of.split())}.")


def excludes(flags: str, others: str) -> None:
    if (typed := _typed(flags)) and (clashing := _typed(others)):
        raise click.UsageError(f"{typed[0]} takes no {clashing[0]}.")


def _typed(flags: str) -> list[str]:
    context = click.get_current_context()
    sources = {p.opts[0]: context.get_parameter_source(str(p.name)) for p in context.command.params}
    return [name for name in flags.split() if sources.get(name) is ParameterSource.COMMANDLINE]


def stack(*decorators: Decorator) -> Decorator:
    return lambda function: reduce(lambda f, add: add(f), reversed(decorators), function)


def flag(names: str, help: str = "", **how: Any) -> Decorator:
    """``names`` is the flag and then, if it differs, the argument. The help shows any default."""
    return click.option(
        *names.split(), help=help, show_default=how.get("default") is not None, **how
    )


def choice(names: str, choices: Sequence[str], help: str) -> Decorator:
    """The first of ``choices`` is the default."""
    return flag(names, help, type=click.Choice(choices), default=choices[0])


def repeatable(names: str, metavar: str, help: str, read: Command, **how: Any) -> Decorator:
    """``read`` is a click callback, and gets every text that was given."""
    return flag(names, help, metavar=metavar, multiple=True, callback=read, **how)


def _names(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()] or None


def _terms(_context: Any, _parameter: Any, texts: tuple[str, ...]) -> Any:
    """As ``_names``, but commas are left to the formula's reader, and a store is its vectors."""
    terms: list[Any] = []
    stores = []
    for text in texts:
        pieces = [text] if os.path.exists(text) else text.split(",")
        stores += [piece.strip() for piece in pieces if _is_store(piece.strip())]
        if rest := ",".join(piece for piece in pieces if not _is_store(piece.strip())):
            terms.append(rest)
    if len(terms) == 1 and not stores:
        return terms[0]
    return [*terms, *(gapdecomp.embed.load(path) for path in stores)] or None


def _store(_context: Any, _parameter: Any, path: str | None) -> Any:
    return None if path is None else gapdecomp.embed.load(path)


def _is_store(text: str) -> bool:
    is_folder = any(os.path.exists(Path(text, part)) for part in ("manifest.json", "img_emb"))
    return bool(text) and (is_folder or Path(text).suffix in (".npz", ".npy"))


def assignments(_context: Any, _parameter: Any, items: Sequence[str]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        if not (name and text):
            raise click.BadParameter(f"{item!r} is not NAME=VALUE.")
        named.setdefault(name, []).append(text)
    return named


def single_assignments(context: Any, parameter: Any, items: Sequence[str]) -> dict[str, str] | None:
    named = assignments(context, parameter, items)
    if repeated := [name for name, values in named.items() if len(set(values)) > 1]:
        raise click.BadParameter(f"{repeated[0]!r} is given more than one value.")
    return {name: values[0] for name, values in named.items()} or None


def numbers(_context: Any, _parameter: Any, texts: Sequence[str]) -> Any:
    text = ",".join(texts)
    if text in ("", "auto"):
        return text or None
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number.") from None
    return values[0] if len(values) == 1 else values


def _bins(context: Any, parameter: Any, texts: Sequence[str]) -> Any:
    text = ",".join(texts)
    return int(text) if text.isdecimal() else numbers(context, parameter, texts)


def given(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Take these out of ``options``, and return the ones that were set."""
    return {name: value for name in names if (value := options.pop(name)) is not None}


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


def embeddings(*, required: bool, purpose: str = "Vectors") -> Decorator:
    forms = "a store, an .npz or an .npy"
    return stack(store("--embeddings", f"{purpose}: {forms}.", required=required), id_column)


def covariates_and_vectors(function: Command) -> Command:
    """Add --covariates and --embeddings, and pass the command both as ``covariates``."""

    @covariates
    @embeddings(required=False, purpose="Vectors to add to the covariates")
    @wraps(function)
    def joining(covariates: Any, embeddings: Any, **options: Any) -> Any:
        if embeddings is not None:
            covariates = [item for item in (covariates, embeddings) if item is not None]
        return function(covariates=covariates, **options)

    return joining


def bootstrap(default: int) -> Decorator:
    kinds = ["percentile", "basic", "normal", "bca"]
    interval = choice("--interval", kinds, "The bootstrap's interval.")
    return stack(flag("--bootstrap", "Bootstrap draws.", default=default), interval)


def table_out(purpose: str) -> Decorator:
    kinds = Output(".csv", ".tsv", ".parquet")
    return flag("--out", f"{purpose} (.csv, .tsv or .parquet).", type=kinds)


def save_table(frame: Any, path: str | None) -> None:
    from gapdecomp.results.formats import to_csv

    if path is None:
        click.echo(to_csv(frame), nl=False)
    else:
        gapdecomp.write_table(frame, path)


column = partial(flag, metavar="COLUMN")
level = partial(flag, metavar="LEVEL")
store = partial(flag, metavar="STORE", callback=_store)
name_list = partial(flag, metavar="NAMES", multiple=True, callback=_names)
term_list = partial(flag, metavar="NAMES", multiple=True, callback=_terms)
number_list = partial(repeatable, read=numbers)
mapping = partial(repeatable, read=single_assignments)
prompts = partial(repeatable, read=assignments)

formula = click.argument("formula")
group = column("--group", "The column of group labels.", required=True)
crossed_group = name_list("--group", "The group, or several columns to cross.", required=True)
reference = level(
    "--reference", "The group to compare with. Default: the first of two, or the largest of more."
)
groups = stack(level("--focal", "The group whose gap is reported: focal - reference."), reference)
two_groups = stack(group, groups)
group_names = mapping("--group-name group_names", "LEVEL=WORD", "How prompts spell a group.")
covariates = term_list("--covariates", "Columns, terms such as C(region), or a store.")
settings = stack(
    term_list("--settings", "Columns that are read off the image."),
    term_list("--annotations", "Covariates that the class cannot change, in any form."),
)
covariates_and_settings = stack(covariates, settings)
untreated = level("--untreated", "The level for no class, if the class is in words.")
correct_value = flag(
    "--correct-value",
    "The outcome's value for a right answer: 0 if it marks errors.",
    type=click.IntRange(0, 1),
)
cluster = column("--cluster", "Marks rows that go together, such as a person's.")
sampling = stack(
    column("--checked", "If the group is guessed: the true group, where someone checked it."),
    column("--check-probability", "Each checked row's chance of being drawn, if unequal."),
    name_list("--coordinates", "Two columns, such as lon,lat, for spatial errors."),
    repeatable(
        "--bins", "N|CUTS", "Cut a continuous group in N, or at points such as 0.2,0.5.", _bins
    ),
)
weights = column("--weights", "Survey weights.")
id_column = column("--id", "The images' ids or file names.", default="id")
seed = flag("--seed rng", "Seed of bootstrap draws and random samples.", default=0)
model = flag("--model encoder", "The model, for vectors that do not record theirs.")
device = flag("--device", "auto, cpu, cuda, cuda:1 or mps.", default="auto")
progress = flag(
    "--progress/--no-progress", "Default: on a terminal, or if it is long.", default=None
)
scheduler = flag(
    "--scheduler",
    "Run on this Dask scheduler's workers.",
    metavar="ADDRESS",
    callback=_connect,
    expose_value=False,
)
jobs = stack(flag("--jobs n_jobs", "Processes; -1 uses every core.", type=int), scheduler, progress)
inference = stack(cluster, seed, jobs)
