"""Queue a study, and look at what the database holds of it."""

import threading

import search
from search.execution.worker import Worker
from search.render.progress import ProgressDisplay
from storage.database import Database
from storage.schema import jobs
from storage.studies import find_study, list_jobs
from tests.support import PATIENCE

ENDLESS = 100_000  # epochs


def queue_study(storage=None, **options):
    search.start("reweighting", workers=0, storage=storage, **{"name": "s", "trials": 1} | options)


def is_training(url=None):
    with Database(url) as db, db.transaction() as connection:
        return connection.execute(jobs.select().where(jobs.c.progress > 0)).first()


def jobs_of(name):
    with Database() as db:
        return list_jobs(db, find_study(db, name))


def train_once_progress_is_shown(patch):
    """Hold this process's workers until their study has been drawn, however quick its jobs are."""
    shown, update, train = threading.Event(), ProgressDisplay.update, Worker._train

    def update_and_tell(*arguments):
        update(*arguments)
        shown.set()

    def wait_and_train(*arguments):
        shown.wait(PATIENCE)
        return train(*arguments)

    patch(ProgressDisplay, "update", update_and_tell)
    patch(Worker, "_train", wait_and_train)
