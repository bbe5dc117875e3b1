"""Wang, Zhou, Zhang, Zhan and Ye, "Few-Shot Class-Incremental Learning via Training-Free Prototype
Calibration", NeurIPS 2023.

A new class's mean p is stored as (1 − α)·p̂ + α·Δ̂, where Δ = Σ_b softmax_b(s·cos(p, w_b))·ŵ_b over
the base classes b.
"""

from torch import Tensor

from spaces.fscil import TeenSettings
from trainers.fscil.method import FscilMethod
from trainers.fscil.session import Session
from trainers.heads.cosine import calibrated, cosine


class Teen(FscilMethod):
    settings: TeenSettings

    def learn(self, session: Session) -> None:
        means, base_rows = session.class_means(self.features), self.rows[: self.setup.base_classes]
        self.add_rows(
            calibrated(means, base_rows.detach(), self.settings.alpha, self.settings.sharpness)
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.settings.temperature * cosine(self.features(images), self.rows)
