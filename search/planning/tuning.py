"""What a benchmark's tuning has chosen for an entry."""

from search.analysis import selection
from search.analysis.history import History
from spaces.benchmark import Entry
from spaces.recipe import Recipe


def tuning_stage(entry: Entry) -> str:
    return f"tune-{entry.label}"


def chosen_recipe(history: History, entry: Entry) -> Recipe:
    """Its best trial on validation. Without one, the settings that it started from."""
    ranking = selection.ranked(history.listed([tuning_stage(entry)]))
    return ranking[0].recipe if ranking else entry.recipe()
