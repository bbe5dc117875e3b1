"""The one-head attention block of CEC, LIMIT and S3C."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class SetAttention(nn.Module):
    """A(X) = LayerNorm(X + D₀.₅(D₀.₁(softmax(XQ(XK)ᵀ/√d))·XV·O + b)), for sets [set, member, d]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.normal_(layer.weight, std=width**-0.5)

    def forward(self, sets: Tensor) -> Tensor:
        affinity = self.query(sets) @ self.key(sets).transpose(1, 2) * self.key.in_features**-0.5
        mixed = F.dropout(affinity.softmax(dim=-1), 0.1, self.training) @ self.value(sets)
        attended: Tensor = self.norm(sets + F.dropout(self.output(mixed), 0.5, self.training))
        return attended

    def adapt(self, rows: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Each query forms a set of its own with the rows: [query, row, d] and [query, 1, d]."""
        attended = self(torch.cat([rows.expand(queries.shape[0], -1, -1), queries[:, None]], dim=1))
        return attended[:, :-1], attended[:, -1:]
