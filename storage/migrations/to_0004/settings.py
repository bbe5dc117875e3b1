"""Spell out what definitions, jobs and results left out while it had its default."""

import math
import re
from typing import Any

Json = dict[str, Any]

SHARED: Json = {"solver": "sgd", "warmup": 0.0, "label_smoothing": 0.0, "best_epoch": True}
SHARED |= {"decay": "cosine", "projector": 0, "base_only": False}
SHARED |= dict.fromkeys(["turns", "mixing", "contrast", "resizing", "freezing", "averaging"], 0.0)
RATES: dict[str, Json] = {
    "sgd": {},
    "muon": {"muon_lr": 0.08},
    "adamw": {"adamw_lr": 5e-3, "adamw_decay": 0.05},
}
EVERY_SHARED = SHARED | RATES["muon"] | RATES["adamw"]
OF_PARTS: Json = {f"{name}.temperature": 16.0 for name in ("cec", "fact", "s3c", "warp", "savc")}
OF_PARTS |= {"s3c.base_rows": "learned", "yourself.temperature": 12.0, "yourself.base_weight": 0.0}
OF_PARTS |= {"class-mean.blocks": "last", "class-mean.mirror": False}
OF_PARTS |= {"balanced-softmax.smooth_to": "uniform"}
HEADS = ("class-mean", "whitened", "ridge", "crt", "incremental-whitened", "incremental-ridge")
VIEWS = ("turned", "any_way_up")
OF_PARTS |= {f"{name}.{view}": False for name in (*HEADS, "best-head") for view in VIEWS}
FSCIL = {"prototype", "cec", "fact", "teen", "s3c", "warp", "savc", "limit", "yourself"}
FSCIL |= {"incremental-whitened", "incremental-ridge"}
EXPERIMENT: Json = {
    **dict.fromkeys(["image_size", "shots", "ways", "base_classes", "new_below", "crop_side"]),
    **dict.fromkeys(["crop_share", "channels", "weights", "weights_fingerprint"]),
    **dict.fromkeys(["standard_split", "architecture", "finetune"]),
    **dict.fromkeys(["class_depth", "max_sessions", "training_images"]),
    **dict.fromkeys(["skip_bad", "keeps_tiles", "one_task", "squash"], False),
    "new_classes": [],
    "joined": [],
    "name_prior": False,
    "text_tower": None,
    "class_order": 1,
    "reorders_base": False,
    "shot_draw": 1,
    "rehearsal_draw": 1,
    "pad_scale": 1.0,
    "size_scale": 1.0,
}
STUDY: Json = {"test_fingerprint": None, "untested": [], "plugins": {}, "fresh": False}
STUDY |= {"max_base_drop": None, "labels_per_class": None, "seen_in_training": 0, "commits": {}}
SEARCH: Json = {"halving": False, "sampler": "random", "seconds": None, "given": [], "slots": {}}
SEARCH |= {"no_search": None, "builds_on": {}}
SPACE: Json = {"batch_sizes": [], "variations": {}}


def _standard_dataset(experiment: Json) -> str | None:
    """One that was given as a path has only its size and its kind of images to tell it by."""
    if experiment["standard_split"] is None:
        return None
    if experiment["dataset"] in ("cifar100", "mini_imagenet", "cub200"):
        return str(experiment["dataset"])
    if sum(experiment["task_sizes"]) > 100:
        return "cub200"
    return "mini_imagenet" if experiment["crop_side"] else "cifar100"


def _with_padded_numbers(name: str) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda number: number[0].zfill(40), name), name


class Speller:
    """Converts the JSON of one search, given the jobs that it has."""

    def __init__(self, specs: list[Json], results: list[Json]) -> None:
        # A plugin is known to be an FSCIL method by its jobs.
        staged = (
            spec for spec in specs if spec["kind"] == "stage" or spec.get("sessions") == "all"
        )
        self.fscil = FSCIL | {spec["method"].split("+")[0] for spec in staged}
        for spec in specs:
            records = spec.get("plugins", {}).items()
            self.fscil |= {name for name, record in records if record["taxonomy"] == "fscil"}
        named = (result.get("class_names") or [] for result in results)
        self.class_names: list[str] = max(named, key=len, default=[])
        # mixed was 16 bits on GPUs alone, and bfloat16 was what mixed is now.
        dtypes = {result.get("hardware", {}).get("dtype") for result in results}
        mixed = "float32" if dtypes - {None} == {"float32"} else "mixed"
        self.precisions = {"mixed": mixed, "bfloat16": "mixed", "float32": "float32"}

    def is_fscil(self, method: str) -> bool:
        return method.split("+")[0] in self.fscil

    def params(self, method: str, params: Json) -> Json:
        names = method.split("+")
        left_out = SHARED | RATES[params.get("solver", "sgd")]
        left_out |= {key: v for key, v in OF_PARTS.items() if key.partition(".")[0] in names}
        return params | {key: value for key, value in left_out.items() if key not in params}

    def recipe(self, stored: Json) -> Json:
        plugins = {name: record["source"] for name, record in stored.get("plugins", {}).items()}
        params = self.params(stored["method"], stored["params"])
        return {"method": stored["method"], "params": params, "plugins": plugins}

    def experiment(self, stored: Json) -> Json:
        spelled: Json = EXPERIMENT | stored | {"precision": self.precisions[stored["precision"]]}
        spelled.pop("by_name", None)
        if spelled["architecture"]:
            spelled["architecture"] = spelled["architecture"] | {"bgr": False}
        spelled["centre_crop"] = spelled["crop_side"] is not None
        spelled["loader"] = "drafting" if spelled.pop("reading", 1) > 1 else "plain"
        spelled["standard_dataset"] = _standard_dataset(spelled)
        # A built-in dataset has no groups under either rule, so its old command still means it.
        is_built_in = spelled["dataset"] == "digits" or spelled["standard_split"] is not None
        spelled["groups"] = "auto" if is_built_in else "none"
        # Named classes arrived in the dataset's order, whichever order they were given in.
        arrived = self.class_names[stored["task_sizes"][0] :]
        given = re.split(r"\s*,\s*", ",".join(spelled["new_classes"]))
        if not arrived and len(given) == sum(stored["task_sizes"][1:]):  # only test runs name them
            reads_numbers = stored.get("reading", 1) > 1
            arrived = sorted(given, key=_with_padded_numbers if reads_numbers else None)
        if spelled["new_classes"] and arrived and given != arrived:
            spelled["new_classes"] = arrived
        return spelled

    def limit(self, holder: Json) -> Json | None:
        limit = holder.get("base_limit")
        return limit and limit | {"standard": self.params("joint", limit["standard"])}

    def spec(self, stored: Json) -> Json:
        if stored["kind"] == "weights":
            return stored
        spec = stored | self.recipe(stored) | {"experiment": self.experiment(stored["experiment"])}
        spec.pop("version", None)
        spec["versions"] = {}  # unknown, since a method could change without a new one
        if stored["kind"] == "generator":  # which has only the autoencoder's settings
            spec["params"] = stored["params"]
        if stored["kind"] == "joint":
            spec |= {"base_limit": self.limit(stored), "test_fingerprint": None}
        if stored["kind"] == "cross-validation":
            spec["positive"] = []
        if stored["kind"] == "head-trial":
            finalists = [self.recipe(finalist) for finalist in stored["finalists"]]
            spec |= {"base_limit": self.limit(stored), "finalists": finalists}
            spec["rehearsal_draws"] = [1] * len(stored["seeds"])
        return spec

    def result(self, kind: str, stored: Json | None) -> Json | None:
        if not stored or kind == "generator":
            return stored
        if kind == "cross-validation":  # without losses by fold, the chosen trial's marks stand
            folds = "0" * sum(map(len, stored["marks"]))
            stored = stored | {"mark_groups": [], "mark_folds": folds, "losses_without": []}
        return stored | {"params": self.params(stored["method"], stored["params"])}

    def definition(self, stored: Json) -> Json:
        if "benchmark" in stored:  # a search's definition, with the benchmark inside it
            inner = dict(stored["benchmark"])
            common = {key: stored[key] for key in ("objective", "seed", "experiment", "space")}
            stored = common | {"methods": inner.pop("entries")} | inner
        study, before = STUDY | stored, stored["experiment"]
        after = self.experiment(before)
        defaults = EVERY_SHARED | stored["space"]["dataset_defaults"]
        added = EVERY_SHARED | OF_PARTS | EXPERIMENT
        added |= {
            key: after[key] for key in ("loader", "centre_crop", "groups", "standard_dataset")
        }
        replaced = {key: value for key, value in before.items() if after.get(key) != value}
        study |= {
            "experiment": after,
            "space": SPACE | stored["space"] | {"dataset_defaults": defaults},
            "as_published": not study.pop("revised", False) and "backbones" not in stored,
            "listing": {"added": added, "replaced": replaced},
        }
        if "backbones" in stored:
            return study | self._of_fit(stored)
        if "runs" in stored:
            return study | self._of_benchmark(stored)
        study.pop("sizes", None)
        paper_only = not study.pop("extended", False) and stored["taxonomy"] in ("all", "head")
        return SEARCH | study | {"kind": "search", "paper_only": paper_only}

    def _of_benchmark(self, stored: Json) -> Json:
        left_out: Json = {"epochs": None, "fixed": {}}
        methods = [left_out | method | self.recipe(method) for method in stored["methods"]]
        runs = [
            {
                "experiment": self.experiment(run["experiment"]),
                "seed": run["seed"],
                "base_limit": self.limit(run),
                "test_fingerprint": None,
            }
            for run in stored["runs"]
        ]
        replicates = {"class_orders": 1, "reorders_base": False, "shot_draws": 1}
        return {"kind": "benchmark", "methods": methods, "runs": runs, "ladder": None} | replicates

    def _of_fit(self, stored: Json) -> Json:
        backbones = [
            {"tuning_workers": None}
            | {key: value for key, value in backbone.items() if key != "seconds_per_image"}
            | {
                "speeds": _speeds(backbone["seconds_per_image"]),
                "experiment": self.experiment(backbone["experiment"]),
                "tuning": {how: EVERY_SHARED | given for how, given in backbone["tuning"].items()},
                "retraining_seconds": _retraining_seconds(stored, backbone),
            }
            for backbone in stored["backbones"]
        ]
        precision = self.precisions[stored["order"]["precision"]]
        order = stored["order"] | {"precision": precision, "class_depth": None, "groups": "none"}
        order |= {"positive": [], "recall": None}
        order["centre_crop"] = self.experiment(stored["experiment"])["centre_crop"]
        order["fixes"] = []
        plan: Json = {"heads": 8, "all_heads_seconds": None, "reading_seconds": 0.0}
        plan["next_rung"] = None
        plan["class_groups"] = stored["class_sizes"]
        plan |= {"positive": [], "relabelled": []}
        return {"kind": "fit", "backbones": backbones, "order": order} | plan


def _speeds(per_image: float) -> Json:
    """Spell out the costs that a fit assumed: none for a head."""
    trained = {"lora": 3.5 * per_image, "full": 4 * per_image}
    return {"per_image": per_image, "per_trained_image": trained, "per_flop": 0, "per_score": 0}


def _retraining_seconds(fit: Json, backbone: Json) -> float:
    """Cost two epochs of adapters on five folds and on all images, as a fit's answer did."""
    rounds = math.ceil(5 / (backbone.get("tuning_workers") or fit["workers"]))
    tuning = sum(fit["class_sizes"]) * backbone["seconds_per_image"] * (6.6 * rounds + 8)
    return float(fit["preparing_seconds"] + fit["feature_seconds"] + tuning) / 0.9
