"""Scaffolding, until explain takes ``with_guards``."""

from __future__ import annotations

from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups.fitting import with_guards
from gapdecomp.inference.rare_events import Guard, Guarded


def guarded_terms(fit: Fit) -> dict[str, Guarded]:
    own = with_guards(fit)
    columns = zip(own.names, own.values, own.errors, own.dfs, strict=True)
    return {t: Guarded(v, e, df, own.guards.get(t, Guard()).rates) for t, v, e, df in columns}
