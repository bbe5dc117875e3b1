"""What a decision rule promises and costs, in words."""

import math
from collections.abc import Iterator

from search.records import RuleScores
from search.render.formatting import counted
from spaces.experiment import NO_GROUPS, Experiment
from trainers.runtime.results import DecisionRule
from trainers.validation.rule import scenes_needed


def describe_rule(rule: DecisionRule) -> str:
    probability = (1 + math.tanh(rule.threshold / 2)) / 2
    is_one = len(rule.positive) == 1
    label = rule.positive[0] if is_one else f"as the likeliest of {', '.join(rule.positive)}"
    whose = "its probability is" if is_one else "their probabilities add up to"
    return f"Rule: an image is labelled {label} if {whose} at least {100 * probability:.3g}%."


def describe_rule_scores(scores: RuleScores) -> str:
    parts = []
    if scores.recall is not None:
        parts.append(f"Recall: {scores.recall:.1f}% of {counted(scores.positives, 'positive')}.")
    if scores.false_alarms is not None:
        others = counted(scores.others, "other image")
        parts.append(f"False alarms: {scores.false_alarms:.1f}% of {others}.")
    return " ".join(parts)


def rule_findings(rule: DecisionRule, experiment: Experiment) -> Iterator[str]:
    yield describe_rule(rule)
    yield from _measured(rule, experiment)
    yield "The accuracies here are without the rule, which gives up some accuracy for its recall."


def renewal_findings(rule: DecisionRule | None, experiment: Experiment) -> Iterator[str]:
    """Say what has become of a rule in learning."""
    if not rule:
        yield "The rule is gone, since no positive class or no other one is left."
    elif experiment.is_frozen:
        yield "The rule was set anew on all images. A new class is not a positive one."
        yield from rule_findings(rule, experiment)
    else:
        yield "The rule keeps its threshold. A new class is not a positive one."
        yield from _measured(rule, experiment)


def _measured(rule: DecisionRule, experiment: Experiment) -> Iterator[str]:
    if rule.false_alarms_interval is None:
        yield (
            f"A recall of {rule.recall:g}% is not promised, since no held-out images have measured "
            'this model with its rule. Measure it with "search evaluate".'
        )
        return
    caveat = " Any near copies make that too high." if experiment.groups == NO_GROUPS else ""
    yield _promise(rule) + caveat
    low, high = rule.false_alarms_interval
    yield f"False alarms: {rule.false_alarms:.1f}% ({low:.1f} to {high:.1f}) of the other images."
    if low > 50:
        yield "So the rule flags most images. A lower --recall, or more photos, would flag fewer."


def _promise(rule: DecisionRule) -> str:
    scenes, needed = math.floor(rule.scenes or 0), scenes_needed(rule.recall)
    if rule.is_promised:
        together = ", taken together" if len(rule.positive) > 1 else ""
        return (
            f"Recall: at least {rule.recall:g}% of new positive images like these{together}. That "
            f"has a margin for a sample that is worth {scenes} independent images."
        )
    cause = f"that takes {needed} independent positive images, and these are worth {scenes}"
    if scenes >= needed:
        cause = "a positive class has only one scene, which cannot be held out"
    return (
        f"There are too few photos to promise a recall of {rule.recall:g}%: {cause}. The rule "
        f"catches every held-out one, which assures only {math.floor(rule.assured_recall or 0)}%. "
        "Add photos of other scenes."
    )
