"""The sentences of an answer: what a study found, how sure that is, and how to read it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from search.records import Trial, Verdict
from search.render import ladders, verdict_tables
from search.render.formatting import (
    MEANINGS,
    counted,
    duration,
    percent,
    runs_noun,
    span,
    spelled_variation,
    with_and,
    with_interval,
)
from search.render.subject import Subject, is_short_rung
from search.render.trial_tables import baseline_name, trial_label
from search.results.backlog import has_later_stages
from search.results.candidate import Candidate
from search.results.comparison import Gain
from search.results.matching import mismatches
from search.results.results import StudyResults
from search.results.selection import MIN_GAIN, best_head
from spaces.recipe import STRONG
from spaces.stage import Purpose
from spaces.study import FRESH_SEEDS, SearchDefinition

KINDS = {True: "With the old images", False: "Without the old images"}
CALLS = {"better": "better than", "worse": "worse than", "ahead": "ahead of", "behind": "behind"}
WINNING_LEAD = "more than a point, and more than twice the standard error of that lead"
OVER_SESSIONS = {"aacc": "aAcc", "gacc": "gAcc"}


def of_headline(subject: Subject) -> Iterator[str]:
    if row := subject.headline_row:
        yield from _score(subject, f"{subject.labels[row]} scores", row)
        yield from _against_rivals(subject, row)


def of_trials(results: StudyResults) -> Iterator[str]:
    states = [trial.state for trial in results.trials]
    failed = f", {states.count('FAIL')} failed" if "FAIL" in states else ""
    history = results.history
    unfinished = [stage.name for stage in results.stages if not history.has_finished(stage)]
    is_partial = not results.study.stage and has_later_stages(history.root, unfinished)
    later = " More stages may follow." if is_partial else ""
    yield f"{states.count('COMPLETE')} of {len(states)} trials complete{failed}.{later}"
    if not results.ranked:
        return
    best, baseline, objective = results.ranked[0], results.baseline, results.definition.objective
    text = f"Best: trial {trial_label(results, best)}, {best.method}, {objective} {best.value:.1f}"
    if is_short_rung(results):
        epochs = results.scored[0].jobs[0].spec["experiment"]["epochs"]
        text += f" after {counted(epochs, 'epoch')}"
    elif best.value is not None and baseline and baseline.value is not None:
        text += f" ({best.value - baseline.value:+.1f} against {baseline_name(baseline)}"
        text += ", which has no head or offset)" if results.scored[0].recipe.is_tuned else ")"
    yield f"{text}. The top validation score is partly luck."
    yield from _against_first_trial(results, best)
    is_of_heads = any(stage.purpose is Purpose.HEADS for stage in results.stages)
    head = best_head(results.history) if is_of_heads else None
    if head and head.cross_fitted:
        yield (
            "Chosen on one half of the images and scored on the other, the best head is worth "
            f"{percent(head.value)}."
        )
    yield from results.warnings()


def _against_first_trial(results: StudyResults, best: Trial) -> Iterator[str]:
    """Most of an extended trial's lead over the baseline is there without any search."""
    jobs = results.history.listed(s for s in results.stages if s.purpose is Purpose.EXTENDED)
    for first in results.trials_of(jobs[:1]):
        if first == best:
            yield f"That trial trains as {STRONG} does, so searching has found no gain."
        elif first.value is not None and best.value is not None:
            yield (
                f"It leads by {best.value - first.value:.1f} over trial "
                f"{trial_label(results, first)}, which trains as {STRONG} does and needs no search."
            )


def of_winner(subject: Subject) -> Iterator[str]:
    winner, verdict = subject.results.comparison.candidates[0], subject.results.verdict
    label = subject.labels[winner]
    opening = f"The winner is {winner.recipe.method if label == winner.name else label}"
    if verdict and verdict.winner == "no-search":
        yield _no_real_gain(subject, verdict)
    if variation := spelled_variation(winner.recipe.params):
        opening += f", with {variation}"
    if not winner.outcomes:
        yield f"{opening}, but it failed on every test seed."
        return
    yield from _score(subject, f"{opening}: it scores", winner)
    if verdict and verdict.winner != "no-search":
        yield from _against_no_search(subject, verdict)
    if verdict and any(found.against != "no-search" for found in verdict.differences):
        yield from _against_contenders(subject)
    yield from _of_ladder(subject)


def _against_contenders(subject: Subject) -> Iterator[str]:
    matched, unmatched = defaultdict(list), defaultdict(list)
    for rival, gain, _, call, others in verdict_tables.differences(subject).rows:
        called = CALLS.get(str(call), f"{call} against")
        if rival == verdict_tables.ROLES["no-search"]:  # which has its own sentence
            continue
        if others == verdict_tables.NOTHING:
            matched[called].append(f"{rival} ({gain})")
        else:
            unmatched[called].append(f"{rival} ({gain}: {others})")
    for called, rivals in matched.items():
        yield f"It is {called} {with_and(rivals)}, with the same solver, head, views and offset."
    if calls := [f"It is {called} {with_and(rivals)}." for called, rivals in unmatched.items()]:
        yield f"Some rivals differ from it in more than their techniques. {' '.join(calls)}"


def _no_real_gain(subject: Subject, verdict: Verdict) -> str:
    text = f"The search found no real gain, so its winner is {STRONG}, which needs no search."
    text += f" Its recipe is {verdict.winning().method}."
    beaten = _beaten_by_the_limit(subject)
    if beaten:
        names = with_and(
            [verdict_tables.ROLES[row.role] for row in verdict.contenders if row.role in beaten]
        )
        text += f" These do not keep --max-base-drop, and could not win: {names}."
    others = (r.validation for r in verdict.contenders if r.role not in (verdict.winner, *beaten))
    best = max((value for value in others if value is not None), default=None)
    if best is None:
        return text
    fixed = verdict.winning().validation
    text += (
        f" On validation, in {FRESH_SEEDS} fresh runs, that scores {percent(fixed)} and the best "
        f"of the search {percent(best)}. To win, a finalist must lead by {WINNING_LEAD}."
    )
    return f"{text} The runs vary too much for that." if best - (fixed or 0) > MIN_GAIN else text


def _beaten_by_the_limit(subject: Subject) -> list[object]:
    """List the roles of the finalists that break --max-base-drop, if the winner keeps it."""
    winner, *rivals = subject.results.comparison.candidates
    breaking = (rival for rival in rivals if rival.chosen_by and not rival.keeps_limit)
    return [rival.row.role for rival in breaking] if winner.keeps_limit else []


def _against_no_search(subject: Subject, verdict: Verdict) -> Iterator[str]:
    fixed = next((row for row in verdict.contenders if row.role == "no-search"), None)
    if not fixed:
        return
    text = f"Against no search, which is {STRONG} with the same epochs, it gains "
    gains = []
    if fixed.validation is not None:
        gain = (verdict.winning().validation or 0) - fixed.validation
        gains.append(f"{gain:+.1f} on validation")
    for found in verdict.differences:
        if found.against == fixed.role:
            mean, interval, call = verdict_tables.difference_cells(found)
            gains.append(f"{mean} on the test set (95%: {interval}): {call}")
    if gains:
        yield f"{text}{with_and(gains)}."
    if isinstance(subject.study, SearchDefinition) and subject.study.paper_only:
        yield f"{STRONG} goes beyond the paper, so --paper-only did not let it win."
    elif fixed.role in _beaten_by_the_limit(subject):
        yield f"{STRONG} does not keep --max-base-drop, so it could not win."
    elif fixed.validation is not None:
        proof = "only the test set's interval says whether the gain holds"
        if not subject.tests_new_classes:
            proof = "the gain is unconfirmed: the new classes have no test images"
        yield (
            f"A search wins if it leads on validation by {WINNING_LEAD}. Those runs also picked "
            f"it, so {proof}."
        )


def of_benchmark(subject: Subject) -> Iterator[str]:
    best = subject.best(lambda _: True)
    if best:
        yield f"The best of all on validation is {subject.labels[best]}."
    winner_first = sorted(_best_of_each_kind(subject).items(), key=lambda kind: kind[1] is not best)
    for kind, row in winner_first:
        if row is None:
            yield f"{KINDS[kind]}, no method has a result."
        elif row is subject.headline_row:
            yield f"{KINDS[kind]}, the best is {subject.labels[row]}."
        else:
            opening = f"{KINDS[kind]}, the best is {subject.labels[row]}: it scores"
            yield from _score(subject, opening, row)
    yield from _of_ladder(subject)


def _of_ladder(subject: Subject) -> Iterator[str]:
    steps, objective = ladders.steps_of(subject.results), subject.study.objective
    if steps and objective in steps[0].metrics:
        gains = [
            f"{step.label} {(step.mean(objective) or 0) - (below.mean(objective) or 0):+.1f}"
            for below, step in pairwise(steps)
        ]
        start, end = (percent(step.mean(objective)) for step in (steps[0], steps[-1]))
        yield f"From the plain baseline's {start} to {end}, step by step: {', '.join(gains)}."


def differences(subject: Subject) -> list[str]:
    """Test the best row against its rivals, unless a verdict or the headline has done so."""
    results = subject.results
    if results.verdict:
        winner = results.comparison.candidates[0]
        is_done = results.verdict.differences or winner is subject.headline_row
        return _against_rivals(subject, winner) if winner.outcomes and not is_done else []
    best = subject.best(lambda _: True)
    if subject.headline_row or not (best and results.is_benchmark):
        return []
    joint, fscil = _best_of_each_kind(subject).values()
    if not (joint and fscil):
        return _against_rivals(subject, best)
    matched = subject.best(lambda row: row.uses_old_data and _matched_rival(subject, row, False))
    joint = matched or joint
    return [difference(subject, joint, _matched_rival(subject, joint, False) or fscil)]


def difference(subject: Subject, ours: Candidate, theirs: Candidate) -> str:
    """Compare by the objective, and by aAcc and gAcc where both rows have every session."""
    comparison = subject.results.comparison
    names = [f'"{subject.labels[row]}"' for row in (ours, theirs)]
    gain = comparison.gain(ours, theirs)
    if not gain:
        return f"{names[0]} and {names[1]} have no run of the same seed to compare."

    text = (
        f"{names[0]} minus {names[1]} is {gain.over_seeds.mean:+.1f} in {subject.study.objective}"
    )
    if gain.split == "validation":
        text += " on the validation images that picked them"
    if others := mismatches(ours, theirs):
        return f"{text}. They also differ in {with_and(others)}, so that is no lead of a method."
    text += _conclusion(gain, names)
    for metric, name in OVER_SESSIONS.items() if gain.split == "test" else ():
        if other := comparison.gain(ours, theirs, metric):
            text += f" In {name} it is {other.over_seeds.mean:+.1f}{_conclusion(other, names)}"
    if gain.over_seeds.seeds == 1:
        is_varied = len({run.replicate.seed for run in ours.row.runs}) > 1
        cause = "Only one seed has finished for both" if is_varied else "Seeds were not varied"
        text += f" {cause}, so the noise of training is unknown."
    return text


def notes(subject: Subject) -> Iterator[str]:
    """Say what the scores mean, and what is missing or unequal among them."""
    results, study = subject.results, subject.study
    shows_rows = subject.rows and (results.is_benchmark or results.verdict)
    if shows_rows and not subject.tests_new_classes:
        yield (
            "The new classes have no test images, so their accuracy is unmeasured. The scores "
            "are from validation, which also picked the winner."
        )
    if shows_rows or results.ranked:
        text = f"The score is {study.objective}: {MEANINGS[study.objective]}."
        if study.objective == "gacc_last" and shows_rows and subject.tests_new_classes:
            text += " gAcc is its mean over all sessions, and so is another number."
        yield (
            f"{text} Every choice was made on validation images ({study.experiment.validation}), "
            "never on the test set."
        )
    if results.study.stage:
        yield f"This is one stage. Any test runs belong to {results.history.root.name}."
    elif not subject.rows:
        yield "Nothing has been scored on the test set."
    if results.is_benchmark:  # a search's rows differ in their tuning by design
        yield from _inequalities(subject)
    yield from _failures(results)


def _inequalities(subject: Subject) -> Iterator[str]:
    tuned = {row.trials for row in subject.rows if row.validation is not None}
    if len(tuned) > 1:
        yield (
            f"Warning: tuning was unequal, from {min(tuned)} to {max(tuned)} trials a method. "
            "That favours the ones with more."
        )


def _failures(results: StudyResults) -> Iterator[str]:
    if results.verdict and results.verdict.left_out:
        yield f"{results.verdict.left_out} runs are left out: they saw another test folder."
    failed = sum(trial.state == "FAIL" for trial in results.trials) if results.verdict else 0
    if failed:
        yield (
            f"{counted(failed, 'job')} failed, so a mean may cover fewer seeds. "
            '"search trials" gives the causes.'
        )
    rows = results.comparison.candidates
    runs = runs_noun(results.definition)
    named = {row: row.name for row in rows}
    named |= {step: f"the ladder's {step.label}" for step in ladders.planned_steps(results)}
    cases = [
        f"{name} ({r.failed} of {len(r.row.runs)} {runs})" for r, name in named.items() if r.failed
    ]
    if cases:
        remedy = '"search retry NAME" queues them again'
        if results.history.root.sealed:
            remedy = "its command with a new --name runs them again"
        yield f'Failed: {"; ".join(cases)}. "search status NAME" gives the causes, and {remedy}.'
    if any(row.is_flattered for row in rows):
        yield "Rows without failures are picked first."


def _score(subject: Subject, opening: str, row: Candidate) -> list[str]:
    """Go on from "… scores" with the row's score, its cost, and any warning."""
    objective, base, new = subject.study.objective, row.mean("base_acc"), row.mean("inc_acc")
    if new is not None:
        tested = row.metrics[objective]
        over = f" (95% over {with_and(tested.axes)})" if tested.is_crossed else ""
        of_new = "the new ones that have test images" if subject.study.untested else "new ones"
        score = (
            f"{with_interval(tested)} on the test set{over}, with {percent(base)}% on "
            f"base classes and {percent(new)}% on {of_new}"
        )
    else:
        means = {name: estimate.mean for name, estimate in row.validation_metrics.items()}
        is_rehearsed = subject.study.experiment.validation == "rehearsal"
        where = "in a rehearsal with fewer classes" if is_rehearsed else "on validation"
        score = f"{percent(means.get(objective))} {where}"
        of_new = "the base classes that stand in for new ones" if is_rehearsed else "new classes"
        score += f", with {percent(means['inc_acc'])}% on {of_new}" if "inc_acc" in means else ""
        score += f". It has {percent(base)}% on the base classes' test images"
    times = {
        "train all sessions": row.train_seconds,
        "add the last session's classes": row.cost("update_seconds"),
    }
    known = [f"{duration(time)} to {work}" for work, time in times.items() if time]
    once = ", once the images' features are computed" if subject.study.experiment.is_frozen else ""
    cost = f" It takes {with_and(known)}{once}." if known else ""
    return [f"{opening} {score}.{cost}", *subject.results.warnings_of(row)]


def _best_of_each_kind(subject: Subject) -> dict[bool, Candidate | None]:
    return {
        True: subject.best(lambda row: row.uses_old_data),
        False: subject.best(lambda row: not row.uses_old_data),
    }


def _against_rivals(subject: Subject, row: Candidate) -> list[str]:
    """Test a row against its best rival of the same kind, and then the other kind's best."""
    sentences = []
    for kind in (row.uses_old_data, not row.uses_old_data):
        matched = _matched_rival(subject, row, kind)
        if rival := matched or subject.best(partial(_is_rival, row, kind)):
            which = "best matched rival" if matched else "best rival"
            opening = f"{KINDS[kind]}, its {which} is {subject.labels[rival]}."
            sentences.append(f"{opening} {difference(subject, row, rival)}")
    return sentences


def _matched_rival(subject: Subject, row: Candidate, kind: bool) -> Candidate | None:
    """Pick the best of the rows that differ from this one in their method alone."""
    return subject.best(lambda other: _is_rival(row, kind, other) and not mismatches(row, other))


def _is_rival(row: Candidate, kind: bool, other: Candidate) -> bool:
    is_another = other.label != row.label and other.recipe != row.recipe
    return is_another and other.uses_old_data == kind and not other.recipe.has_full_data


def _conclusion(gain: Gain, names: list[str]) -> str:
    if gain.interval is None:
        return ", with no interval."
    leader = names[gain.over_seeds.mean < 0]
    axes = gain.over_seeds.axes
    if gain.over_both is None:
        over, call = with_and(axes), f"{leader} leads on these images. Others may differ"
    elif not axes:
        over, call = "images", f"the images show {leader} ahead with this seed"
    else:
        over, call = with_and([*axes, "images"]), f"{leader} is better"
    if gain.split == "validation":
        call = f"{leader} leads there. No test image confirms that"
    low, high = gain.interval
    # Identical runs with no answers by image have no interval to show.
    text = f" (95% over {over}: {span(gain.interval)})" if high > low else " with every seed"
    return f"{text}: too close to call." if gain.is_too_close else f"{text}, so {call}."
