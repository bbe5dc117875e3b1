"""The figure of what a fit's rule could have: recall against false alarms."""

import numpy as np

from search.render.answer import Missing, Plot
from search.render.style import COLOURS, legend_beside, panels, points
from search.render.subject import Subject
from search.results.fit import complete_trials
from search.results.rule import decision_rule, held_out_odds
from spaces.fit import FitDefinition

POINTS = 400  # of a line, at most


def recall_trade_off(subject: Subject) -> Plot:
    fit, history = subject.study, subject.results.history
    assert isinstance(fit, FitDefinition)
    if not fit.positive:
        raise Missing("It needs a fit with --positive, which names the classes to catch.")
    rule = decision_rule(history)
    if not rule or rule.false_alarms is None or rule.assured_recall is None:
        raise Missing("It needs held-out images of the positive classes and of the others.")
    held_out = held_out_odds(complete_trials(history), fit.positive)
    every = np.unique(held_out.odds[~np.isnan(held_out.odds)])
    thresholds = np.union1d(every[:: 1 + len(every) // POINTS], rule.threshold)
    alarms = 100 * held_out.false_alarms(thresholds)
    assured = 100 * held_out.assured_recall(thresholds)

    figure, (axes,) = panels(1, 1, 3.6)
    axes.plot(alarms, 100 * held_out.recall(thresholds), color=COLOURS[0], label="held out")
    axes.plot(alarms, assured, color=COLOURS[0], linestyle="--", label="assured on new scenes")
    axes.axhline(rule.recall, color=COLOURS[7], linestyle=":", label=f"asked for: {rule.recall:g}%")
    axes.plot(rule.false_alarms, rule.assured_recall, label="the rule", clip_on=False, **points(1))
    lowest = min(rule.recall, rule.assured_recall)
    axes.set(
        xlabel="False alarms (% of the other images)",
        ylabel="Recall (% of the positive images)",
        xlim=(0, min(100, max(5, 3 * rule.false_alarms))),
        ylim=(max(0, lowest - max(10, 100 - lowest)), 100.5),
    )
    legend_beside(figure, axes)
    return Plot(
        f"What each threshold catches of {', '.join(rule.positive)}, and what it costs. The dashed "
        "line is a lower bound with 99% confidence, and more scenes of those classes lift it. To "
        "move along it, fit again with another --recall, which reuses the trials.",
        figure,
    )
