"""Find each row's jobs, as reading did whenever it showed a study. The JSON is spelled out."""

from collections import defaultdict
from statistics import mode

from storage.migrations.to_0004.choices import Chooser, StoredJob, recipe_of
from storage.migrations.to_0004.settings import Json, Speller

LABELS = {
    "best-without-head": "best of the paper's space",
    "best-with-head": "best with a head",
    "best-extended": "best extended",
    "standard": "joint",
    "tuned-standard": "joint, tuned",
    "paper": "joint-paper",
}
# These do not carry over to session 0, where there is no imbalance.
RESET = {"class_counts", "ldam.max_margin", "ldam.drw", "ldam.drw_start", "ldam.drw_beta"}
PROTOTYPE = {"prototype.head": "cosine", "prototype.temperature": 16.0}


class RowFinder:
    def __init__(self, study: Json, jobs: list[StoredJob], speller: Speller) -> None:
        self.study, self.speller = study, speller
        self.jobs = [job for job in jobs if job.spec["kind"] == "joint"]
        self.by_run: dict[tuple[object, ...], list[StoredJob]] = defaultdict(list)
        for job in self.jobs:
            self.by_run[job.spec["seed"], job.spec["split"], job.spec["sessions"]].append(job)
        tested = [job.result for job in self.jobs if job.spec["split"] == "test" and job.result]
        self.test_set = mode(result["scored_on"] for result in tested) if tested else None
        self.references = (
            self._at_defaults("joint", 1) if study["max_base_drop"] is not None else []
        )
        self.chooser = Chooser(study, jobs, self.references)

    def rows(self, verdict: Json | None) -> list[Json]:
        rows = []
        if self.references:
            rows.append(self._aside("reference", self.references))
        if self.study["kind"] == "benchmark":
            found = [row for method in self.study["methods"] for row in self._of_method(method)]
            return rows + sorted(found, key=lambda row: row["epochs"])
        for method in ("joint", "prototype"):
            at_defaults = self._at_defaults(method, self.study["seed"])
            if jobs := [j for j in at_defaults if j.spec["experiment"] == self.study["experiment"]]:
                rows.append(self._aside("baseline", jobs[-1:]))
                break
        if verdict:
            contenders = {row["role"]: self.speller.recipe(row) for row in verdict["contenders"]}
            return rows + self._of_search(verdict["winner"], contenders)
        if any(job.stage == "test" for job in self.jobs):  # it was stopped before its verdict
            return rows + self._of_search(*self.chooser.contenders(standard=rows[-1]["recipe"]))
        return rows

    def _of_search(self, winner: str, recipes: dict[str, Json]) -> list[Json]:
        seeds = [(self.study["seed"] + offset) % 2**32 for offset in (4, 5, 6)]
        experiment: Json = self.study["experiment"]
        runs = dict.fromkeys(seeds, experiment)
        rows = []
        for role in dict.fromkeys([winner, *LABELS]):
            if recipe := recipes.get(role):
                label = "winner" if role == winner else LABELS[role]
                label += f": {recipe['method']}" if role.startswith("best") else ""
                trials = self.chooser.count_trials_behind(role)
                rows.append(self._tested(role, label, recipe, runs, trials))
        return rows

    def _of_method(self, method: Json) -> list[Json]:
        stage = f"tune-{method['label']}"
        best = self.chooser.best_trial(stage)
        recipe = recipe_of(best.spec if best else method)
        count = method["trials"] or self.chooser.count_settings([stage])
        by_budget: dict[int, dict[int, Json]] = defaultdict(dict)
        for run in self.study["runs"]:
            epochs = run["experiment"]["epochs"] if method["epochs"] is None else method["epochs"]
            by_budget[epochs][run["seed"]] = run["experiment"] | {"epochs": epochs}
        rows = (self._tested(None, method["label"], recipe, r, count) for r in by_budget.values())
        return [row for row in rows if row["epochs"] or any(r["job_ids"] for r in row["runs"])]

    def _tested(
        self, role: str | None, label: str, recipe: Json, runs: dict[int, Json], trials: int
    ) -> Json:
        """`runs` has each seed's experiment."""
        is_fscil, jobs = self.speller.is_fscil(recipe["method"]), []
        for seed, experiment in runs.items():
            sessions = ["all"] if is_fscil else range(len(experiment["task_sizes"]))
            jobs += [self._find(recipe, experiment, seed, "test", s) for s in sessions]
            same_images = is_fscil or experiment["joint_data"] == "nine-tenths"
            if not (same_images and experiment["validation"] == "spare"):
                jobs.append(self._find(recipe, experiment, seed, "validation", "last"))
        found = [job for job in jobs if job and not self._saw_another_test_set(job)]
        row: Json = {"label": label, "role": role, "recipe": recipe, "uses_old_data": not is_fscil}
        row |= {"trials": trials, "epochs": experiment["epochs"]}
        by_seed = [_run(seed, [job for job in found if job.spec["seed"] == seed]) for seed in runs]
        return row | {"runs": by_seed}

    def _aside(self, role: str, jobs: list[StoredJob]) -> Json:
        spec = jobs[0].spec
        row = self._tested(
            role, spec["method"], recipe_of(spec), {spec["seed"]: spec["experiment"]}, 0
        )
        return row | {"runs": [_run(spec["seed"], jobs)]}

    def _find(
        self, recipe: Json, experiment: Json, seed: int, split: str, sessions: object
    ) -> StoredJob | None:
        """Return the latest such job, or the one whose dropped model a later job restored."""
        matches = _is_session_0_of if sessions == 0 else _is_same
        equal = [
            job
            for job in self.by_run[seed, split, sessions]
            if job.spec["experiment"] == experiment and matches(job.spec, recipe)
        ]

        def preference(job: StoredJob) -> tuple[int, bool, int]:
            # In session 0, the job that keeps the most of the recipe's techniques.
            return len(job.spec["params"]), "model_dropped" in job.result, job.id

        return max(equal, key=preference, default=None)

    def _at_defaults(self, method: str, seed: int) -> list[StoredJob]:
        space = self.study["space"]
        changes = {key: change["default"] for key, change in space["changes"].items()}
        moved = {key: value for key, value in changes.items() if value is not None}
        defaults = PROTOTYPE | space["dataset_defaults"] | moved | space["fixed"]
        if method == "joint":  # which ignored this setting
            defaults["best_epoch"] = True
        jobs = (
            job for job in self.by_run[seed, "validation", "last"] if job.spec["method"] == method
        )
        return [job for job in jobs if _agrees(job.spec["params"], defaults)]

    def _saw_another_test_set(self, job: StoredJob) -> bool:
        is_tested = job.spec["split"] == "test" and job.result
        return bool(is_tested and job.result["scored_on"] != self.test_set)


def _run(seed: int, jobs: list[StoredJob]) -> Json:
    return {"replicate": [seed, 1, 1], "job_ids": [job.id for job in jobs]}


def _is_same(spec: Json, recipe: Json) -> bool:
    return bool((spec["method"], spec["params"]) == (recipe["method"], recipe["params"]))


def _is_session_0_of(spec: Json, recipe: Json) -> bool:
    names = {"joint", *recipe["method"].split("+")}
    params = {k: v for k, v in spec["params"].items() if k.partition(".")[0] not in spec["plugins"]}
    return names.issuperset(spec["method"].split("+")) and _agrees(params, recipe["params"])


def _agrees(params: Json, others: Json) -> bool:
    return all(others.get(key) == value for key, value in params.items() if key not in RESET)
