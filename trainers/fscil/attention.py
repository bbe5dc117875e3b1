"""The one-head attention block of CEC, LIMIT and S3C."""

import torch.nn.functional as F
from torch import Tensor, nn


class SetAttention(nn.Module):
    """A(X) = LayerNorm(X + D₀.₅(D₀.₁(softmax(XQ(XK)ᵀ/√d))·XV·O + b)), for a set X."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.scale: float = width**-0.5
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.normal_(layer.weight, std=self.scale)

    def forward(self, members: Tensor) -> Tensor:
        """Attend within sets of one member each, given as [member, d].

        As matrix products these would be outer ones, for which torch needs a C compiler on a GPU.
        """
        # All ones. They keep Q and K in the graph, and so under weight decay.
        weights = (self.query(members) * self.key(members)).sum(dim=-1, keepdim=True).softmax(-1)
        mixed = F.dropout(weights, 0.1, self.training) * self.value(members)
        attended: Tensor = self.norm(members + F.dropout(self.output(mixed), 0.5, self.training))
        return attended

    def adapt(self, rows: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Attend within each set of the rows and one query: [query, row, d] and [query, 1, d].

        It has no dropout, so the rows' attention to each other is the same in every set. A member
        moves from what it reads in the rows to the query's value, by the query's share of its
        softmax.
        """
        row_asks, row_keys, row_values = self._projected(rows)
        asks, keys, values = self._projected(queries)

        def attended(members: Tensor, to_rows: Tensor, to_query: Tensor) -> Tensor:
            share = (to_query[..., None] - to_rows.logsumexp(dim=-1, keepdim=True)).sigmoid()
            read = to_rows.softmax(dim=-1) @ row_values
            normalised: Tensor = self.norm(members + read + share * (values[:, None] - read))
            return normalised

        to_itself = (asks * keys).sum(dim=-1, keepdim=True)
        return (
            attended(rows, row_asks @ row_keys.T, keys @ row_asks.T),
            attended(queries[:, None], (asks @ row_keys.T)[:, None], to_itself),
        )

    def _projected(self, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return XQ/√d, XK and XV·O + b. A softmax sums to 1, so O and b may come before it."""
        return self.query(members) * self.scale, self.key(members), self.output(self.value(members))
