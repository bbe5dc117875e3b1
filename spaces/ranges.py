"""The ranges that a search draws from. Each annotates a setting, beside its default."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

Value = bool | int | float | str


def spelled(value: Value) -> str:
    """Write a value briefly, as it is typed."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def draw(self, trial: BaseTrial, name: str) -> float:
        return trial.suggest_float(name, self.low, self.high)


@dataclass(frozen=True)
class LogUniform:
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}, log"

    def draw(self, trial: BaseTrial, name: str) -> float:
        return trial.suggest_float(name, self.low, self.high, log=True)


@dataclass(frozen=True)
class Integer:
    low: int
    high: int
    log: bool = False

    def __str__(self) -> str:
        return f"{self.low} to {self.high}{', log' if self.log else ''}"

    def draw(self, trial: BaseTrial, name: str) -> int:
        return trial.suggest_int(name, self.low, self.high, log=self.log)


@dataclass(frozen=True)
class NearOne:
    """A value in [low, high] whose distance from 1 is log-uniform."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}, log from 1"

    def draw(self, trial: BaseTrial, name: str) -> float:
        return 1 - trial.suggest_float(name, 1 - self.high, 1 - self.low, log=True)


@dataclass(frozen=True)
class Choice:
    options: tuple[Value, ...]

    def __str__(self) -> str:
        return ", ".join(map(spelled, self.options))

    def draw(self, trial: BaseTrial, name: str) -> Value:
        return self.options[trial.suggest_int(name, 0, len(self.options) - 1)]


@dataclass(frozen=True)
class TimesDefault:
    """Log-uniform between multiples of a default that differs by dataset."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g} times the default, log"

    def around(self, default: float) -> LogUniform:
        return LogUniform(self.low * default, self.high * default)


Range = Uniform | LogUniform | Integer | NearOne | Choice
EITHER = Choice((False, True))
