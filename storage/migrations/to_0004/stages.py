"""Describe a search's stages, which were known only by their names."""

import re

from storage.migrations.to_0004.settings import Json

# Any other name is a taxonomy of the paper, or a method.
PURPOSES = {name: name for name in ("control", "combination", "extended", "confirmation", "final")}
PURPOSES |= {"head": "heads", "test": "test", "ablation": "test", "lora": "fit", "full": "fit"}
SAMPLING = ("techniques", "control", "combination", "extended")


def describe_stage(name: str | None, study: Json, sizes: dict[str, int]) -> Json:
    label, purpose = _label_and_purpose(name, study)
    samples = purpose in (*SAMPLING, "heads", "tuning", "fit")
    competes = purpose in (*SAMPLING, "fit") or (purpose == "heads" and not name)
    if name and study.get("halving") and purpose in SAMPLING:
        samples, competes = name.endswith("rung-1"), not name.endswith(("rung-1", "rung-2"))
    stage: Json = {"name": name, "label": label, "purpose": purpose, "after": [], "replans": False}
    return stage | {"samples": samples, "competes": competes, "size": sizes.get(name or "")}


def _label_and_purpose(name: str | None, study: Json) -> tuple[str, str]:
    if study["kind"] == "benchmark":
        return (name.removeprefix("tune-"), "tuning") if name else ("test", "test")
    if study["kind"] == "fit":
        return (name, PURPOSES[name]) if name else ("frozen", "fit")
    if not name and (study["halving"] or study["taxonomy"] == "all"):
        return "baseline", "baseline"
    label = re.sub(r"-?rung-\d$", "", name or "") or study["taxonomy"]
    return label or study["method"], PURPOSES.get(label, "techniques")
