"""The search space of one study: the built-in ranges, as a user has fixed or changed them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from spaces.defaults import SMOOTH_TO_PRIOR
from spaces.errors import InputError, require_known
from spaces.experiment import Experiment
from spaces.ranges import (
    Choice,
    Integer,
    LogUniform,
    NearOne,
    Range,
    TimesDefault,
    Uniform,
    Value,
)
from spaces.recipe import PAPER, STRONG, Recipe, check_params, unsuited_settings
from spaces.settings import Params, Settings, Technique
from spaces.shared import BEYOND_THE_PAPER, RATES, SHORTCUTS, SharedSettings
from spaces.variation import Variation

Techniques = Sequence[type[Technique]]
# The shortcuts save time, which no objective counts, so a search could only switch them off.
EXTENDED = SharedSettings.ranges().keys() - {*SHORTCUTS, "class_counts"}
ANY_WAY_UP = "best-head.any_way_up"
FINE_TUNING_RANGES: dict[str, Range] = {
    "solver": Choice(("sgd", "adamw")),
    "adamw_lr": LogUniform(5e-5, 2e-3),
}


class RangeChange(Settings):
    """`low` and `high`, or `choices`; `default` may come with either or alone."""

    low: StrictInt | StrictFloat | None = None
    high: StrictInt | StrictFloat | None = None
    log: StrictBool | None = None  # None keeps the built-in range's scale
    choices: tuple[Value, ...] | None = None
    default: Value | None = None

    @classmethod
    def parse(cls, key: str, entry: object, techniques: Techniques) -> Self:
        """Check an experiment file's entry against the setting that it is for."""
        forms = "Write { low = …, high = … }, { choices = […] } or { default = … }."
        if not isinstance(entry, Mapping):
            raise InputError(f"The range of {key} cannot be {entry!r}. {forms}")
        for field in entry:
            require_known(f"key in the range of {key}:", field, cls.model_fields)
        try:
            change = cls.checked(**entry)
        except InputError as error:
            raise InputError(f"In the range of {key}, {error}") from None
        shape = set(entry) - {"default"}
        if not entry or shape not in ({"low", "high"}, {"low", "high", "log"}, {"choices"}, set()):
            raise InputError(f"The range of {key} is incomplete or of two kinds. {forms}")

        def typed(value: Value | None) -> Value | None:
            return None if value is None else check_params({key: value}, techniques)[key]

        if change.low is not None and change.high is not None:
            if change.low >= change.high:
                raise InputError(f"The range of {key} needs low < high. For one value, use [set].")
            if change.log and change.low <= 0:
                raise InputError(f"The range of {key} cannot be logarithmic from {change.low}.")
        if change.choices == () or isinstance(typed(change.low), bool):
            raise InputError(f"The range of {key} needs at least one of its values in choices.")
        return cls.checked(
            low=typed(change.low),
            high=typed(change.high),
            log=change.log,
            choices=change.choices and tuple(dict.fromkeys(map(typed, change.choices))),
            default=typed(change.default),
        )

    def applied_to(self, built_in: Range | None) -> Range | None:
        """None if only the default changes."""
        if self.choices:
            return Choice(self.choices)
        if self.low is None or self.high is None:
            return None
        if isinstance(self.low, int) and isinstance(self.high, int):
            return Integer(self.low, self.high, bool(self.log))
        if self.log is None and isinstance(built_in, NearOne) and self.high < 1:
            return NearOne(self.low, self.high)
        inherits_log = self.log is None and isinstance(built_in, LogUniform) and self.low > 0
        return (LogUniform if self.log or inherits_log else Uniform)(self.low, self.high)


class Space(Settings):
    dataset_defaults: Params
    fixed: Params
    changes: dict[str, RangeChange]
    batch_sizes: tuple[int, ...] = ()  # in place of the built-in choices
    # What an extended trial may change of the experiment, each with the experiment's value first.
    variations: dict[str, tuple[Value, ...]] = Field(default_factory=dict)

    @classmethod
    def parse(
        cls, fixed: Mapping[str, Value], ranges: Mapping[str, object], techniques: Techniques
    ) -> Self:
        """`techniques` are those that the study may try. A fixed value overrides a range."""
        return cls(
            dataset_defaults=SharedSettings().to_params(),
            fixed=check_params(fixed, techniques),
            changes={k: RangeChange.parse(k, entry, techniques) for k, entry in ranges.items()},
        )

    def drawn_solvers(self, extended: Experiment | None = None) -> list[str]:
        """List the solvers that trials may draw, with those of an extended study of `extended`."""
        drawn = self.extended_ranges(extended) if extended else self.searched([], with_shared=False)
        span = drawn.get("solver")
        return list(map(str, span.options)) if isinstance(span, Choice) else []

    def given_ranges(self) -> list[str]:
        """Name the settings that the user has given a range, and not just a default."""
        return [key for key, change in self.changes.items() if change.applied_to(None)]

    def chosen_values(self) -> Params:
        """The defaults that the user moved, and the values that they fixed."""
        moved = {
            k: change.default for k, change in self.changes.items() if change.default is not None
        }
        return moved | self.fixed

    def defaults(self) -> Params:
        return self.dataset_defaults | self.chosen_values()

    def without_shared_ranges(self) -> Self:
        kept = {k: c for k, c in self.changes.items() if k not in SharedSettings.model_fields}
        return self.model_copy(update={"changes": kept})

    def standard(self) -> Recipe:
        return self.recipe([], {})

    def paper_recipe(self) -> Recipe:
        """With the paper's own values, whatever is fixed or searched for its techniques."""
        smoothing = {k: v for k, v in self.dataset_defaults.items() if k in SMOOTH_TO_PRIOR}
        return Recipe.parse(PAPER, self.standard().to_params() | smoothing)

    def unvaried(self) -> Params:
        return {key: options[0] for key, options in self.variations.items()}

    def extended_ranges(self, experiment: Experiment) -> dict[str, Range]:
        """Return the ranges of the shared settings and variations that an extended study draws."""
        usable = EXTENDED.difference(unsuited_settings(experiment))
        ranges = self.searched([], with_shared=False, also=usable)
        suited = dict(FINE_TUNING_RANGES) if experiment.weights else {}
        if experiment.finetune in ("lora", "full"):  # the default suits them, so its range does
            suited.pop("adamw_lr", None)
        # Few images need small batches, for more steps in the same epochs.
        batch = int(self.defaults()["batch_size"])
        sizes = (max(2, batch // 4), max(2, batch // 2), batch, 2 * batch)
        suited["batch_size"] = Choice(self.batch_sizes or tuple(dict.fromkeys(sizes)))
        ranges |= {k: span for k, span in suited.items() if k in ranges.keys() - self.changes}
        by_data = self.data_choices(experiment)
        return ranges | {key: Choice(options) for key, options in by_data.items()}

    def data_choices(self, experiment: Experiment) -> dict[str, tuple[Value, ...]]:
        """Return what only the data can decide, each with the value of the fixed recipe first."""
        # Where an image's mirror may be of another class, so may its turn.
        may_turn = experiment.flip and ANY_WAY_UP not in self.fixed
        return self.variations | ({ANY_WAY_UP: (False, True)} if may_turn else {})

    def recipe(self, techniques: Iterable[type[Technique]], drawn: Mapping[str, Value]) -> Recipe:
        params = {**self.defaults(), **drawn}
        parts = (technique.from_params(params) for technique in techniques)
        varied = {k: v for k, v in drawn.items() if v in self.variations.get(k, ())[1:]}
        recipe = Recipe.of(SharedSettings.from_params(params), parts)
        return recipe.varied(Variation.from_params(varied))

    def without_search(self, strong_defaults: Params) -> Recipe:
        """Return `joint-strong` with its defaults for the dataset, and what the user has chosen."""
        techniques = map(type, Recipe.parse(STRONG, {}).techniques)
        return self.admitted(self.recipe(techniques, strong_defaults | self.chosen_values()))

    def searched(
        self, techniques: Iterable[type[Technique]], with_shared: bool, also: Collection[str] = ()
    ) -> dict[str, Range]:
        """What is drawn. A range that the user gave is searched wherever its setting occurs.

        `with_shared` adds the paper's shared settings, and `also` any others.
        """
        groups: list[type[Settings]] = [*techniques, SharedSettings]
        ranges: dict[str, Range] = {}
        solver = SharedSettings.from_params(self.defaults()).solver  # its rates stand in for SGD's
        unread = {*BEYOND_THE_PAPER, *RATES["sgd"]} - set(RATES[solver])
        for group in groups:
            for key, default in group.from_params(self.defaults()).to_params().items():
                mark = group.ranges().get(key)
                built_in = mark.around(float(default)) if isinstance(mark, TimesDefault) else mark
                if key == "batch_size" and self.batch_sizes:
                    built_in = Choice(self.batch_sizes)
                changed = self.changes[key].applied_to(built_in) if key in self.changes else None
                is_asked = key in also or (with_shared and key not in unread)
                searched = built_in if is_asked or group is not SharedSettings else None
                if key not in self.fixed and (span := changed or searched):
                    ranges[key] = span
        return ranges

    def admitted(self, recipe: Recipe) -> Recipe:
        """The nearest recipe that respects what the user has fixed or narrowed."""
        techniques, params = list(map(type, recipe.techniques)), recipe.all_params()
        for key, span in self.searched(techniques, with_shared=False).items():
            if key in self.changes and self.changes[key].applied_to(None):
                params[key] = _nearest(span, params[key])
        return self.recipe(techniques, params | self.fixed)


def _nearest(span: Range, value: Value) -> Value:
    if isinstance(span, Choice):
        return value if value in span.options else span.options[0]
    return min(max(float(value), span.low), span.high)
