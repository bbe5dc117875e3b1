"""What depends on the data, and so may differ between a search's trials: views and the backbone."""

from collections.abc import Collection
from typing import Any

from spaces.errors import InputError
from spaces.experiment import LEAST_SIDE, Experiment
from spaces.ranges import Value
from spaces.settings import Params, Settings

FOR_SMALL_IMAGES = ("resnet8", "resnet20-narrow", "resnet20")
PAD_SCALES = (0.5, 2.0)
SIZE_SCALES = (0.5, 0.25)  # none is larger, so that no trial takes more memory for its photos
LEAST_VARIED_SIDE = 48


class Variation(Settings):
    """The fields of the study's experiment that a recipe changes. None leaves one as it is."""

    flip: bool | None = None
    centre_crop: bool | None = None
    pad_scale: float | None = None
    size_scale: float | None = None
    backbone: str | None = None

    def to_params(self) -> Params:
        return self.model_dump(exclude_none=True)

    def applied_to(self, experiment: Experiment) -> Experiment:
        return experiment.model_copy(update=self.changes_to(experiment))

    def changes_to(self, experiment: Experiment) -> dict[str, Any]:
        """Return the experiment's new fields, with those that follow from a scale."""
        changes: dict[str, Any] = self.to_params()
        if self.pad_scale and self.pad_scale != 1:
            if experiment.crop_side or experiment.is_frozen:
                raise InputError("--pad-scale is for training on small tiles. Leave it out.")
            changes["pad"] = round(self.pad_scale * experiment.pad)
        if self.size_scale and self.size_scale != 1:
            if experiment.architecture or not experiment.crop_side:
                raise InputError(
                    "--size-scale is for photos on a built-in backbone. Give --image-size."
                )
            changes["crop_side"] = max(LEAST_SIDE, round(self.size_scale * experiment.crop_side))
        return changes


def without_variation(params: Params) -> Params:
    return {key: value for key, value in params.items() if key not in Variation.model_fields}


def variations_of(
    experiment: Experiment, stated: Collection[str] = ()
) -> dict[str, tuple[Value, ...]]:
    """List the values that a trial may give each field, with the experiment's own first.

    `stated` names the options that the user gave, which always hold.
    """
    if experiment.is_frozen:  # each image's features are computed once
        return {}
    # Flips are never turned on: a rehearsal could not tell that two new classes are mirror images.
    others: dict[str, tuple[Value, ...]] = {"flip": (False,)}
    side = experiment.crop_side
    if not side:
        others["pad_scale"] = PAD_SCALES
    # The rest is part of a standard dataset's protocol, and is settled by pretrained weights.
    if experiment.standard_split is None and not (experiment.weights or experiment.architecture):
        if side:
            others["centre_crop"] = (True,)
        if side and not experiment.image_size:
            others["size_scale"] = tuple(s for s in SIZE_SCALES if s * side >= LEAST_VARIED_SIDE)
        if experiment.backbone in FOR_SMALL_IMAGES:
            others["backbone"] = FOR_SMALL_IMAGES
    options = {
        key: tuple(dict.fromkeys([getattr(experiment, key), *values]))
        for key, values in others.items()
    }
    return {key: values for key, values in options.items() if values[1:] and key not in stated}
