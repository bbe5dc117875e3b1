import os
import shutil

import pytest
import torch
from hypothesis import settings

from tests.postgres import throwaway_postgres
from tests.support import write_digits_folder

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Never the user's database or cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [*os.environ]:
            if name.startswith(("SEARCH_", "PG")) or name == "FORCE_COLOR":
                patch.delenv(name)
        patch.setenv("SEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        torch.set_num_threads(1)  # results depend on it, and commands under test change it
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    with throwaway_postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/studies.db"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def _pristine_folder(tmp_path_factory):
    return write_digits_folder(tmp_path_factory.mktemp("pristine"))


@pytest.fixture
def folder(_pristine_folder, tmp_path):
    """A dataset that the test may change: 4 base classes of 30 images, then 2 sessions of 2."""
    return shutil.copytree(_pristine_folder, tmp_path / "images")
