"""The network of `search fit`. It keeps its training images' features, so it can be refitted."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.data.dataset import Indices
from trainers.encoders.backbones import Backbone
from trainers.engine.hardware import Hardware
from trainers.heads.head import new_head
from trainers.validation.folds import fitted_head, smallness


class FeatureClassifier(nn.Module):
    def __init__(self, backbone: Backbone, head: Technique | None, hardware: Hardware) -> None:
        super().__init__()
        self.backbone, self.head, self.hardware = backbone, new_head(head, 0), hardware
        self.known_features: Tensor = nn.Buffer(torch.empty(0, dtype=torch.half))
        self.known_labels: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.known_keys: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.bonus = nn.Buffer(torch.tensor(0.0, dtype=torch.float64))
        self.offsets: Tensor = nn.Buffer(torch.empty(0))
        hardware.place(self)

    def fit(self, features: Tensor, labels: Indices, keys: Indices, bonus: float) -> None:
        device = self.hardware.device
        self.known_features = features.to(device)
        self.known_labels = torch.tensor(labels, device=device)
        self.known_keys = torch.tensor(keys, device=device)
        self.bonus.fill_(bonus)
        self.offsets = torch.tensor(bonus * smallness(labels), dtype=torch.float32, device=device)
        self.head = fitted_head(self.head.settings, self.known_features, self.known_labels)

    def features(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            features: Tensor = self.backbone(images)
        return F.normalize(features.float())

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.features(images), None)
        return scores + self.offsets
