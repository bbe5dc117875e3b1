import pytest
from torch.nn.modules.module import register_module_forward_pre_hook

from tests.support.jobs import CPU
from tests.support.whole_jobs import brief_job, few_digits
from trainers.encoders import views
from trainers.encoders.backbones import Backbone
from trainers.encoders.views import Preprocessing
from trainers.run.job import LocalContext


@pytest.mark.parametrize(
    ("side", "copies", "images"), [(32, 12, 256), (224, 1, 64), (224, 4, 16), (1024, 12, 1)]
)
def test_larger_images_and_more_copies_give_smaller_batches(side, copies, images):
    experiment = brief_job("joint").experiment
    plain = Preprocessing.of(experiment, few_digits().train, CPU.device)
    assert plain.batched_for(experiment, (side, side), copies).evaluation_batch == images


def test_tiles_count_at_the_size_to_which_a_backbone_enlarges_them(published):
    experiment = brief_job("joint", backbone=published("timm-cnn"), image_size=448).experiment
    assert Preprocessing.of(experiment, few_digits().train, CPU.device).evaluation_batch == 16


@pytest.mark.parametrize("method", ["class-mean", "s3c", "savc"])
def test_no_evaluation_in_a_job_gives_the_backbone_more_pixels_than_allowed(monkeypatch, method):
    sizes = []

    def note(module, inputs):
        if isinstance(module, Backbone) and not module.training:
            sizes.append(len(inputs[0]))

    monkeypatch.setattr(views, "EVALUATION_PIXELS", 12 * 8 * 8)
    with register_module_forward_pre_hook(note):
        LocalContext(few_digits(), "cpu").run(brief_job(method, epochs=1))
    assert max(sizes) == 12
