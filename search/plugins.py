"""What a plugin needs: see docs/plugins.md. Importing this imports torch."""

from spaces.fscil import MethodSettings, PrototypeSettings
from spaces.heads import HeadSettings
from spaces.ranges import Choice, Integer, LogUniform, Uniform
from spaces.settings import Technique
from trainers.data.dataset import Indices
from trainers.engine.batches import Batch, Targets
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Rng, Session
from trainers.heads.cosine import cosine
from trainers.heads.head import Head, TrainingFeatures
from trainers.losses.cross_entropy import CrossEntropy
from trainers.samplers.resampler import Shuffle

__all__ = [
    "BaseSession",
    "Batch",
    "Choice",
    "CrossEntropy",
    "FscilMethod",
    "Head",
    "HeadSettings",
    "Indices",
    "Integer",
    "LogUniform",
    "MethodSettings",
    "PrototypeSettings",
    "Rng",
    "Session",
    "Setup",
    "Shuffle",
    "Targets",
    "Technique",
    "TrainingFeatures",
    "Uniform",
    "cosine",
]
