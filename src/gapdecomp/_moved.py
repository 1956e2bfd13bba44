"""Released import paths that have moved. Programs import them, and pickles name them."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gapdecomp import errors

# Each old module, and the modules that now hold its names.
MODULES = {
    "gapdecomp.embed.cluster": ["embed.workers"],
    "gapdecomp.geometry.cells": ["geometry.measures"],
    "gapdecomp.inference.estimators": ["inference.learners"],
    "gapdecomp.inference.parallel": ["inference.jobs", "inference.seeds", "_progress"],
    "gapdecomp.inputs.tables": ["inputs.files.tables"],
    "gapdecomp.training.construct": ["constructs.definition"],
    "gapdecomp.training.labelling": ["constructs.matching", "constructs.labelling"],
    "gapdecomp.training.screen_result": ["screening.result"],
    "gapdecomp.training.screening": ["screening.api"],
}
# The names that changed as they moved.
RENAMED = {
    "gapdecomp.geometry.cells": {"Images": "MeasuredImages"},
    "gapdecomp.training.screen_result": {"Finding": "Screened"},
}


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        for home in MODULES[module.__name__]:
            for name, value in vars(import_module(f"gapdecomp.{home}")).items():
                if not name.startswith("__"):
                    setattr(module, name, value)
        for old, new in RENAMED.get(module.__name__, {}).items():
            setattr(module, old, getattr(module, new))


# Pickled results may hold this warning, which is no longer issued.
vars(errors)["ImageCovariatesWarning"] = errors.ModelWarning
sys.meta_path.append(_Forwarder())
