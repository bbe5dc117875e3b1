import pytest


@pytest.fixture(scope="module", autouse=True)
def _few_resamples():
    """Every verdict bootstraps its differences. test_intervals.py does so at the full size."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("search.results.intervals.RESAMPLES", 100)
        yield
