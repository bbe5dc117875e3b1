"""The baseline: train on the base classes, freeze the backbone, and use class means as rows.

Its base training is also the first stage of CEC and TEEN (cosine), and of WaRP and LIMIT (linear).
"""

import torch.nn.functional as F
from torch import Tensor

from spaces.fscil import PrototypeSettings
from trainers.fscil.method import FscilMethod
from trainers.fscil.session import BaseSession
from trainers.heads.cosine import cosine


class Prototype(FscilMethod):
    settings: PrototypeSettings
    is_linear = False

    def pretrain(self, base: BaseSession) -> None:
        self.is_linear = self.settings.head == "linear"
        super().pretrain(base)
        self.is_linear = False

    def logits_of(self, features: Tensor) -> Tensor:
        if self.is_linear:
            return F.linear(features, self.rows)
        return self.settings.temperature * cosine(features, self.rows)
