"""An FSCIL method with a head in place of its classifier."""

import pytest
import torch

from spaces.fscil import THE_EIGHT
from spaces.jobs import Job
from spaces.recipe import Recipe
from tests.support.versions import patterns, read_pins
from trainers.encoders.views import EvaluationView
from trainers.engine.loop import class_scores
from trainers.model.file import TrainedModel
from trainers.run.job import LocalContext, train_model
from trainers.run.preparation import define_experiment


def trained(method, **params):
    data, pins = patterns(), read_pins()
    name = method.partition("+")[0]
    job = Job.of(
        Recipe.parse(method, pins["shared"] | pins["cases"][name]["settings"] | params),
        experiment=define_experiment("patterns", data, **pins["experiment"]),
        sessions="all",
        seed=1,
        split="test",
        objective="harmonic",
    )
    return train_model(job, data, "cpu", LocalContext(data, "cpu"))


def scores(model):
    return class_scores(model.network, EvaluationView(patterns().read_test(), model.preprocessing))


HEADS = {"fact": "ridge", "cec": "class-mean"}


@pytest.mark.parametrize("name", [method.name for method in THE_EIGHT])
def test_every_method_takes_a_head_and_its_model_file_scores_alike(tmp_path, name):
    method = f"{name}+{HEADS.get(name, 'whitened')}"
    result, model = trained(method)
    assert (result.method, result.protocol["old_data"]) == (method, False)
    assert result.metrics["acc_last"] > 50  # of eight classes
    (tmp_path / "model").write_bytes(model.to_bytes())
    assert torch.equal(scores(TrainedModel.load(tmp_path / "model", "cpu")), scores(model))


def test_a_head_reads_the_backbone_that_its_method_has_trained():
    linear = scores(trained("prototype+whitened", **{"prototype.head": "linear"})[1])
    incremental = trained("incremental-whitened", **{"incremental-whitened.blocks": "grid"})
    assert torch.equal(linear, scores(incremental[1]))
    assert not torch.allclose(linear, scores(trained("fact+whitened")[1]), atol=0.1)
