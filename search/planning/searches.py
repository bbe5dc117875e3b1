"""From a request for a search to its draft."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path

from search.planning import choices
from search.planning.halving import check_halving
from search.planning.orchestrator import Draft, check_name
from search.requests.durations import seconds_in
from search.requests.training import StartRequest
from search.results import selection
from search.results.history import History, read_history
from search.results.studies import all_studies
from spaces import registry
from spaces.errors import InputError, require_known
from spaces.heads import BestHeadSettings
from spaces.recipe import (
    FULL_DATA,
    PAPER,
    PAPER_TAXONOMIES,
    STANDARD,
    STRONG,
    TAXONOMIES,
    Recipe,
    obstacles_to_views,
)
from spaces.settings import Technique
from spaces.shared import check_rates
from spaces.space import ANY_WAY_UP, Space
from spaces.stage import Purpose
from spaces.stored_recipe import StoredRecipe
from spaces.study import MAX_TRIALS, SearchDefinition
from spaces.variation import variations_of
from storage.database import Database
from trainers.data.catalog import locate
from trainers.data.orientation import twin_classes
from trainers.run.preparation import Prepared, prepare
from trainers.validation.session_data import SessionData

log = logging.getLogger(__name__)


def draft_search(db: Database, request: StartRequest) -> Draft:
    """Check the whole request, the cheap parts first."""
    techniques = _techniques_within(request)
    searched = Recipe.parse(request.method or STANDARD, {})
    if request.validation == "shots" and not searched.part("fscil"):
        raise InputError(
            "A search of joint training trains on the shots, so it cannot leave them out. Use "
            "--validation rehearsal, or search an FSCIL method with --method."
        )
    space = Space.parse(request.all_settings(), request.all_ranges(), techniques)
    location, name = locate(request.dataset), request.name
    if name is None:
        name = f"{Path(location).resolve().name}-{request.method or request.taxonomy}"
    check_name(name)

    is_whole = request.taxonomy == "all"
    prepared = prepare(
        request.dataset, request.choices(), request.data_folder, scores_test=is_whole
    )
    tried = (t.name for t in techniques if request.method or not t.opt_in)
    definition = SearchDefinition.checked(
        **request.values_for(SearchDefinition)
        | {
            "experiment": prepared.experiment,
            "space": prepared.filled_in(space, request.method, request.as_published),
            "test_fingerprint": prepared.dataset.test_fingerprint() if is_whole else None,
            "untested": prepared.untested_classes() if is_whole else (),
            "seen_in_training": prepared.seen_in_training if is_whole else 0,
            "labels_per_class": prepared.labels_per_class(),
            "commits": prepared.commits,
            "plugins": registry.origins_of(tried),
            "paper_only": request.paper_only and request.taxonomy in ("all", "head"),
            "seconds": seconds_in(request.time) if request.time else None,
        }
    )
    if request.taxonomy in ("all", "extended"):
        definition = _against_no_search(definition, prepared, request)
    # What would fail every job is refused now.
    SessionData(prepared.dataset, definition.experiment, "validation")
    searched.check_budget(definition.experiment.epochs)
    _check_backbone(definition)
    _check_solvers(definition, request)
    if definition.base_limit:
        definition.base_limit.check(definition.baseline(), definition.experiment)
    if definition.halving:
        check_halving(definition)
    if request.taxonomy in ("combination", "head"):
        definition = _building_on(_earlier_studies(db, definition), definition)
    return Draft(name, definition, prepared.dataset)


def _against_no_search(
    study: SearchDefinition, prepared: Prepared, request: StartRequest
) -> SearchDefinition:
    """Store the recipe to beat, and what the extended study may change of the experiment."""
    space = study.space
    # The limit is measured from one standard training, and so holds for one experiment.
    if study.has_extended_study and not study.base_limit:
        stated = [name for name, value in request.choices().items() if value is not None]
        space = space.model_copy(update={"variations": variations_of(study.experiment, stated)})
    if study.has_extended_study:
        space = _upright_if_needed(space, prepared)
    no_search = space.without_search(prepared.defaults(STRONG, request.as_published))
    return study.model_copy(update={"space": space, "no_search": StoredRecipe.of(no_search)})


def _upright_if_needed(space: Space, prepared: Prepared) -> Space:
    """Hold `any_way_up` if it would merge two classes. A rehearsal sees none of the new ones."""
    if ANY_WAY_UP not in space.data_choices(prepared.experiment) or ANY_WAY_UP in space.changes:
        return space
    data = prepared.dataset
    if not (twins := twin_classes(data.train.take(data.listed), "turned", data.task_sizes[0])):
        return space
    names = (data.class_names[label] for label in twins)
    log.info(
        "%r and %r may differ in which way up they are, so no head averages over turns.", *names
    )
    return space.model_copy(update={"fixed": space.fixed | {ANY_WAY_UP: False}})


def _building_on(histories: list[History], study: SearchDefinition) -> SearchDefinition:
    """Store what the study takes from other studies' trials, which may be deleted later."""
    trials = {history.root.name: _usable_trials(history, study) for history in histories}
    earlier = selection.best_first(chain.from_iterable(trials.values()))
    is_of_heads = study.taxonomy == "head"
    given = (choices.finalists if is_of_heads else choices.joins)(earlier, study.space)
    used = registry.origins_of(name for trial in earlier for name in trial.recipe.techniques)
    taken = {
        "given": [StoredRecipe.of(recipe) for recipe in given],
        "slots": {} if is_of_heads else choices.combination_slots(study, earlier),
        "plugins": study.plugins | used,
        "builds_on": {h.root.name: len(h.competing()) for h in histories if trials[h.root.name]},
    }
    return study.model_copy(update=taken)


def _check_backbone(study: SearchDefinition) -> None:
    Recipe.parse(study.method or STANDARD, {}).check_backbone(study.experiment)
    if reason := next(obstacles_to_views(study.space.fixed, study.experiment), None):
        raise InputError(reason)
    if study.taxonomy in ("all", "combination") and study.experiment.is_frozen:
        raise InputError(
            f"--taxonomy {study.taxonomy} includes the paper's recipe, which mixes images, and "
            "--finetune none has only features. Give --taxonomy extended, or --finetune lora "
            "or full."
        )


def _check_solvers(study: SearchDefinition, request: StartRequest) -> None:
    space = study.space
    options = space.drawn_solvers(study.experiment if study.has_extended_study else None)
    recipes = [space.standard(), *(space.recipe([], {"solver": solver}) for solver in options)]
    solvers = {solver for recipe in [study.baseline(), *recipes] for solver in recipe.solvers()}
    request.check_rates(solvers)
    check_rates(space.given_ranges(), solvers)
    for recipe in recipes if study.experiment.epochs else ():
        recipe.check(study.experiment)


def _techniques_within(request: StartRequest) -> list[type[Technique]]:
    """Check the search's scope and size, and list the techniques that it may try."""
    if (request.taxonomy is None) == (request.method is None):
        raise InputError("Give either --taxonomy, such as reweighting or all, or --method.")
    if request.method is not None:
        recipe = Recipe.parse(request.method, {})
        if recipe.part("head") or FULL_DATA in request.method or PAPER in request.method:
            raise InputError(
                f"{request.method} cannot be searched on its own. `search run` trains it, "
                "and --taxonomy head searches the heads."
            )
        return [type(technique) for technique in recipe.techniques]

    assert request.taxonomy is not None
    require_known("taxonomy", request.taxonomy, [*TAXONOMIES, "combination", "extended", "all"])
    if request.trials_per_method and request.taxonomy in ("combination", "extended"):
        log.warning("Warning: %s goes by --trials, and not --trials-per-method.", request.taxonomy)
    if request.taxonomy == "extended":
        if request.paper_only:
            raise InputError("--paper-only leaves out the extended study, so nothing is left.")
        drawn = (t for taxonomy in PAPER_TAXONOMIES for t in registry.techniques_of(taxonomy))
        return [*drawn, BestHeadSettings]
    if request.taxonomy == "head" and request.sampler != "random":
        raise InputError(
            "Head trials are always random: images that score the choice among them must not "
            f"steer it. Leave out --sampler {request.sampler}."
        )
    is_single = request.taxonomy in TAXONOMIES
    techniques = (
        registry.techniques_of(request.taxonomy)
        if is_single
        else [t for t in registry.every_technique() if t.taxonomy != "fscil"]
    )
    if not is_single and request.trials < 2:
        raise InputError(
            "A combination study needs at least 2 trials: the paper's recipe and the winners' join."
        )
    sampled = [t.taxonomy for t in techniques if not t.opt_in]
    largest = max(map(sampled.count, TAXONOMIES))
    if (size := largest * (request.trials_per_method or 0)) > MAX_TRIALS:
        raise InputError(f"That makes a study of {size} trials, and the limit is {MAX_TRIALS}.")
    return techniques


def _earlier_studies(db: Database, asked: SearchDefinition) -> list[History]:
    """Read the finished searches that were scored on the same images alike."""
    histories = []
    for study in all_studies(db):
        if study.stage or study.is_open:
            continue
        try:
            history = read_history(db, study)
        except InputError:  # from a newer release
            continue
        theirs = history.definition
        if isinstance(theirs, SearchDefinition) and theirs.is_comparable(asked):
            histories.append(history)
    return histories


def _usable_trials(history: History, asked: SearchDefinition) -> list[selection.Scored]:
    purposes = [Purpose.TECHNIQUES, Purpose.CONTROL]
    if asked.taxonomy == "head":  # tuned shared settings would blur a ranking of techniques
        purposes.append(Purpose.COMBINATION)
        purposes += [] if asked.paper_only else [Purpose.EXTENDED]
    trials = selection.ranked(history, history.competing(*purposes))
    usable = (_as_trained(trial, Purpose.EXTENDED in purposes) for trial in trials)
    return list(filter(None, usable))


def _as_trained(trial: selection.Scored, drops_head: bool) -> selection.Scored | None:
    """Return the trial if it is a joint training that can be repeated here."""
    try:
        trial.recipe.require_plugins()
        recipe = trial.recipe.recipe()
    except InputError:  # its plugin is missing, or has other code
        return None
    if recipe.variation.to_params():  # it belongs to another experiment
        return None
    if drops_head and recipe.fits_on_features():
        recipe = recipe.without_head()
    if any(part.taxonomy not in PAPER_TAXONOMIES for part in recipe.techniques):
        return None
    return replace(trial, recipe=StoredRecipe.of(recipe))
