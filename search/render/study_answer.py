"""Put a study's answer together. A new table or figure is one function, and one line here."""

from functools import partial

from search.render import (
    accuracy_figures,
    ladders,
    model_figures,
    rankings,
    repeats,
    row_tables,
    sentences,
    trial_tables,
    verdict_tables,
)
from search.render.answer import Answer, Section
from search.render.fit_answer import FIT_SECTIONS, fit_answer
from search.render.formatting import counted
from search.render.subject import Subject
from search.render.table import Table
from search.render.trade_off_figure import trade_offs
from spaces.study import StudyDefinition

VERDICT_SECTIONS = (
    Section("verdict", "The winner and its rivals", verdict_tables.contenders),
    Section("differences", "How sure is the lead?", verdict_tables.differences),
    Section("winner", "The winner by session", verdict_tables.winner_by_session),
    Section("finalists", "The finalists", verdict_tables.finalists),
)
SECTIONS = (
    Section("comparison", "Accuracy by session", row_tables.comparison),
    Section("sessions", "Curves by session", accuracy_figures.by_session),
    Section("trade-off", "The balance of base and new", trade_offs),
    Section("validation", "Accuracy on validation", row_tables.validation),
    Section("costs", "Choice and cost", row_tables.costs),
    Section("time", "Accuracy against time", accuracy_figures.by_time),
    Section("steps", "From the plain baseline to the bound", ladders.to_the_bound),
    Section("ablation", "Ablation", ladders.ablation),
    Section("ladder", "CMO, Balanced Softmax and ImbSAM", ladders.ladder),
    Section("trials", "Best trials", trial_tables.leaderboard),
    Section("techniques", "Trials by technique", accuracy_figures.top_trials),
    Section("base-new", "Base against new", accuracy_figures.base_against_new),
    Section("expected-best", "Would more trials help?", accuracy_figures.expected_best),
    Section("confusion", "Confusions", model_figures.confusions),
    Section("errors", "Error rates", row_tables.error_rates),
    Section("tsne", "Feature map", model_figures.feature_map),
    Section("cka", "Likeness to full data", model_figures.similarity),
    Section("ranks", "Rank shift", rankings.rank_shift),
    Section("classes", "Accuracy by class", row_tables.per_class),
    Section("protocol", "Protocol of each method", row_tables.protocol),
    Section("settings", "Settings", repeats.settings),
    Section("shots", "The shots", repeats.shots),
    Section("repeat", "Repeat a row", repeats.commands),
)
EVERY_SECTION = (*VERDICT_SECTIONS, *SECTIONS, *FIT_SECTIONS)


def answer_of(subject: Subject) -> Answer[Subject]:
    """Compose the answer of a fit, a search with a verdict, a benchmark, or any other study."""
    results = subject.results
    if results.is_fit:
        return fit_answer(subject)
    sections = {section.name: section for section in SECTIONS}
    if results.verdict:
        findings, tables = list(sentences.of_winner(subject)), _verdict_tables(subject)
        sections |= {section.name: section for section in VERDICT_SECTIONS}
        first = ["verdict", "differences", "steps", "settings", "ablation", "winner", "finalists"]
    elif results.is_benchmark:
        findings, first = list(sentences.of_benchmark(subject)) if subject.rows else [], []
        tables = [row_tables.by_session(subject, subject.labels), row_tables.costs_so_far(subject)]
    else:
        findings, first = list(sentences.of_trials(results)), ["trials"]
        tables = [
            trial_tables.trial_table(results, results.ranked[: trial_tables.LEADERBOARD_ROWS])
        ]
    if ladders.steps_of(results):
        tables.insert(2 if results.verdict else 1, ladders.to_the_bound(subject))
    if subject.rows and not subject.tests_new_classes:  # then no other table has them
        first = ["validation", *first]
    return Answer(
        subject=subject,
        findings=[*sentences.of_headline(subject), *findings],
        tables=tables,
        notes=list(sentences.notes(subject)),
        differences=partial(sentences.differences, subject),
        sections=[sections[name] for name in dict.fromkeys([*first, *sections])],
        protocol=_protocol(subject.study),
    )


def _verdict_tables(subject: Subject) -> list[Table]:
    winner, verdict = subject.results.comparison.candidates[0], subject.results.verdict
    return [
        verdict_tables.contenders(subject),
        *([verdict_tables.differences(subject)] if verdict and verdict.differences else []),
        repeats.settings(subject, {winner: subject.labels[winner]}),
        ladders.ablation(subject),
        verdict_tables.winner_by_session(subject),
        verdict_tables.finalists(subject),
    ]


def _protocol(study: StudyDefinition) -> dict[str, str]:
    experiment = study.experiment
    shots = "Intervals hold for these shots only."
    if study.seeds_have_own_shots():
        shots = "Each seed has its own shots."
    elif study.repeats():
        shots = "Every seed runs in every class order, and on every draw of the shots."
    base, *new = experiment.task_sizes
    ways = ", ".join(map(str, new if len(set(new)) > 1 else new[:1]))
    return {
        "Sessions": f"{base} base classes, then {counted(len(new), 'session')} of {ways} more.",
        "Protocol": (
            f"Every choice is made on validation images ({experiment.validation}). All methods "
            "have the same preprocessing, unless their settings change it. Joint training has "
            f"{experiment.joint_data.replace('-', ' ')} of the base images; FSCIL methods have "
            f"nine tenths, and in each later session only its shots. {shots}"
        ),
    }
