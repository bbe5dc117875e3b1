"""Build an FSCIL method and teach it a session, in the same way in a job and in a saved model."""

from dataclasses import replace

from spaces import registry
from spaces.fscil import MethodSettings
from spaces.settings import Technique
from trainers.data.dataset import Images
from trainers.encoders.classifier import seeded
from trainers.engine.hardware import seed_torch
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import Session, SessionContext
from trainers.fscil.with_head import WithHead


def new_method(settings: MethodSettings, setup: Setup, seed: int) -> FscilMethod:
    with seeded(seed):
        method: FscilMethod = registry.find(settings.name).load()(settings, setup)
    return setup.hardware.place(method).eval()


def with_head(method: FscilMethod, head: Technique | None, seed: int) -> FscilMethod:
    """Return the method's backbone with this head, or the method itself without one."""
    if head is None:
        return method
    with seeded(seed):
        return method.setup.hardware.place(WithHead(method, head)).eval()


def learn_session(method: FscilMethod, shots: Images, number: int, context: SessionContext) -> None:
    """Add a session's classes. Its randomness depends on the seed and its number alone."""
    session = Session(shots, number, suited_to(method, context))
    seed_torch(int(session.rng.integers(2**63)), method.setup.hardware.device)
    with method.setup.hardware.full_float32():
        method.learn(session)
    method.eval()


def suited_to(method: FscilMethod, context: SessionContext) -> SessionContext:
    """Return the context with the evaluation batches and the loss scaling that a method needs."""
    setup = method.setup
    preprocessing = context.preprocessing.batched_for(setup.experiment, setup.shape, method.copies)
    return replace(
        context,
        preprocessing=preprocessing,
        scales_loss=setup.hardware.scales_loss,
        # A plugin's batches may use the model, or torch's random numbers, as its step does.
        draws_ahead=method.settings.name in registry.BUILT_IN,
    )
