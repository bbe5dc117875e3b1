"""Each family of backbones does here what it does in its library, adapted and saved too."""

import json
import shutil
from functools import cache
from pathlib import Path

import httpx2
import numpy as np
import pytest
import timm
import torch
import transformers as t
from huggingface_hub import constants
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache
from huggingface_hub.errors import GatedRepoError
from PIL import Image
from torch.optim.swa_utils import update_bn
from transformers import conversion_mapping
from transformers.core_model_loading import WeightRenaming

from spaces.errors import InputError
from tests.support.jobs import CPU, make_job
from tests.support.published import ENCODER, TOWER
from trainers.data.dataset import Images, Store
from trainers.encoders import hub
from trainers.encoders.adapters import add_adapters
from trainers.encoders.building import frozen_network
from trainers.encoders.classifier import seeded
from trainers.encoders.published import find_published
from trainers.encoders.tensor_names import from_file, to_file
from trainers.encoders.views import EvaluationView, Preprocessing
from trainers.engine.loop import class_scores
from trainers.model.file import TrainedModel
from trainers.run.conformance import tiny_digits
from trainers.run.job import LocalContext, train_model
from trainers.run.preparation import define_experiment

DATA, SIDE = tiny_digits(), 64
SQUARE, SHORTER = {"height": SIDE, "width": SIDE}, {"shortest_edge": SIDE}
CROPPED = {"size": {"shortest_edge": 80}, "crop_size": SQUARE}
VIT = ENCODER | {"image_size": SIDE, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4, "image_size": SIDE}
MOBILE_VIT = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1}
LEVIT = {"hidden_sizes": [16] * 3, "num_attention_heads": [1] * 3, "depths": [1] * 3}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
EFFICIENT |= {"initializer_range": 1.0}  # it draws the scales of BatchNorm too
# By model type: its configuration, and its processor's class and settings.
TRANSFORMERS = {
    "vit": (VIT, "ViT", {"size": SQUARE}),
    "dinov2": (VIT | {"use_swiglu_ffn": True}, "Bit", CROPPED),
    "clip": ({"vision_config": VIT, "text_config": TOWER}, "CLIP", CROPPED),
    "siglip": ({"vision_config": VIT, "text_config": TOWER}, "Siglip", {"size": SQUARE}),
    "swin": (SWIN, "ViT", {"size": SQUARE, "do_rescale": False}),
    "levit": (LEVIT | {"image_size": SIDE}, "Levit", CROPPED | {"size": SHORTER}),
    "convnext": (STAGES | {"num_stages": 2}, "ConvNext", {"size": SHORTER, "crop_pct": 0.8}),
    "bit": (STAGES | {"embedding_size": 8, "num_groups": 2}, "Bit", CROPPED),
    "mobilevit": (MOBILE_VIT | {"output_stride": 16}, "MobileViT", CROPPED),
    "mobilenet_v2": ({"depth_multiplier": 0.1}, "MobileNetV2", CROPPED),
    "efficientnet": (
        EFFICIENT,
        "EfficientNet",
        {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5},
    ),
}
TIMM_VIT = {"img_size": SIDE, "embed_dim": 24, "depth": 1, "num_heads": 2}
TIMM_SWIN = {"img_size": SIDE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}
TIMM = {
    "beit_base_patch16_224": TIMM_VIT,
    "eva02_tiny_patch14_224": TIMM_VIT | {"patch_size": 8},
    "swinv2_tiny_window8_256": TIMM_SWIN,
    "test_nfnet": {},
    "test_efficientnet": {"pad_type": "same"},
}
FAMILIES = [*TRANSFORMERS, *TIMM]
SQUASHING = ("vit", "siglip", "swin", "efficientnet")


def write_family(name, folder):
    with seeded(0):
        if name in TIMM:
            model = timm.create_model(name, **TIMM[name])
            for weight in model.parameters():  # some blocks start switched off
                weight.data += 0.05 * torch.randn_like(weight)
            model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 0.8}
            timm.models.save_for_hf(model, folder, model_args=TIMM[name], safe_serialization=True)
            return folder
        settings, kind, view = TRANSFORMERS[name]
        model = t.AutoModel.from_config(t.AutoConfig.for_model(name, **settings))
        update_bn([torch.randn(8, 3, SIDE, SIDE)], model)  # or else its features would vanish
        model.save_pretrained(folder)
    processor = getattr(t, f"{kind}ImageProcessor")(**view)
    if name == "clip":  # only in processor_config.json
        processor = t.CLIPProcessor(image_processor=processor, tokenizer=t.CLIPTokenizer())
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    return cache(lambda name: write_family(name, tmp_path_factory.mktemp(name)))


def experiment_of(backbone, **choices):
    return define_experiment("anywhere", DATA, backbone=str(backbone), **choices)


def network_of(experiment):
    return frozen_network(experiment, LocalContext(DATA, "cpu"), CPU)


@torch.no_grad()
def library_features(folder, name, photos):
    if name in TIMM:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(photo) for photo in photos]))
    pixels = t.AutoImageProcessor.from_pretrained(folder)(photos, return_tensors="pt").pixel_values
    model = t.AutoModel.from_pretrained(folder).eval()
    output = getattr(model, "vision_model", model)(pixel_values=pixels)
    return output.last_hidden_state[:, 0] if name == "vit" else output.pooler_output.flatten(1)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_photo_gets_its_librarys_features_under_its_librarys_crop(family, name):
    # Noise shows any shift. It has the size that the library resizes to, so filters play no part.
    height = SIDE if name in SQUASHING else SIDE * 256 // 224 if name == "levit" else 80
    aspect = 1 if name in SQUASHING else 2
    pixels = np.random.default_rng(0).integers(0, 256, (height, aspect * height, 3), np.uint8)
    experiment = experiment_of(family(name), crop_side=SIDE, centre_crop=True)
    assert (experiment.image_size, experiment.squash) == (SIDE, name in SQUASHING)
    images = Images(Store(pixels[None], np.array([float(aspect)])), np.array([0]), np.array([0]))
    (batch,) = EvaluationView(images, Preprocessing.of(experiment, images, CPU.device))
    ours = network_of(experiment)(batch)[0]

    # A random network's features hardly depend on the photo, so errors are set against that.
    photo, other = Image.fromarray(pixels), Image.fromarray(pixels[..., ::-1])
    expected, of_other = library_features(family(name), name, [photo, other]).double()
    assert (ours - expected).norm() < 0.01 * (of_other - expected).norm()


@pytest.mark.parametrize("name", FAMILIES)
def test_every_adapter_gets_a_gradient_and_is_saved(family, name):
    def network():
        return hub.HubBackbone(hub.new_model(architecture), architecture, SIDE).eval()

    architecture, published = find_published(str(family(name))).load(SIDE, with_weights=True)
    with seeded(0):
        adapted, again, images = network(), network(), torch.randn(2, 3, SIDE, SIDE)
        adapted.load_pretrained(published.state_dict())
        before = adapted(images)
        add_adapters(adapted)
        torch.testing.assert_close(adapted(images), before)
        trained = {name: w for name, w in adapted.named_parameters() if w.requires_grad}
        for weight in trained.values():
            weight.data += 0.01 * torch.randn_like(weight)
        (adapted(images) * torch.randn_like(before)).sum().backward()
    assert trained
    assert not [name for name, w in trained.items() if w.grad is None or not w.grad.any()]

    add_adapters(again)
    whole, blank = (torch.nn.ModuleDict({"backbone": each}) for each in (adapted, again))
    blank.load_state_dict(from_file(blank, to_file(whole)))
    assert again(images).equal(adapted(images))


def test_a_processor_that_no_stored_map_can_follow_is_refused(family, monkeypatch):
    def by_its_own_mean(self, images, *_, **__):
        return images / 255 - (images / 255).mean(dim=(-2, -1), keepdim=True) ** 2 / 2

    monkeypatch.setattr(t.ViTImageProcessor, "rescale_and_normalize", by_its_own_mean)
    with pytest.raises(InputError, match="other features here than in transformers"):
        experiment_of(family("vit"))


def test_a_model_without_its_preprocessing_is_refused_and_the_remedy_works(family):
    folder = shutil.copytree(family("vit"), Path("tuned").absolute())
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=r"no image processor.* with --weights"):
        experiment_of(folder)
    assert experiment_of(family("vit"), weights=str(folder)).channels == ((0.5,) * 3,) * 2

    t.TimmWrapperConfig(architecture="test_resnet").save_pretrained("wrapped")
    with pytest.raises(InputError, match="no pretrained_cfg"):
        experiment_of("./wrapped")


@pytest.mark.parametrize("kind", ["TimmWrapperModel", "TimmWrapperForImageClassification"])
def test_a_timm_model_that_transformers_saved_gives_the_same_features(kind):
    config = t.TimmWrapperConfig(architecture="test_resnet", num_labels=3)
    config.pretrained_cfg = timm.get_pretrained_cfg("test_resnet").to_dict()
    getattr(t, kind)(config).save_pretrained("tuned")
    images = torch.randn(2, 3, SIDE, SIDE)
    expected = t.AutoModel.from_pretrained("tuned").eval()(images).pooler_output
    ours = network_of(experiment_of("./tuned", image_size=SIDE))(images)
    torch.testing.assert_close(ours, expected)


def test_naflex_is_refused_with_the_name_of_one_that_loads():
    t.Siglip2Config().save_pretrained("naflex")
    with pytest.raises(InputError, match=r"timm/naflexvit_base_patch16_siglip.v2_webli"):
        experiment_of("./naflex")
    assert "naflexvit_base_patch16_siglip.v2_webli" in timm.list_pretrained()


def test_a_file_whose_tensors_the_library_splits_gives_the_weights_of_its_folder(family):
    own = experiment_of(family("dinov2"))
    from_its_file = experiment_of(family("dinov2"), weights=f"{family('dinov2')}/model.safetensors")
    assert from_its_file.weights_fingerprint == own.weights_fingerprint


@pytest.mark.parametrize("finetune", ["none", "lora"])
def test_a_saved_model_opens_after_the_library_has_renamed_a_layer(family, finetune, monkeypatch):
    job = make_job(DATA, backbone=str(family("vit")), finetune=finetune, epochs=1, split="test")
    model = train_model(job, DATA, "cpu", LocalContext(DATA, "cpu"))[1]
    Path("model").write_bytes(model.to_bytes())
    view = EvaluationView(DATA.read_test(), model.preprocessing)
    expected = class_scores(model.network, view)

    # A later version, in which `q_proj` is `asking`.
    attention = t.models.vit.modeling_vit.ViTAttention
    build, look_up = attention.__init__, conversion_mapping.get_checkpoint_conversion_mapping

    def build_renamed(self, *arguments, **options):
        build(self, *arguments, **options)
        self.asking = self._modules.pop("q_proj")

    def look_up_renamed(name):
        return look_up(name) and [
            WeightRenaming("attention.query", "asking")
            if "q_proj" in step.target_patterns
            else step
            for step in look_up(name)
        ]

    monkeypatch.setattr(attention, "__init__", build_renamed)
    monkeypatch.setattr(attention, "q_proj", property(lambda self: self.asking), raising=False)
    monkeypatch.setattr(conversion_mapping, "get_checkpoint_conversion_mapping", look_up_renamed)
    monkeypatch.setattr(hub, "blank_model", hub.new_model)
    loaded = TrainedModel.load(Path("model"), "cpu")
    assert any("asking" in name for name in loaded.network.state_dict())
    assert class_scores(loaded.network, view).equal(expected)


def test_offline_a_revision_loads_from_a_cache_that_lacks_its_card(family, monkeypatch):
    repository, commits = Path("hub/models--maker--net").absolute(), {"main": "a", "v1": "b"}
    (repository / "refs").mkdir(parents=True)
    for (revision, digit), name in zip(commits.items(), ["vit", "dinov2"], strict=True):
        folder = shutil.copytree(family(name), repository / "snapshots" / (40 * digit))
        (repository / "refs" / revision).write_text(folder.name)
        listed = ["README.md", *(file.name for file in folder.iterdir())]
        tree = dict.fromkeys(listed, TreeCacheEntry(size=1, blob_id=40 * "c"))
        write_tree_cache(str(repository), folder.name, tree)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    assert find_published("maker/net").commit == 40 * "a"
    for name, kind in [("net", "vit"), ("net@v1", "dinov2"), (f"net@{40 * 'b'}", "dinov2")]:
        assert json.loads(experiment_of(f"maker/{name}").architecture.config)["model_type"] == kind


def test_a_gated_model_says_how_to_get_it(monkeypatch):
    def refuse(*_, **__):
        response = httpx2.Response(401, request=httpx2.Request("GET", "/config.json"))
        raise GatedRepoError("401 Client Error.\n\nAccess is restricted.", response=response)

    monkeypatch.setattr("trainers.encoders.published.snapshot_download", refuse)
    with pytest.raises(InputError, match=r"gated. Accept its terms .* `hf auth login`"):
        experiment_of("maker/gated")


@pytest.mark.parametrize(
    ("card", "licence"), [("license: mit", "mit"), ("license: [mit", None), ("- mit", None)]
)
def test_a_malformed_card_leaves_the_licence_unknown(family, card, licence):
    folder = shutil.copytree(family("vit"), Path("copy").absolute())
    (folder / "README.md").write_text(f"---\n{card}\n---\n")
    assert find_published(str(folder)).licence == licence


def test_a_config_cannot_say_where_timm_loads_from_or_writes_to(family):
    folder = shutil.copytree(family("test_nfnet"), Path("sent").absolute())
    config = json.loads((folder / "config.json").read_text())
    config["model_args"] = {"checkpoint_path": str(folder / "model.safetensors")}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="may not set checkpoint_path"):
        experiment_of(folder)
