"""What a plugin needs: see docs/plugins.md. Importing this imports torch."""

from spaces.fscil import MethodSettings, PrototypeSettings
from spaces.ranges import Choice, Integer, LogUniform, Uniform
from spaces.settings import Technique
from trainers.data.dataset import Indices
from trainers.fscil.method import FscilMethod, Setup, cosine
from trainers.fscil.session import BaseSession, Session
from trainers.imbalance.objective import CrossEntropy, Targets
from trainers.imbalance.resampler import Batch, Shuffle

__all__ = [
    "BaseSession",
    "Batch",
    "Choice",
    "CrossEntropy",
    "FscilMethod",
    "Indices",
    "Integer",
    "LogUniform",
    "MethodSettings",
    "PrototypeSettings",
    "Session",
    "Setup",
    "Shuffle",
    "Targets",
    "Technique",
    "Uniform",
    "cosine",
]
