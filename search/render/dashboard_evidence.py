"""Which of optuna-dashboard's charts a study's trials support, and how much a setting matters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import kruskal

from search.render.dashboard_views import plotted_settings

ENOUGH_TRIALS = 10  # for a chart that infers from the trials, and does not only mark them
FALSE_ALARMS = 0.05  # the chance that noise alone gives any setting an importance

# The ids of the charts' elements.
HISTORY, TIMELINE = "plot-history", "graph-timeline"
IMPORTANCE, CONTOUR, RANK = "graph-hyperparameter-importances", "graph-contour", "graph-rank"
SLICE, PARALLEL, EDF = "plot-slice", "plot-parallel-coordinate", "plot-edf-0"


@dataclass(frozen=True)
class Evidence:
    complete: Sequence[FrozenTrial]
    settings: Mapping[str, BaseDistribution]

    @classmethod
    def of(cls, trials: Sequence[FrozenTrial]) -> "Evidence":
        return cls([t for t in trials if t.state == TrialState.COMPLETE], plotted_settings(trials))

    @property
    def numeric(self) -> list[str]:
        return [
            n for n, span in self.settings.items() if not isinstance(span, CategoricalDistribution)
        ]

    def importances(self) -> dict[str, float]:
        """Return the share of the scores' variance that each setting explains alone (adjusted R²).

        A setting is left out unless a Kruskal-Wallis test tells its effect from noise. Optuna's
        own shares add up to 1 whatever the scores are.
        """
        scores, shares = np.array([trial.value for trial in self.complete], float), {}
        for name in self.settings if len(scores) >= ENOUGH_TRIALS else ():
            levels = self._levels(name)
            groups = [scores[levels == level] for level in np.unique(levels)]
            if 1 < len(groups) < len(scores) and (
                kruskal(*groups).pvalue < FALSE_ALARMS / len(self.settings)
            ):
                within = sum(len(g) * g.var() for g in groups) / (len(scores) - len(groups))
                shares[name] = float(1 - within / scores.var(ddof=1))
        return {n: shares[n] for n in sorted(shares, key=lambda n: -shares[n]) if shares[n] > 0}

    def opening_axes(self) -> list[str]:
        """Pick two settings for Contour and Rank: numeric ones, and of those the most important."""
        shares = self.importances()
        return sorted(self.settings, key=lambda n: (n not in self.numeric, -shares.get(n, 0)))[:2]

    def left_out(self) -> list[str]:
        """List the charts that would be blank, or would draw noise."""
        trials, settings = len(self.complete), len(self.settings)
        is_supported = {
            HISTORY: trials >= 1,
            EDF: trials >= 2,
            SLICE: trials >= 2 and settings >= 1,
            PARALLEL: trials >= 2 and settings >= 1,
            RANK: trials >= 3 and settings >= 2,
            CONTOUR: trials >= ENOUGH_TRIALS and len(self.numeric) >= 2,
            IMPORTANCE: bool(self.importances()),
        }
        return [chart for chart, is_drawn in is_supported.items() if not is_drawn]

    def _levels(self, name: str) -> np.ndarray:
        """Group the trials by a setting's choices, or by the thirds of its values."""
        span = self.settings[name]
        values = np.array([span.to_internal_repr(trial.params[name]) for trial in self.complete])
        if name not in self.numeric or len(set(values)) <= 3:
            return values
        return np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
