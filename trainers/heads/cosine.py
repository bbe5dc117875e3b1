"""Scoring by the cosine between features and class rows, which heads and FSCIL methods share."""

import torch.nn.functional as F
from torch import Tensor

TEMPERATURE = 16.0


def cosine(features: Tensor, rows: Tensor) -> Tensor:
    return F.linear(F.normalize(features, dim=-1), F.normalize(rows, dim=-1))


def calibrated(means: Tensor, base_rows: Tensor, alpha: float, sharpness: float) -> Tensor:
    """Move class means towards similar base rows, as TEEN does."""
    blend = (sharpness * cosine(means, base_rows)).softmax(dim=1) @ F.normalize(base_rows)
    return F.normalize(means).lerp(F.normalize(blend), alpha)
