"""Amend what optuna-dashboard tells its pages about a study of ours."""

import json
import sys

from search.render import dashboard_charts
from search.render.dashboard_storage import Shown, ShownStudies
from search.render.dashboard_views import plotted_settings
from storage.schema import TRIAL
from storage.studies import Json

OTHER_SETTINGS = "other settings"


def amended(detail: Json, studies: ShownStudies, shown: Shown) -> Json:
    """Offer the plots only settings that they can draw, and add our charts."""
    trials = studies.get_all_trials(shown.id)
    plotted = plotted_settings(trials)
    offered = [setting for setting in detail["union_search_space"] if setting["name"] in plotted]
    detail["union_search_space"] = detail["intersection_search_space"] = offered
    # The table of trials has a column for each offered setting, so the others need one.
    if any(name not in plotted for trial in trials for name in trial.params):
        detail["union_user_attrs"].insert(0, {"key": OTHER_SETTINGS, "sortable": False})
    for trial in detail["trials"]:
        others = (p for p in trial["params"] if p["name"] not in plotted)
        if text := " ".join(f"{p['name']}={p['param_external_value']}" for p in others):
            trial["user_attrs"].append({"key": OTHER_SETTINGS, "value": text})
        for param in trial["params"]:
            if param["distribution"]["type"] != "CategoricalDistribution":
                # The plots take 0 for a missing value, and would drop the trial.
                param["param_internal_value"] = param["param_internal_value"] or sys.float_info.min
    for trial in [*detail["trials"], *detail["best_trials"]]:
        if "values" in trial:
            trial["values"] = [round(value, 2) for value in trial["values"]]
    detail["plotly_graph_objects"] += [
        {"id": name, "graph_object": json.dumps(chart)}
        for name, chart in _charts(studies, shown).items()
    ]
    return detail


def _charts(studies: ShownStudies, shown: Shown) -> dict[str, Json]:
    results, charts = studies.results_of(shown), {}
    if not results:
        return {}
    if shown.is_overview:
        overview = studies.overview(shown.name)
        if any(row.validation is not None or row.metrics for row in overview.rows):
            charts["rows"] = dashboard_charts.rows_chart(overview, results.definition.objective)
    jobs = results.jobs
    if shown.group:
        numbers = {trial.number for trial in studies.get_all_trials(shown.id)}
        jobs = [job for job in jobs if job.role == TRIAL and job.number in numbers]
    if jobs:
        charts["timeline"] = dashboard_charts.timeline(results.history, jobs)
    return charts
