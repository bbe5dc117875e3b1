"""No part trains differently under the same version. See tests/support/versions.py."""

import shutil
from dataclasses import replace

import pytest

from spaces import registry
from spaces.reweighting import BalancedSoftmaxSettings
from tests.support.versions import PIN_FILE, case_names, check, read_pins, update
from trainers.losses.balanced_softmax import BalancedSoftmax

NAME = "balanced-softmax"


@pytest.mark.parametrize("name", case_names(read_pins()))
def test_a_part_trains_as_its_version_did(name):
    if problem := check(read_pins(), name):
        pytest.fail(problem, pytrace=False)


@pytest.fixture
def pin_file(tmp_path):
    return shutil.copy(PIN_FILE, tmp_path / "versions.json")


@pytest.fixture
def change_part(monkeypatch):
    def change(**fields):
        monkeypatch.setitem(registry.BUILT_IN, NAME, replace(registry.BUILT_IN[NAME], **fields))

    return change


class StrongerPrior(BalancedSoftmax):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.log_prior *= 1.05


def test_changed_training_fails_and_is_not_pinned_until_the_version_rises(pin_file, change_part):
    version = registry.BUILT_IN[NAME].version
    change_part(code=StrongerPrior)
    assert f"raise the version of {NAME}" in check(read_pins(), NAME)
    assert "trains differently" in update(pin_file, [NAME])[0]
    assert pin_file.read_bytes() == PIN_FILE.read_bytes()

    change_part(version=version + 1)
    assert "has no pin" in check(read_pins(), NAME)
    assert not update(pin_file, [NAME])
    assert check(read_pins(pin_file), NAME) is None

    change_part(version=version)
    assert "fell" in update(pin_file, [NAME])[0]


def test_a_new_part_and_a_new_shared_version_need_pins(monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "novel", registry.BUILT_IN[NAME])
    assert "novel" in case_names(read_pins())
    assert "has no pin" in check(read_pins(), "novel")
    monkeypatch.setattr(registry, "SHARED_VERSION", registry.SHARED_VERSION + 1)
    assert "has no pin" in check(read_pins(), "joint")


def test_a_changed_default_passes_and_a_new_setting_is_pinned(pin_file, change_part):
    class Changed(BalancedSoftmaxSettings):
        tau: float = 2.0
        novel: int = 1

    change_part(settings=Changed)
    assert f"lacks the settings {NAME}.novel." in check(read_pins(), NAME)
    assert not update(pin_file, [NAME])
    assert check(read_pins(pin_file), NAME) is None


def test_a_new_version_of_any_head_is_one_of_best_head_too(monkeypatch):
    before = registry.versions_of(["best-head"])
    monkeypatch.setitem(registry.BUILT_IN, "ridge", replace(registry.BUILT_IN["ridge"], version=9))
    assert registry.versions_of(["best-head"]) != before
