"""Tiny models with random weights, in folders as timm and transformers publish them."""

import json

import safetensors.torch
import torch

TINY_VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 24, "depth": 1, "num_heads": 2}
TOWER = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = TOWER | {"image_size": 16, "patch_size": 4, "intermediate_size": 32}
WORDS = ["<pad>", "<unknown>", "<end>", "thing", "another", *"0123456789"]
TEXT = TOWER | {"vocab_size": len(WORDS), "intermediate_size": 32, "max_position_embeddings": 12}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
KINDS = ("timm-vit", "timm-cnn", "vit", "dinov2", "resnet", "clip")


def write_published(kind, folder):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        (_write_timm if kind.startswith("timm") else _write_transformers)(kind, folder)
    return folder


def _write_timm(kind, folder):
    import timm

    is_vit = kind == "timm-vit"
    name, arguments = ("vit_tiny_patch16_224", TINY_VIT) if is_vit else ("test_resnet", {})
    view = {"input_size": [3, 16, 16], "mean": [0.4] * 3, "std": [0.3] * 3, "crop_pct": 0.9}
    view |= {"fixed_input_size": is_vit, "interpolation": "bicubic", "num_classes": 1000}
    view |= {"classifier": "head" if is_vit else "fc"}
    folder.mkdir()
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": view}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(timm.create_model(name, **arguments), folder / "model.safetensors")


def _write_transformers(kind, folder):
    import transformers as t

    match kind:
        case "vit":
            model = t.ViTForImageClassification(t.ViTConfig(**ENCODER, hidden_dropout_prob=0.1))
        case "dinov2":
            model = t.Dinov2Model(t.Dinov2Config(**ENCODER))
        case "resnet":
            config = t.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1])
            model = t.ResNetForImageClassification(config)
        case "clip":
            config = t.CLIPConfig(vision_config=ENCODER, text_config=TEXT, projection_dim=8)
            model = t.CLIPModel(config)
        case "siglip":  # for larger images than the others
            larger = ENCODER | {"image_size": 24}
            model = t.SiglipModel(t.SiglipConfig(vision_config=larger, text_config=TEXT))
            torch.nn.init.constant_(model.logit_scale, 4.0)
        case "swin":  # whose window fits no smaller image
            stage = {"embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 4}
            model = t.SwinModel(t.SwinConfig(**stage, image_size=16))
        case "bert":
            model = t.BertModel(t.BertConfig(**TOWER, vocab_size=9, intermediate_size=8))
    model.save_pretrained(folder)
    view = {"size": {"shortest_edge": 20}, "crop_size": 16, "do_center_crop": True, "resample": 3}
    view |= {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    if kind == "siglip":
        view = {"size": {"height": 24, "width": 24}, "image_mean": [0.3] * 3, "resample": 2}
    if kind in ("clip", "siglip"):
        _write_tokenizer(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(view))


def _write_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(folder)
