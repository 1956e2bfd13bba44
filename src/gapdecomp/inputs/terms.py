"""Formulas, ``left ~ right | group``, and the terms in them. They name columns and run no code.

formulaic evaluates Python. Before it sees anything, every column name is swapped for an alias
and every other word must be a number or one of a few known functions, so no user text is run.
"""

import ast
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.errors import DataError, FormulaError, GapDecompError, cause, listing, quoted
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import column, has_column, resolve
from gapdecomp.inputs.matrix import MANY_LEVELS, Block, Indicators, check_size

_NUMPY = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs")
_FUNCTIONS = ("C", "I", "center", "scale", "standardize", "poly", "bs", *_NUMPY)
_EXPONENT = r"(?:[0-9]{1,15}\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]{1,3}(?![\w.])"
_WORD = re.compile(rf"(`[^`]*`|{_EXPONENT}|[^\s`+\-*/:()^,=]+)(\s*[(=])?")
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]*)?|\.[0-9]+")
_MAX_DEGREE = 20


@dataclass(frozen=True)
class Terms:
    """A checked right-hand side, and the columns that it reads (by alias)."""

    text: str
    formula: Any
    columns: dict[str, pd.Series]

    def blocks(self, rows: Array) -> list[Block]:
        """Each term's columns for ``rows``."""
        from formulaic import model_matrix
        from formulaic.transforms import C

        data, widths, notes = self._coded(rows)
        width = sum(math.prod(_width(f.expr, widths) for f in t.factors) for t in self.formula)
        check_size(len(rows), width)
        context = {name: getattr(np, name) for name in _NUMPY}
        context["C"] = lambda values: C(pd.Series(coding.categories(values)))
        is_sparse = max([0, *widths.values()]) > MANY_LEVELS
        output = "sparse" if is_sparse else "pandas"
        try:
            with np.errstate(all="ignore"):
                built = model_matrix(
                    self.formula, data, context=context, na_action="ignore", output=output
                )
            matrix = built.tocsc().astype(float) if is_sparse else built.to_numpy(dtype=float)
        except Exception as error:  # formulaic passes on whatever a transform raised
            raise _unreadable(self.text, self._restore(cause(error))) from None
        labels = built.model_spec.column_names
        blocks = []
        for term, positions in built.model_spec.term_indices.items():
            if str(term) != "1" and positions:
                names = [self._restore(str(labels[i]).replace("[T.", "[")) for i in positions]
                owner = self._restore(re.sub(r"C\((_v\d+_)\)", r"\1", str(term)))
                block = _block(matrix[:, positions], names, owner)
                blocks.append(replace(block, diagnostics=notes))
        return blocks

    def _coded(self, rows: Array) -> tuple[pd.DataFrame, dict[str, int], Diagnostics]:
        """Each column's values, and its levels if it has any. Arithmetic asks for its numbers."""
        factors = {factor.expr for term in self.formula for factor in term.factors}
        inside = " ".join(re.sub(r"C\(_v\d+_\)", "", f) for f in factors - set(self.columns))
        in_c = set(re.findall(r"C\((_v\d+_)\)", " ".join(factors)))
        data = {}
        widths = {}
        notes: Diagnostics = ()
        for alias, values in self.columns.items():
            values = values.iloc[rows]
            if forced := alias in in_c:
                data[alias] = coding.categories(values)
                widths[alias] = len(data[alias].categories)
                notes += coding.spelling_notes(values)
            plain = pd.api.types.is_numeric_dtype(values)
            if (alias in inside and coding.has_numbers(values)) or (forced and plain):
                data[alias] = coding.numbers(values)
                notes += coding.number_notes(values) if alias in inside else ()
            elif not forced:
                data[alias] = coding.covariate(values)
                notes += coding.covariate_notes(values, data[alias])
                widths[alias] = len(getattr(data[alias], "categories", [0]))
        return pd.DataFrame(data), widths, notes

    def _restore(self, text: str) -> str:
        return re.sub(r"_v\d+_", lambda m: str(getattr(self.columns.get(m[0]), "name", m[0])), text)


def _block(columns: Any, names: list[str], term: str) -> Block:
    """One term's columns, as codes if they are sparse and mark at most one level in each row."""
    rows = np.arange(columns.shape[0])
    terms = [term] * len(names)
    if sparse.issparse(columns):
        columns.eliminate_zeros()
        if (columns.data == 1).all() and columns.sum(axis=1).max() <= 1:
            codes = columns @ np.arange(1, len(names) + 1)
            return Indicators(codes.astype(np.intp), rows, names, terms)
        columns = columns.toarray()
    if not (finite := np.isfinite(columns).all(axis=0)).all():
        raise DataError(
            f"The covariate {names[int(np.argmin(finite))]} is infinite or undefined in some "
            "rows (the log of zero, say). Change the expression or drop those rows."
        )
    return Block(columns, rows, names, terms)


def parse_terms(text: str, frame: pd.DataFrame) -> Terms:
    from formulaic import Formula
    from formulaic.parser import DefaultFormulaParser

    limits.check(len(text), limits.FORMULA_CHARACTERS, "Characters in the formula")
    bare = re.sub(r"`[^`]*`", "", text)
    if re.search(r"[`~|]", bare):
        raise _unreadable(text, "give a right-hand side only, with backticks in pairs")
    depth = np.cumsum([0] + [(c == "(") - (c == ")") for c in bare])
    limits.check(depth.max(), limits.FORMULA_NESTING, "Nested brackets in the formula")
    aliases: dict[str, str] = {}

    def swap(match: re.Match[str]) -> str:
        word = match[1]
        follows = (match[2] or "").strip()
        if follows == "(" and word.removeprefix("np.") in _FUNCTIONS:
            return word.removeprefix("np.") + "("
        if follows == "=" and word in ("df", "degree"):
            return word + "="
        if re.search("[<>!]", word) and not has_column(frame, word.strip("`")):
            raise _unreadable(text, "comparisons are not computed, so add a 0/1 column to the data")
        if follows == "=":
            raise _unreadable(text, f"the only options are df= and degree=, not {quoted(word)}")
        if follows:
            known = listing(_FUNCTIONS, 20)
            raise _unreadable(text, f"{quoted(word)} is not among the functions {known}")
        if _NUMBER.fullmatch(word) or (re.fullmatch(_EXPONENT, word) and word not in frame):
            return word
        return aliases.setdefault(resolve(word.strip("`"), frame.columns), f"_v{len(aliases)}_")

    safe = _WORD.sub(swap, " ".join(text.splitlines())).replace("^", "**")
    columns = {alias: column(frame, name) for name, alias in aliases.items()}
    try:
        tree = DefaultFormulaParser().get_ast(safe)
        limits.check(_term_count(tree), limits.FORMULA_TERMS, "Terms in the expanded formula")
        formula: Any = Formula(safe)
        for factor in {factor.expr for term in formula for factor in term.factors}:
            _check_arithmetic(factor)
        kept = str(formula)
        for alias in columns:
            if alias not in kept and safe.count(alias) == 1:
                raise ValueError(f"'-' removes a term; for a difference, write I(x - {alias})")
    except GapDecompError:
        raise
    except Exception as error:  # formulaic's parser raises many kinds, SyntaxError among them
        why = Terms(text, None, columns)._restore(str(error).split("\n")[0])
        raise _unreadable(text, why) from None
    if not re.search(r"_v\d+_", kept):
        raise _unreadable(text, "it leaves no column")
    return Terms(text, formula, columns)


def _unreadable(text: str, why: str) -> FormulaError:
    return FormulaError(f"Cannot read the covariates {quoted(text, 200)}: {cause(why)}.")


def _term_count(node: Any) -> float:
    """An upper bound on the terms that a parse tree expands to. Each crossing is checked too."""
    total = 0.0
    pending = [node]
    while pending:  # sums are walked without recursion, as they may be thousands long
        node = pending.pop()
        symbol = getattr(getattr(node, "operator", None), "symbol", None)
        if symbol in ("**", "*", ":") and not hasattr(node.args[0], "operator"):
            # Outside I(), these cross terms, and a term that is crossed with itself vanishes.
            base, other = map(str, node.args)
            if other != "1" if symbol == "**" else base == other:
                square = f"I({base}**{other if symbol == '**' else 2})"
                raise ValueError(f"a term crossed with itself is unchanged; write {square}")
        if symbol is None:
            total += 1
        elif symbol in ("+", "-"):
            pending.extend(node.args)
        elif symbol == "**":
            power = float(str(node.args[1]))
            if power > _MAX_DEGREE:
                raise ValueError(f"a power may be at most {_MAX_DEGREE}")
            total += _term_count(node.args[0]) ** power
        else:
            sizes = [_term_count(arg) for arg in node.args]
            total += math.prod(sizes) + (0 if symbol == ":" else sum(sizes))
        total = min(total, 1e12)
    return total


def _check_arithmetic(expression: str) -> None:
    """Refuse the arithmetic that could exhaust memory: towers of constants and huge bases."""
    for node in ast.walk(ast.parse(expression, mode="eval")):
        if isinstance(node, ast.Tuple | ast.Starred):
            raise ValueError("brackets hold one expression")
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            if not any(isinstance(part, ast.Name) for part in ast.walk(node.left)):
                raise ValueError("only a column can be raised to a power")
        elif isinstance(node, ast.Call):
            if not isinstance(node.func, ast.Name) or node.func.id not in _FUNCTIONS:
                raise ValueError("only a function can be called")
            options = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
            if options and node.func.id in _NUMPY:
                raise ValueError(f"{node.func.id}() takes one argument")
            sizes = [o.value if isinstance(o, ast.Constant) else None for o in options]
            if not all(isinstance(size, int) and size <= _MAX_DEGREE for size in sizes):
                raise ValueError(f"a degree must be a whole number up to {_MAX_DEGREE}")
            if node.func.id == "C" and (options or not isinstance(node.args[0], ast.Name)):
                raise ValueError("C() takes one column")


def _width(expression: str, levels: dict[str, int]) -> int:
    if expression.startswith(("poly(", "bs(")):
        return _MAX_DEGREE
    return max([1, *(levels.get(alias, 1) for alias in re.findall(r"_v\d+_", expression))])


@dataclass(frozen=True)
class Formula:
    left: tuple[str, ...]
    right: tuple[str, ...]
    group: str
    categorical: bool = False  # whether the right side was written C(name)


def parse(
    text: str, shape: str, columns: Collection[str], *, classes: bool = False, crossed: bool = False
) -> Formula:
    """Read ``text`` against a template such as ``"outcome ~ treatment | group"``.

    A part of the template that holds ``+`` takes several names. Names may contain spaces,
    dots and brackets as they are; backticks protect ``~``, ``|`` and ``+``. With ``classes``
    the right side may be ``C(name)``, and with ``crossed`` the group may be ``a * b``.
    """
    if not isinstance(text, str):
        kind = type(text).__name__
        raise FormulaError(f"The formula must be text such as {shape!r}, not {kind}.")
    limits.check(len(text), limits.FORMULA_CHARACTERS, "Characters in the formula")

    def malformed(why: str) -> FormulaError:
        return FormulaError(f"Cannot read the formula {quoted(text, 200)}: {why}. Write {shape!r}.")

    if text.count("`") % 2:
        raise malformed("a backtick is not closed")
    parts, marks = _split(text, "~|")
    roles, expected = _split(shape, "~|")
    if absent := [mark for mark in expected if mark not in marks]:
        raise malformed(f"it has no {absent[0]!r}")
    if marks != expected:
        raise malformed("a '~' or '|' is extra or out of place")

    found: dict[str, tuple[str, ...]] = {}
    categorical = False
    for mark, part, role in zip(["", *marks], parts, roles, strict=True):
        if resolve(part.strip(), columns) not in columns:
            if classes and mark == "~" and (inner := re.fullmatch(r"C\((.*)\)", part.strip())):
                categorical = True
                part = inner[1]
            elif crossed and mark == "|" and len(factors := crossed_names(part, columns)) > 1:
                found[mark] = factors
                continue
        pieces = [part] if resolve(part.strip(), columns) in columns else _split(part, "+")[0]
        if len(pieces) > 1 and "+" not in role:
            raise malformed(f"the {role.strip()} must be one column (others go in covariates)")
        found[mark] = tuple(resolve(_unquote(piece.strip()), columns) for piece in pieces)
        for piece, name in zip(pieces, found[mark], strict=True):
            if not name:
                raise malformed(f"the {role.split('+')[0].strip()} is missing")
            if name not in columns and "`" not in piece and re.search(r"\w\(.*\)|[*:]", name):
                raise malformed(f"{quoted(name)} is not a column, and expressions are not computed")
    used = [name for group in found.values() for name in group]
    if len(set(used)) < len(used):
        raise malformed(f"{max(set(used), key=used.count)!r} appears twice")
    return Formula(found[""], found.get("~", ()), crossing(found.get("|", ("",))), categorical)


def crossed_names(text: str, columns: Collection[str]) -> tuple[str, ...]:
    """The columns in ``a * b``, or in ``a, b``. A column's own name is never split."""
    if resolve(text.strip(), columns) not in columns:
        for mark in "*,":
            pieces = [_unquote(piece.strip()) for piece in _split(text, mark)[0]]
            names = tuple(resolve(piece, columns) for piece in pieces)
            if len(names) > 1 and (mark == "*" or all(name in columns for name in names)):
                return names
    return (text,)


def crossing(names: Sequence[str]) -> str:
    """The text that ``crossed_names`` reads as these columns."""
    if len(names) == 1:
        return names[0]
    return " * ".join(f"`{name}`" if "*" in name else name for name in names)


def _split(text: str, separators: str) -> tuple[list[str], list[str]]:
    """The pieces between separators outside backticks, and the separators met."""
    marks = [mark for mark in re.finditer(f"`[^`]*`?|([{separators}])", text) if mark[1]]
    edges = [-1, *(mark.start() for mark in marks), len(text)]
    return [text[a + 1 : b] for a, b in pairwise(edges)], [mark[1] for mark in marks]


def _unquote(name: str) -> str:
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == "`" else name
