"""Queue a study, and look at what the database holds of it."""

import search
from storage.database import Database
from storage.schema import jobs
from storage.studies import find_study, list_jobs

ENDLESS = 100_000  # epochs


def queue_study(storage=None, **options):
    search.start("reweighting", workers=0, storage=storage, **{"name": "s", "trials": 1} | options)


def is_training(url=None):
    with Database(url) as db, db.transaction() as connection:
        return connection.execute(jobs.select().where(jobs.c.progress > 0)).first()


def jobs_of(name):
    with Database() as db:
        return list_jobs(db, find_study(db, name))
