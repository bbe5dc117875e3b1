"""Small saved models."""

import search


def frozen_fit(photos, backbone, save, side=16, **options):
    """A millisecond leaves no time for fine-tuning."""
    asked = {"time": "0.001s", "image_size": side, "precision": "float32", "workers": 1}
    return search.fit(photos, backbone=backbone, save=save, **asked | options)
