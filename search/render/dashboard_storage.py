"""The studies that the dashboard shows at one moment: Optuna's, and the views made from them."""

import uuid
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from optuna.storages import BaseStorage, InMemoryStorage
from optuna.study import StudyDirection
from optuna.study._frozen import FrozenStudy
from optuna.trial import FrozenTrial, TrialState

from search.render.dashboard_overview import Overview, overview
from search.render.dashboard_views import groups_among, groups_of, labelled, on_common_axes
from search.results.results import StudyResults, read_results
from spaces.errors import InputError
from storage.mirror import Mirror
from storage.optuna_tables import METRIC_NAMES
from storage.studies import Json, StudyRow, list_studies

IDS = range(10**11, 10**12)  # too many to draw one twice, and none that an older link holds


@dataclass(frozen=True)
class Shown:
    name: str
    stored: FrozenStudy | None  # Optuna's. A study without trials has none until it is concluded.
    row: StudyRow | None = None  # ours; None for another program's study
    group: str | None = None  # it is a view of only this group's trials
    is_overview: bool = False

    @cached_property
    def id(self) -> int:
        """The id in its links. Optuna's would not do: it is given out again after a deletion."""
        if self.row:
            lasting = uuid.uuid5(self.row.id, self.group or "")
        else:
            assert self.stored  # another program's study has only its name to tell it apart
            lasting = uuid.uuid5(uuid.NAMESPACE_OID, f"{self.stored._study_id}/{self.name}")
        return IDS[lasting.int % len(IDS)]

    @property
    def value_label(self) -> str:
        return f"validation {self.row.definition['objective']}" if self.row else ""


class ShownStudies(InMemoryStorage):
    """An Optuna storage that answers only reads. A write would find it empty, and fail."""

    def __init__(self, mirror: Mirror, storage: BaseStorage) -> None:
        super().__init__()
        self.shown: dict[int, Shown] = {}
        self.results = cache(lambda name: read_results(mirror.db, name))
        self._stored_trials = cache(
            lambda study_id: storage.get_all_trials(study_id, deepcopy=False)
        )
        self.overview = cache(self._read_overview)

        stored = sorted(storage.get_all_studies(), key=lambda study: study._study_id)
        by_name = {study.study_name: study for study in stored}
        displaced, searched = mirror.displaced(), mirror.searched()
        rows = {row.name: row for row in list_studies(mirror.db) if row.name not in displaced}
        overviews = [row for row in rows.values() if not row.stage and row.id not in searched]
        # The page lists the last first: so running searches lead, and views follow all studies.
        for row in (row for row in rows.values() if row.name in by_name):
            for group in groups_among(searched.get(row.id, [])):
                self._add(Shown(f"{row.name}/{group}", by_name[row.name], row, group))
        for name, study in by_name.items():
            ours = rows.get(name)
            self._add(Shown(name, study, ours, is_overview=ours in overviews))
        for row in overviews:
            if row.name not in by_name:
                self._add(Shown(row.name, None, row, is_overview=True))

    def results_of(self, shown: Shown) -> StudyResults | None:
        """Return None for another program's study, and for one whose panel says why it has none."""
        with suppress(InputError):
            return self.results(shown.row.name) if shown.row else None
        return None

    def get_all_studies(self) -> list[FrozenStudy]:
        return [
            FrozenStudy(
                study_name=shown.name,
                direction=None,
                directions=self.get_study_directions(shown.id),
                user_attrs=self.get_study_user_attrs(shown.id),
                system_attrs=self.get_study_system_attrs(shown.id),
                study_id=shown.id,
            )
            for shown in self.shown.values()
        ]

    def get_study_id_from_name(self, study_name: str) -> int:
        return {shown.name: shown.id for shown in self.shown.values()}[study_name]

    def get_study_name_from_id(self, study_id: int) -> str:
        return self.shown[study_id].name

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        stored = self.shown[study_id].stored
        return stored.directions if stored else [StudyDirection.MAXIMIZE]

    def get_study_user_attrs(self, study_id: int) -> Json:
        shown = self.shown[study_id]
        if shown.stored and not shown.row:
            return shown.stored.user_attrs
        # The rest of a definition holds defaults that its trials and rows override.
        experiment = shown.row.definition["experiment"] if shown.row else {}
        return {key: experiment[key] for key in ("dataset", "fingerprint", "validation")}

    def get_study_system_attrs(self, study_id: int) -> Json:
        shown = self.shown[study_id]
        # A view would show the note of its whole study.
        attributes = shown.stored.system_attrs if shown.stored and not shown.group else {}
        return attributes | {METRIC_NAMES: [shown.value_label]} if shown.row else attributes

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        shown = self.shown[study_id]
        if shown.is_overview or not shown.stored:
            trials = self.overview(shown.name).trials
        else:
            trials = self._stored_trials(shown.stored._study_id)
        if shown.group:
            trials = [trial for trial in trials if shown.group in groups_of(trial.params)]
        if shown.row and not shown.is_overview:
            trials = [labelled(trial) for trial in on_common_axes(trials)]
        return [trial for trial in trials if states is None or trial.state in states]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        shown, trials = self.shown[study_id], self.get_all_trials(study_id)
        complete = {t.number: t for t in trials if t.state == TrialState.COMPLETE}
        if (chosen := self._chosen(shown)) is not None and chosen in complete:
            return complete[chosen]
        best = max if self.get_study_directions(study_id)[0] == StudyDirection.MAXIMIZE else min
        return best(complete.values(), key=lambda trial: trial.value or 0)

    def _chosen(self, shown: Shown) -> int | None:
        """Find the trial that `search best` names. A fit or a limit may pass over the highest."""
        if shown.is_overview:
            return self.overview(shown.name).chosen
        with suppress(InputError):
            if shown.row and (best := self.results(shown.row.name).best()).study == shown.row.name:
                return best.number
        return None

    def _add(self, shown: Shown) -> None:
        self.shown[shown.id] = shown

    def _read_overview(self, name: str) -> Overview:
        try:
            return overview(self.results(name))
        except InputError:  # a plugin is missing, say. The panel gives the cause.
            return Overview()
