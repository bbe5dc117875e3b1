"""From a request for a search to its draft."""

from dataclasses import replace
from pathlib import Path

from search.planning.halving import check_halving
from search.planning.orchestrator import Draft, check_name, stored_backbone
from search.planning.plans import read_history
from search.planning.search_plan import combination_slots
from search.planning.stored_choices import choices_after
from search.requests.durations import seconds_in
from search.requests.training import StartRequest
from search.results import selection
from search.results.stage import Purpose
from search.results.studies import all_studies
from spaces import registry
from spaces.errors import InputError, require_known
from spaces.method import AbsentPlugin
from spaces.ranges import Choice
from spaces.recipe import FULL_DATA, PAPER, PAPER_TAXONOMIES, STANDARD, TAXONOMIES, Recipe
from spaces.settings import Technique
from spaces.shared import check_rates
from spaces.space import Space
from spaces.study import MAX_TRIALS, SearchDefinition
from storage.database import Database
from trainers.data.catalog import locate
from trainers.run.preparation import prepare
from trainers.runtime.progress import log
from trainers.validation.session_data import SessionData


def draft_search(db: Database, request: StartRequest) -> Draft:
    """Check the whole request, the cheap parts first."""
    techniques = _techniques_within(request)
    space = Space.parse(request.all_settings(), request.all_ranges(), techniques)
    location, name = locate(request.dataset), request.name
    if name is None:
        name = f"{Path(location).resolve().name}-{request.method or request.taxonomy}"
    check_name(name)

    is_whole = request.taxonomy == "all"
    builds_on_others = request.taxonomy in ("combination", "head")
    choices = choices_after(db, name, request, None if builds_on_others else ())
    choices |= stored_backbone(db, name, choices)
    prepared = prepare(request.dataset, choices, request.data_folder, scores_test=is_whole)
    tried = (t.name for t in techniques if request.method or not t.opt_in)

    def defaults(revised: bool) -> dict[str, object]:
        return {"space": prepared.filled_in(space, request.method, revised), "revised": revised}

    definition = SearchDefinition.checked(
        **request.values_for(SearchDefinition)
        | defaults(not request.as_published)
        | {
            "experiment": prepared.experiment,
            "test_fingerprint": prepared.dataset.read_test().fingerprint() if is_whole else None,
            "untested": prepared.untested_classes() if is_whole else (),
            "plugins": registry.origins_of(tried),
            "extended": request.taxonomy in ("all", "head") and not request.paper_only,
            "seconds": seconds_in(request.time) if request.time else None,
        }
    )
    # What would fail every job is refused now.
    SessionData(prepared.dataset, definition.experiment, "validation")
    Recipe.parse(request.method or STANDARD, {}).check_budget(definition.experiment.epochs)
    _check_backbone(definition)
    _check_solvers(definition, request)
    if definition.base_limit:
        definition.base_limit.check(definition.baseline(), definition.experiment)
    if definition.halving:
        check_halving(definition)
    earlier = _earlier_trials(db, definition) if builds_on_others else []
    if builds_on_others and definition.revised and not earlier:
        published = definition.model_copy(update=defaults(revised=False))
        if earlier := _earlier_trials(db, published):
            log.info("The studies that it builds on are --as-published, so this one is too.")
            definition = published
    used = registry.origins_of(t.name for trial in earlier for t in trial.recipe.techniques)
    definition = definition.model_copy(update={"plugins": definition.plugins | used})
    if request.taxonomy == "combination" and definition.is_paced:
        slots = combination_slots(definition, earlier).items()
        names = {taxonomy: [technique.name for technique in own] for taxonomy, own in slots}
        definition = definition.model_copy(update={"slots": names})
    return Draft(name, definition, prepared.dataset, earlier)


def _check_backbone(study: SearchDefinition) -> None:
    Recipe.parse(study.method or STANDARD, {}).check_backbone(study.experiment)
    if study.taxonomy in ("all", "combination") and study.experiment.is_frozen:
        raise InputError(
            f"--taxonomy {study.taxonomy} includes the paper's recipe, which mixes images, and "
            "--finetune none has only features. Give --taxonomy extended, or --finetune lora "
            "or full."
        )


def _check_solvers(study: SearchDefinition, request: StartRequest) -> None:
    space, is_extended = study.space, study.taxonomy == "extended"
    drawn = space.searched([], with_shared=False)
    if is_extended or (study.extended and study.taxonomy == "all"):
        drawn = space.extended_ranges(bool(study.experiment.weights))
    options = span.options if isinstance(span := drawn.get("solver"), Choice) else ()
    recipes = [space.standard(), *(space.recipe([], {"solver": own}) for own in options)]
    solvers = {solver for recipe in [study.baseline(), *recipes] for solver in recipe.solvers()}
    check_rates(request.settings or {}, solvers)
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
    if request.taxonomy == "extended":
        if request.paper_only:
            raise InputError("--paper-only leaves out the extended study, so nothing is left.")
        return [t for taxonomy in PAPER_TAXONOMIES for t in registry.techniques_of(taxonomy)]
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


def _earlier_trials(db: Database, asked: SearchDefinition) -> list[selection.Scored]:
    """Rank the trials of the finished searches that were scored on the same images alike."""
    purposes = [Purpose.TECHNIQUES, Purpose.CONTROL]
    if asked.taxonomy == "head":  # tuned shared settings would blur a ranking of techniques
        purposes += [Purpose.COMBINATION, *[Purpose.EXTENDED] * asked.extended]
    trials = []
    for study in all_studies(db):
        if study.stage or study.is_open:
            continue
        try:
            history = read_history(db, study)
        except InputError:  # from a newer release
            continue
        theirs = history.definition
        if isinstance(theirs, SearchDefinition) and theirs.is_comparable(asked):
            trials += selection.ranked(history, history.competing(*purposes))
    if Purpose.EXTENDED in purposes:  # heads are tried on what those trials trained
        trials = [replace(own, recipe=_trained(own.recipe)) for own in trials]
    return [
        trial
        for trial in selection.best_first(trials)
        if all(
            part.taxonomy in PAPER_TAXONOMIES and not isinstance(part, AbsentPlugin)
            for part in trial.recipe.techniques
        )
    ]


def _trained(recipe: Recipe) -> Recipe:
    return recipe.without_head() if recipe.fits_on_features() else recipe
