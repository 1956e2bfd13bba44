"""A list that analyses fill with diagnostics, until each computes its own from its fit."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping

from gapdecomp import diagnostics
from gapdecomp.diagnostics import Diagnostic
from gapdecomp.errors import GapDecompWarning


class Remarks(list[Diagnostic]):
    def note(self, text: str) -> None:
        self.append(diagnostics.note("text", "{text}", text=text))

    def warn(self, caution: GapDecompWarning) -> None:
        kind = type(caution)
        code = caution.code or kind.__name__
        self.append(diagnostics.warning(kind, code, "{text}", text=str(caution)))

    @property
    def notes(self) -> list[str]:
        return diagnostics.notes_in(self)

    @property
    def cautions(self) -> list[GapDecompWarning]:
        return [one.as_warning() for one in diagnostics.warnings_in(self)]

    def warn_once_of_each(self, parts: Mapping[str, Iterable[GapDecompWarning]], see: str) -> None:
        known = set(map(str, self))
        new = {name: Remarks() for name in parts}
        for name, own in parts.items():
            for caution in own:
                if str(caution) not in known:
                    new[name].warn(caution)
        self.extend(diagnostics.once_of_each(new, see))

    def emit(self) -> None:
        for caution in self.cautions:
            warnings.warn(caution, stacklevel=3)
