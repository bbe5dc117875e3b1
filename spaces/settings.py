"""Frozen, validated settings, and the flat form (`ldam.scale = 30`) in which they travel."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from spaces.errors import InputError, reading_stored_json
from spaces.ranges import Range, TimesDefault, Value

Params = dict[str, Value]
Fraction = Annotated[float, Field(ge=0, le=1)]


def explain(key: str, problem: ErrorDetails) -> str:
    return f"{key} cannot be {problem['input']!r}: {problem['msg'].replace('Input', 'it', 1)}."


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def key(cls, field: str) -> str:
        """The name under which users see and set `field`."""
        return field

    @classmethod
    def checked(cls, **values: object) -> Self:
        """Build from a user's values, explaining the wrong ones."""
        for name, value in values.items():  # pydantic would read true as 1
            field = cls.model_fields.get(name)
            if isinstance(value, bool) and field and field.annotation in (int, float):
                raise InputError(f"{cls.key(name)} cannot be {value}: it should be a number.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = {cls.key(str(problem["loc"][0])): problem for problem in error.errors()}
            raise InputError(" ".join(explain(*item) for item in problems.items())) from None

    @classmethod
    def from_stored(cls, json: object) -> Self:
        with reading_stored_json():
            return cls.model_validate(json)

    @classmethod
    def from_params(cls, params: Mapping[str, Value]) -> Self:
        """Take this class's own keys out of `params`; the others keep their defaults."""
        keys = {field: cls.key(field) for field in cls.model_fields}
        return cls.checked(**{field: params[key] for field, key in keys.items() if key in params})

    @classmethod
    @cache  # every draw of a trial asks
    def ranges(cls) -> Mapping[str, Range | TimesDefault]:
        return {
            cls.key(name): mark
            for name, field in cls.model_fields.items()
            for mark in field.metadata
            if isinstance(mark, Range | TimesDefault)
        }

    @classmethod
    def meanings(cls) -> dict[str, str]:
        """Return each setting's description, which is a string among its annotations."""
        return {
            cls.key(name): " ".join(mark for mark in field.metadata if isinstance(mark, str))
            for name, field in cls.model_fields.items()
        }

    def to_params(self) -> Params:
        return {self.key(field): value for field, value in self}


class Technique(Settings):
    """The settings of one imbalanced-learning technique."""

    name: ClassVar[str]
    taxonomy: ClassVar[str]
    paper: ClassVar[str | None] = None
    needs_training: ClassVar[bool] = True  # False if `--epochs 0` makes sense
    # Whether it works with `--finetune none`. None is no for a resampler or an FSCIL method.
    runs_on_features: ClassVar[bool | None] = None
    needs_resnet: ClassVar[bool] = False  # it reaches into a built-in backbone's layers
    has_own_loss: ClassVar[bool] = False  # an FSCIL method that trains no plain classifier
    opt_in: ClassVar[bool] = False  # left out of its taxonomy's study
    views: ClassVar[str | None] = None  # what it shows beyond the shared training view
    uses_counts: ClassVar[bool] = False  # so that `class_counts` makes a difference

    @classmethod
    def key(cls, field: str) -> str:
        return f"{cls.name}.{field}"

    def canonical(self) -> Self:
        """Reset settings that have no effect, so that equal trainings compare equal."""
        return self

    def in_base_session(self) -> Self | None:
        """What remains in session 0, where there is no imbalance to correct: at most a head."""
        return None
