"""Give a saved model's prior the names of the classes that it has just learned."""

import torch

from spaces.errors import InputError
from trainers.encoders.published import find_published
from trainers.encoders.text_tower import REFERENCE_NAME, TextReader, has_text_tower
from trainers.model.file import TrainedModel
from trainers.model.shipping import LOCAL
from trainers.validation.name_prior import NamePrior

SAME_TOWER = 0.999  # the least cosine between two machines' vectors of one name


def learn_names(model: TrainedModel, text_tower: str | None) -> None:
    """Change the network in place. A model file holds no text tower, since that is large."""
    recorded = model.card.experiment.text_tower
    if not recorded:
        if text_tower:
            raise InputError("This model has no --name-prior, so leave out --text-tower.")
        return
    (prior,) = (module for module in model.network.modules() if isinstance(module, NamePrior))
    names = model.card.class_names[len(prior.vectors) :]
    if not names:
        return
    source = text_tower or recorded.model
    if source == LOCAL:
        raise InputError(
            "This model reads its classes' names with a model from a folder. To read the new "
            "ones, give that folder as --text-tower."
        )
    if commit := model.card.commits.get(source):
        source = f"{source.partition('@')[0]}@{commit}"
    published = find_published(source)
    if not (published and has_text_tower(published)):
        raise InputError(f"{source} is no CLIP or SigLIP model.")
    vectors = TextReader(published).vectors([REFERENCE_NAME, *names]).to(prior.vectors)
    if vectors[0].shape != prior.reference.shape or vectors[0] @ prior.reference < SAME_TOWER:
        raise InputError(f"{source} is not the model that read the other classes' names.")
    prior.vectors = torch.cat([prior.vectors, vectors[1:]])
