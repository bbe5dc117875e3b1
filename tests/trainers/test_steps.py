from itertools import islice, product

import pytest
import torch
from torch import nn

from spaces.optimizer import ImbSamSettings, SamSettings
from spaces.recipe import PAPER_TAXONOMIES
from spaces.registry import every_technique
from spaces.reweighting import BalancedSoftmaxSettings
from tests.support import reference
from tests.support.jobs import CPU, Serving, digits, joint_training
from tests.support.tensors import assert_close, exact, mixed_targets, session
from trainers.engine.artifacts import pack
from trainers.engine.batches import Batch, Targets
from trainers.losses.balanced_softmax import BalancedSoftmax
from trainers.losses.cross_entropy import CrossEntropy
from trainers.samplers.autoencoder import Autoencoder
from trainers.steps.imbsam import ImbSam
from trainers.steps.sam import Sam

FIRST_TAIL = 3


def weights_after(step, inputs):
    model = nn.Linear(4, 6, bias=False)
    model.weight = nn.Parameter(exact(inputs["weights"]))
    counts, targets = inputs["class_counts"], mixed_targets(inputs)
    objective = (
        BalancedSoftmax(BalancedSoftmaxSettings(), session(counts))
        if counts
        else CrossEntropy(session([1] * 6))
    )
    step(
        model,
        objective,
        Batch(exact(inputs["x"]), targets, bool(targets.at_least(FIRST_TAIL).any())),
    )
    options = {key: inputs[key] for key in ("lr", "momentum", "weight_decay")}
    torch.optim.SGD(model.parameters(), nesterov=inputs["momentum"] > 0, **options).step()
    return model.weight.detach()


@reference("imbsam_step")
def test_imbsam_matches_its_authors_code(inputs, outputs):
    settings = ImbSamSettings(rho=inputs["rho"], tail_weight=inputs["tail_weight"])
    assert_close(weights_after(ImbSam(settings, FIRST_TAIL), inputs), outputs["weights_after"])


@reference("sam_step")
def test_sam_matches_the_reference(inputs, outputs):
    assert_close(
        weights_after(Sam(SamSettings(rho=inputs["rho"]), FIRST_TAIL), inputs),
        outputs["weights_after"],
    )


@pytest.mark.parametrize(
    ("labels", "bn_second_pass", "updates"),
    [
        ([0, 1, 2], "update", 1),
        ([0, 1, 4], "update", 2),
        ([3, 4, 5], "update", 2),
        ([0, 1, 4], "freeze", 1),
    ],
)
def test_imbsam_takes_a_second_pass_only_for_a_tail_sample_and_restores_the_weights(
    labels, bn_second_pass, updates
):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 6)).double()
    before = [weight.clone() for weight in model.parameters()]
    batch = Batch(
        torch.arange(12).view(3, 4).double(),
        Targets(torch.tensor(labels)),
        max(labels) >= FIRST_TAIL,
    )
    ImbSam(ImbSamSettings(bn_second_pass=bn_second_pass), FIRST_TAIL)(
        model, CrossEntropy(session([1] * 6)), batch
    )
    assert model[0].num_batches_tracked == updates
    assert all(map(torch.equal, model.parameters(), before))
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.slow
def test_all_sixty_combinations_take_finite_steps_and_no_two_take_the_same():
    slots = [
        ["joint", *(t.name for t in every_technique() if t.taxonomy == taxonomy)]
        for taxonomy in PAPER_TAXONOMIES
    ]
    generator = pack({"generator": Autoencoder(8, "resnet8", 1, CPU.device)})
    context = Serving(digits(), "cpu", memo={"artifact": generator})
    outcomes = set()
    for names in product(*slots):
        params = {"deepsmote.latent_dim": 8, "deepsmote.fill": 0.1} if "deepsmote" in names else {}
        model, training = joint_training(
            CPU, context=context, method="+".join(names), params=params
        ).set_up(2)
        losses = torch.stack([*islice(training.steps(1), 4)])
        weights = nn.utils.parameters_to_vector(w.contiguous() for w in model.backbone.parameters())
        assert losses.isfinite().all(), names
        assert weights.isfinite().all(), names
        outcomes.add(weights.detach().numpy().tobytes())
    assert len(outcomes) == 60
