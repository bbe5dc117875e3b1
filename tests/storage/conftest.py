import pytest
from optuna.distributions import FloatDistribution, distribution_to_json

from storage.creation import create_search
from storage.new_job import NewJob
from storage.schema import TRIAL


@pytest.fixture
def add_study(db):
    def add(name="study", trials=3):
        span = distribution_to_json(FloatDistribution(0, 100))
        jobs = [
            NewJob(TRIAL, {"x": n}, {"x": {"value": n, "distribution": span}})
            for n in range(trials)
        ]
        return create_search(db, name, {"objective": "gacc_last"}, {None: jobs})

    return add
