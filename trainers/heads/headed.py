"""A trained model with a head."""

from torch import Tensor, nn

from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import Pooling
from trainers.heads.head import Head


class Headed(nn.Module):
    def __init__(self, model: Classifier, logit_scale: float, head: Head, may_flip: bool) -> None:
        super().__init__()
        self.model, self.logit_scale, self.head = model, logit_scale, head.to(model.hardware.device)
        self.pooling = Pooling.of([head.settings], model.backbone, may_flip)

    def features(self, images: Tensor) -> Tensor:
        return self.model.features(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.score(*self.pooling.read(self.model.backbone, self.model.hardware, images))

    def score(self, blocks: Tensor, features: Tensor) -> Tensor:
        logits = self.logit_scale * self.model.classify(features)
        scores: Tensor = self.head(self.pooling.features(blocks), logits)
        return scores
