"""The decision rule of a fit, from its trials' held-out odds, and how it does on other images."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from search.records import RuleScores
from search.results.fit import FitTrial, choose, complete_trials
from search.results.history import History
from spaces.fit import FitDefinition
from trainers.runtime.results import DecisionRule
from trainers.validation.rule import Floats, HeldOutOdds


def decision_rule(history: History) -> DecisionRule | None:
    """Return None unless the fit has positive classes and a complete trial."""
    fit = history.definition
    assert isinstance(fit, FitDefinition)
    if not (fit.order.recall and (trials := complete_trials(history))):
        return None
    names = [fit.class_names[label] for label in fit.positive]
    return held_out_odds(trials, fit.positive).rule(names, fit.order.recall)


def rule_scores(rule: DecisionRule, pairs: Sequence[tuple[str, str]]) -> RuleScores:
    """Score images, each given as its true class and its label."""
    caught = [label in rule.positive for true, label in pairs if true in rule.positive]
    alarms = [label in rule.positive for true, label in pairs if true not in rule.positive]
    return RuleScores(
        positives=len(caught),
        others=len(alarms),
        recall=100 * fmean(caught) if caught else None,
        false_alarms=100 * fmean(alarms) if alarms else None,
    )


def held_out_odds(trials: Sequence[FitTrial], positive: Sequence[int]) -> HeldOutOdds:
    """Return the chosen trial's odds, and beside them odds that its choice does not flatter.

    In those, each fold has the odds of the trial that would have been chosen without that fold.
    """
    chosen = choose(trials)
    assert chosen
    marks, odds = chosen.marks, np.stack([_odds(chosen)] * 2)
    by_id = {trial.row.id: trial for trial in trials}
    for fold in range(len(chosen.result["losses_without"])):
        blind = choose(trial.without(fold) for trial in trials)
        assert blind
        odds[1] = np.where(marks.folds == fold, _odds(by_id[blind.row.id]), odds[1])
    return HeldOutOdds(odds, np.isin(marks.labels, positive), marks.groups)


def _odds(trial: FitTrial) -> Floats:
    odds = np.full(len(trial.marks.labels), np.nan)
    odds[trial.marks.is_scored] = trial.result["mark_odds"]
    return odds
