"""What a benchmark varies beside its seeds: the order of the classes, and the shots."""

from typing import Any, get_args

from search.requests.training import BenchmarkRequest
from spaces.benchmark import BenchmarkDefinition
from spaces.errors import InputError
from spaces.experiment import Split
from spaces.study import StudyDefinition
from trainers.data.dataset import Dataset
from trainers.data.replicates import can_reorder_base, check_class_order, replicated
from trainers.data.splits import classes_without_spares
from trainers.runtime.progress import log
from trainers.validation.session_data import SessionData


def choose_replicates(
    request: BenchmarkRequest, stored: StudyDefinition | None, dataset: Dataset, is_fixed: bool
) -> dict[str, Any]:
    """Return the fields of a benchmark's definition that say what it varies."""
    orders, draws = request.class_orders or 1, request.shot_draws or 1
    reorders_base = orders > 1 and can_reorder_base(dataset)
    check_class_order(dataset.task_sizes, orders, reorders_base)
    vary_shots = _varies_shots(request, stored, is_fixed and has_other_shots(dataset))
    if draws > 1 and not has_other_shots(dataset):
        raise InputError(
            "--shot-draws has nothing to draw from: the shots show every scene among the training "
            "images of each new class. Give fewer --shots, or add images of other scenes."
        )
    if (draws > 1 or vary_shots) and (lacking := classes_without_spares(dataset)):
        log.info("These classes have no other scenes to draw shots from: %s.", ", ".join(lacking))
    return {
        "class_orders": orders,
        "reorders_base": reorders_base,
        "shot_draws": draws,
        "vary_shots": vary_shots,
    }


def check_splits(study: BenchmarkDefinition, dataset: Dataset) -> None:
    """Refuse now what a worker would: a class order or a draw that cannot be split."""
    experiments = (run.experiment for run in study.runs_at(None) if run.experiment.is_rearranged)
    for (order, draw), experiment in {(e.class_order, e.shot_draw): e for e in experiments}.items():
        rearranged = replicated(dataset, experiment)
        try:
            for split in get_args(Split):
                SessionData(rearranged, experiment, split)
        except InputError as error:
            raise InputError(f"In class order {order} with shot draw {draw}: {error}") from None


def has_other_shots(dataset: Dataset) -> bool:
    return len(classes_without_spares(dataset)) < sum(dataset.task_sizes[1:])


def _varies_shots(
    request: BenchmarkRequest, stored: StudyDefinition | None, is_fixed: bool
) -> bool:
    """Vary them unasked where seeds alone would repeat a run. A stored benchmark keeps its way."""
    if request.vary_shots and request.shot_draws:
        raise InputError(
            "--vary-shots gives each seed one draw of the shots, and --shot-draws gives it "
            "several. Give only one of them."
        )
    if request.vary_shots or request.shot_draws or request.split_seed is not None:
        return request.vary_shots
    if stored:
        return isinstance(stored, BenchmarkDefinition) and stored.vary_shots
    if is_fixed:
        log.info(
            "The backbone is not trained, so each seed draws its own shots. "
            "--shot-draws 1 gives them all the same."
        )
    return is_fixed
