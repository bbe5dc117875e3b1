"""Kim, Han, Seo and Moon, "Warping the Space: Weight Space Rotation for Class-Incremental Few-Shot
Learning", ICLR 2023.

Each late kernel is written K = GUᵀ, with U the eigenvectors of Σxxᵀ over its input patches x. The
share κ of G with the largest Σ|∂CE/∂G| is frozen, and sessions train the rest.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import repeat

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.fscil import WarpSettings
from trainers.engine.loop import constant
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Labelled, Session
from trainers.heads.cosine import cosine
from trainers.runtime.heartbeat import heartbeat

BASIS_IMAGES, BASIS_BATCH, IMPORTANCE_BATCH = 2560, 128, 60


class Warped(nn.Module):
    """One layer's U, G and M."""

    basis: Tensor
    coefficients: Tensor
    frozen: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("basis", torch.empty(0))
        self.register_buffer("coefficients", torch.empty(0))
        self.register_buffer("frozen", torch.empty(0, dtype=torch.bool))


class Warp(FscilMethod):
    settings: WarpSettings
    session_solver = "SGD in later sessions"

    def __init__(self, settings: WarpSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        late = self.backbone.halves()[1]
        self.layers = {name: m for name, m in late.named_modules() if isinstance(m, nn.Conv2d)}
        self.warps: Sequence[Warped] = nn.ModuleList(Warped() for _ in self.layers)  # type: ignore[assignment]

    def fit_base(self, base: BaseSession) -> None:
        self.replace_rows(base)
        for layer, warp, moments in zip(
            self.layers.values(), self.warps, self.patch_moments(base), strict=True
        ):
            heartbeat.beat()
            warp.basis = torch.linalg.eigh(moments).eigenvectors.float().contiguous()
            warp.coefficients = layer.weight.detach().flatten(1) @ warp.basis
            warp.frozen = torch.zeros_like(warp.coefficients, dtype=torch.bool)
        self.freeze_important(base.in_order(IMPORTANCE_BATCH))

    def learn(self, session: Session) -> None:
        super().learn(session)
        hidden = session.extract(self.early)
        free = [warp.coefficients.requires_grad_() for warp in self.warps]

        def loss(hidden: Tensor) -> Tensor:
            masked = [
                torch.where(w.frozen, g.detach(), g) for w, g in zip(self.warps, free, strict=True)
            ]
            return F.cross_entropy(self.late_logits(hidden, masked), session.labels)

        session.train(
            self,
            torch.optim.SGD(free, self.settings.session_lr, momentum=0.9),
            1,
            lambda *_: repeat(hidden, self.settings.session_steps),
            loss,
            schedule=constant,
            evaluation_mode=True,
        )
        with torch.no_grad():
            for layer, warp in zip(self.layers.values(), self.warps, strict=True):
                warp.coefficients = warp.coefficients.detach()
                layer.weight.copy_((warp.coefficients @ warp.basis.T).view(layer.weight.shape))
        self.freeze_important(session.in_order(1))

    @torch.no_grad()
    def patch_moments(self, base: BaseSession) -> list[Tensor]:
        """Return each layer's Σxxᵀ, on a random draw of base images."""
        sums: dict[str, Tensor] = {}

        def gather(name: str, layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
            patches = F.unfold(inputs[0].float(), layer.kernel_size, 1, layer.padding, layer.stride)  # type: ignore[arg-type]
            patches = patches.transpose(1, 2).flatten(0, 1)
            sums[name] = sums.get(name, 0) + (patches.T @ patches).double()

        chosen = base.tensor(base.rng.permutation(len(base)) < BASIS_IMAGES).split(BASIS_BATCH)
        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(gather, name)))
            for (images, _), wanted in zip(base.in_order(BASIS_BATCH), chosen, strict=True):
                if wanted.any():
                    self.backbone(images[wanted])
        return [sums[name] for name in self.layers]

    def freeze_important(self, batches: Iterable[Labelled]) -> None:
        """Freeze the most important share κ of all the layers' coordinates together."""
        coefficients = [warp.coefficients.detach().requires_grad_() for warp in self.warps]
        importance = torch.zeros(sum(g.numel() for g in coefficients), device=self.rows.device)
        for images, labels in batches:
            loss = F.cross_entropy(self.late_logits(self.early(images), coefficients), labels)
            importance += torch.cat(
                [g.flatten() for g in torch.autograd.grad(loss, coefficients)]
            ).abs()
        top = importance.topk(math.ceil(self.settings.kept * len(importance))).indices
        important = torch.zeros_like(importance, dtype=torch.bool).index_fill(0, top, True)
        by_layer = important.split([g.numel() for g in coefficients])
        for warp, mask in zip(self.warps, by_layer, strict=True):
            warp.frozen = warp.frozen | mask.view_as(warp.frozen)

    @torch.no_grad()
    def early(self, images: Tensor) -> Tensor:
        return self.setup.hardware.run(self.backbone.halves()[0], images)

    def late_logits(self, hidden: Tensor, coefficients: Sequence[Tensor]) -> Tensor:
        kernels = {
            f"{name}.weight": (g @ warp.basis.T).view(layer.weight.shape)
            for (name, layer), warp, g in zip(
                self.layers.items(), self.warps, coefficients, strict=True
            )
        }
        features = torch.func.functional_call(self.backbone.halves()[1], kernels, (hidden,))
        return self.settings.temperature * cosine(features, self.rows.detach())
