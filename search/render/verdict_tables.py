"""The tables of an `all` search. They come from its stored verdict, so they never shift."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from search.records import Difference, Role, Verdict
from search.render.answer import Missing
from search.render.formatting import (
    ACCURACIES,
    distinct_names,
    duration,
    number,
    scores_table,
    span,
    spelled_variation,
    with_interval,
)
from search.render.subject import Subject
from search.render.table import Cell, Table
from search.results.matching import mismatches
from spaces.recipe import STRONG
from spaces.study import FRESH_SEEDS

ROLES: dict[Role, str] = {
    "standard": "standard joint training",
    "tuned-standard": "tuned standard training",
    "paper": "the paper's recipe",
    "best-without-head": "best of the paper's space",
    "best-with-head": "best with a searched head",
    "best-extended": "best of the extended study",
    "matched-standard": "matched standard training",
    "matched-paper": "the paper's recipe, matched",
    "no-search": f"{STRONG}, no search",
}
TOO_CLOSE, NOTHING = "too close to call", "nothing"


def contenders(subject: Subject) -> Table:
    verdict, metrics = _verdict(subject), [subject.study.objective, *ACCURACIES]
    rows: dict[Role, list[Cell]] = {
        row.role: [
            ROLES[row.role] + (" (winner)" if row.role == verdict.winner else ""),
            *(with_interval(row.metrics.get(metric)) for metric in metrics),
            row.trials,
        ]
        for row in verdict.contenders
    }
    headers = ["recipe", subject.study.objective, *ACCURACIES.values(), "trials"]
    caption = (
        f"Test accuracy in % after the last session: mean of {FRESH_SEEDS} seeds ± 95% interval, "
        "for these shots. Trials are those that went into choosing it."
    )
    if "no-search" in rows:
        headers.append("time")
        caption += " The time is that of training one model, with its rehearsal if it needs one."
        for row in subject.results.comparison.candidates:
            rows[cast(Role, row.row.role)].append(duration(row.cost("train_seconds")))
    varied = defaultdict(list)
    for found in verdict.contenders:
        varied[spelled_variation(found.params)].append(ROLES[found.role])
    caption += "".join(f" With {how}: {'; '.join(roles)}." for how, roles in varied.items() if how)
    return Table(headers, _as_asked(subject, rows), caption)


def differences(subject: Subject) -> Table:
    verdict = _verdict(subject)
    found = [
        difference for difference in verdict.differences if difference.against != verdict.winner
    ]
    if not found:
        raise Missing("It needs the winner's test runs, and test images of the new classes.")
    winner, *rivals = subject.results.comparison.candidates
    others = {rival.row.role: ", ".join(mismatches(winner, rival)) for rival in rivals}
    rows: dict[Role, list[Cell]] = {
        d.against: [
            ROLES[d.against],
            *difference_cells(d, is_fair=d.against == "no-search" or not others[d.against]),
            others[d.against] or NOTHING,
        ]
        for d in found
    }
    return Table(
        ["against", "gain", "95% interval", "", "also differs in"],
        _as_asked(subject, rows),
        f"The winner's {subject.study.objective} minus each rival's, with a 95% interval over "
        "seeds and images. A matched rival has the winner's shared settings, head and offset.",
    )


def difference_cells(difference: Difference, is_fair: bool = True) -> list[Cell]:
    """Return a gain, its interval, and what follows from them."""
    gain = difference.over_seeds
    # An older verdict was decided by two intervals, and so by the one that holds both.
    ends = (*difference.over_images, *(gain.interval or ()))
    call, place = ("better", "ahead") if gain.mean > 0 else ("worse", "behind")
    if gain.seeds == 1:
        call = f"{place} (seeds not varied)"
    elif not is_fair:
        call = place
    return [
        number(gain.mean, "+.1f"),
        span(difference.interval or (min(ends), max(ends))),
        TOO_CLOSE if difference.too_close else call,
    ]


def winner_by_session(subject: Subject) -> Table:
    verdict = _verdict(subject)
    means = "".join(f"; {name} {with_interval(e)}" for name, e in verdict.over_sessions.items())
    rows = ((str(session), scores) for session, scores in enumerate(verdict.sessions))
    caption = f"The winner's test accuracy in % by session{means}."
    return scores_table("session", rows, ACCURACIES.items(), caption)


def finalists(subject: Subject) -> Table:
    verdict, objective = _verdict(subject), subject.study.objective
    is_redrawn = subject.results.history.has_fresh_rehearsals
    caption = f"The finalists on validation, over {FRESH_SEEDS} other seeds"
    caption += ", each with its own draw of the rehearsal." if is_redrawn else "."
    if lead := verdict.lead:
        interval = verdict.lead_interval or lead.interval
        caption += f" The first finalist leads the second by {lead.mean:.1f}"
        covers = "" if verdict.lead_interval else ", over seeds alone"
        caption += f" (95%{covers}: {span(interval)})" if interval else ""
        is_close = interval is None or interval[0] <= 0 <= interval[1]
        caption += f": {TOO_CLOSE}." if is_close else "."
        if lead.mean < 0 and subject.study.max_base_drop is not None:
            caption += " Those that keep --max-base-drop come first."
        caption += " Seeds were not varied." if lead.seeds == 1 else ""
    rows = zip(_finalist_names(verdict), (row.metrics for row in verdict.finalists), strict=True)
    return scores_table("method", rows, [(objective, objective), *ACCURACIES.items()], caption)


def _finalist_names(verdict: Verdict) -> list[str]:
    recipes = [(row.method, row.params) for row in verdict.finalists]
    fixed = [(row.method, row.params) for row in verdict.contenders if row.role == "no-search"]
    names = zip(recipes, distinct_names(recipes), strict=True)
    return [ROLES["no-search"] if recipe in fixed else name for recipe, name in names]


def _verdict(subject: Subject) -> Verdict:
    assert subject.results.verdict  # no other study has these tables
    return subject.results.verdict


def _as_asked(subject: Subject, rows: Mapping[Role, list[Cell]]) -> Sequence[list[Cell]]:
    """Give the rows the user's labels and order, if there are any."""
    if not subject.aliases:
        return list(rows.values())
    return [
        cells if label == row.name else [label, *cells[1:]]
        for row, label in subject.labels.items()
        for role, cells in rows.items()
        if role == row.row.role
    ]
