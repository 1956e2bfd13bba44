"""The result of ``mediate`` with an interaction or a logit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import as_matrix
from gapdecomp.mediation.change import Change
from gapdecomp.mediation.figures import natural_effects
from gapdecomp.mediation.natural_fit import NaturalFit
from gapdecomp.mediation.result import Mediation
from gapdecomp.results import plots
from gapdecomp.results.blocks import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NaturalMediation(Mediation):
    """An effect split into natural effects. ``mediate`` returns it for an interaction or a logit.

    ``direct_pure`` and ``indirect_pure`` hold the other path at x's first value; ``direct_total``
    and ``indirect_total``, at its second. ``direct`` and ``indirect`` are their averages.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> options = {"mediator": "educ", "interaction": True, "bootstrap": 0}
    >>> result = gapdecomp.mediate("lwage ~ white", card, **options)
    >>> result.params.round(3)[["direct_pure", "direct_total"]].tolist()
    [0.253, 0.214]
    """

    _change: Change
    _logit: bool
    _slopes: Estimates
    _slope_labels: pd.DataFrame

    @classmethod
    def of(
        cls,
        fit: NaturalFit,
        change: Change,
        estimates: Estimates,
        cov_type: str,
        facts: dict[str, str],
        remarks: Remarks,
    ) -> NaturalMediation:
        chain = fit.chain
        labels, slopes = _slopes(fit, change)
        return cls(
            nobs=len(fit.rows),
            _title=chain.title,
            _facts=facts,
            diagnosed=remarks,
            _estimates=estimates,
            _contrast=chain.contrast(fit.rows),
            _system=fit.system,
            _x=chain.x,
            _y=chain.y,
            _mediators=chain.mediators,
            _cov_type=cov_type,
            _change=change,
            _logit=fit.models.effects.logit,
            _slopes=slopes,
            _slope_labels=labels,
        )

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """The slopes of each mediator's model (step 2) and of y's (step 3), with analytic errors.

        Where ``model`` is ``"logit"`` they are in log-odds, unlike the effects.

        Parameters
        ----------
        cov_type : str, optional
            Only the result's own. Give any other to ``mediate``.
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, with ``step``, ``outcome`` and ``model`` after ``term``.

        Raises
        ------
        GapDecompError
            If ``cov_type`` is not the result's own, or ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> options = {"mediator": "educ", "interaction": True, "bootstrap": 0}
        >>> result = gapdecomp.mediate("lwage ~ white", card, **options)
        >>> result.steps()["term"].tolist()
        ['white', 'white', 'educ', 'white:educ']
        """
        if cov_type not in (None, self._cov_type):
            raise GapDecompError("With an interaction or a logit, give cov_type to mediate itself.")
        return self._slope_labels.join(self._slopes.tidy(level=level).drop(columns="term"))

    def sobel_tests(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Refused: Sobel's test is of the product of two linear slopes.

        Parameters
        ----------
        cov_type : str, optional
        level : float

        Returns
        -------
        DataFrame
            Only for the linear equations.

        Raises
        ------
        GapDecompError
            Always. Read ``indirect`` in ``tidy()`` instead.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> options = {"mediator": "educ", "interaction": True, "bootstrap": 0}
        >>> result = gapdecomp.mediate("lwage ~ white", card, **options)
        >>> result.sobel_tests()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        gapdecomp.errors.GapDecompError: Sobel's test is of a times b, ...
        """
        raise GapDecompError(
            "Sobel's test is of a times b, which is not the indirect effect with an interaction "
            "or a logit. Read 'indirect' in tidy(); bootstrap=0 gives it a normal test."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the direct, indirect and total effects, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``ax`` is text.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> options = {"mediator": "educ", "interaction": True, "bootstrap": 0}
        >>> result = gapdecomp.mediate("lwage ~ white", card, **options)
        >>> ax = result.plot()
        """
        ax = plots.axes(ax)
        natural_effects(ax, self.tidy().set_index("term"), self._x, self._mediators, self._change)
        count = len(self._mediators)
        through = ", ".join(self._mediators) if count <= 3 else f"{count} mediators"
        title = f"Effects of {self._x}, {self._change}, through {through}"
        return plots.label(ax, title, f"change in {self._measured}, with 95% interval")

    @property
    def _measured(self) -> str:
        return f"the probability that {self._y} is 1" if self._logit else self._y

    def _sentences(self, table: pd.DataFrame) -> list[str]:
        through = ", ".join(self._mediators)
        size = table["estimate"].map("{:+.3g}".format)
        start, end = self._change.labels
        return [
            f"As {self._x} goes {self._change}, {self._measured} changes by {size['total']}: "
            f"{size['indirect']} through {through} and {size['direct']} directly. Each part is "
            "the average of its pure and its total version.",
            f"Moving only {through} changes it by {size['indirect_pure']} if {self._x} stays at "
            f"{start} (indirect_pure), and by {size['indirect_total']} if at {end} "
            "(indirect_total).",
            f"Moving only {self._x} changes it by {size['direct_pure']} with {through} as at "
            f"{start} (direct_pure), and by {size['direct_total']} as at {end} (direct_total).",
            *self._caveats(table),
        ]

    def _details(self, level: float) -> list[Table]:
        return [Table("The models' slopes", self.steps(level=level))]


def _slopes(fit: NaturalFit, change: Change) -> tuple[pd.DataFrame, Estimates]:
    """The coefficients of x, the mediators and their products, in the variables' own units."""
    chain = fit.chain
    effects = fit.models.effects
    span = change.end - change.start
    origins = [
        fit.rows[name].min() if binary else fit.rows[name].mean()
        for name, binary in zip(chain.mediators, effects.binary, strict=True)
    ]
    terms = [chain.x, *chain.mediators]
    if effects.interaction:
        terms += [f"{chain.x}:{name}" for name in chain.mediators]
    labels = [
        (chain.x, 2, name, "logit" if binary else "linear")
        for name, binary in zip(chain.mediators, effects.binary, strict=True)
    ]
    labels += [(term, 3, chain.y, "logit" if effects.logit else "linear") for term in terms]

    def define(named: Mapping[str, Array]) -> dict[str, Array]:
        parameters = effects.unpack(as_matrix(named))
        products = parameters.products / (effects.units * span)
        slopes = [coefficients[:, -1] / span for coefficients in parameters.mediators]
        slopes.append(parameters.outcome[:, -1] / span - products @ origins)
        slopes.extend((parameters.slopes / effects.units - products * change.start).T)
        if effects.interaction:
            slopes.extend(products.T)
        return {str(position): slope for position, slope in enumerate(slopes)}

    frame = pd.DataFrame(labels, columns=["term", "step", "outcome", "model"])
    return frame, fit.parameters.derive(define)
