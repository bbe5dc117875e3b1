"""Keep databases and models as the installed release writes them: python -m tests.releases.keep

Run it after a change to what is stored, and commit the new folder. Later releases must open them.
"""

import gzip
import json
import sqlite3
import subprocess
import tempfile
from contextlib import chdir, closing
from dataclasses import asdict
from pathlib import Path

from PIL import Image
from sqlalchemy import delete

import search
from search.cli import execute
from storage.database import Database
from storage.queue import Scope, claim
from storage.schema import VERSION, artifacts
from tests.support.folders import write_class_folders
from tests.support.jobs import make_job
from tests.support.postgres import PASSWORD, throwaway_postgres
from tests.support.published import write_published
from trainers.run.conformance import tiny_digits
from trainers.run.job import LocalContext, train_model

METHODS = ("joint-strong", "incremental-ridge+offset")
PUBLISHED = {"dinov2": "none", "vit": "lora", "resnet": "full", "timm-vit": "lora"}
KEPT = len([*Path(__file__).parent.glob(f"{VERSION}*")])
FOLDER = Path(__file__).parent / (f"{VERSION}-{KEPT + 1}" if KEPT else VERSION)


def fill(url):
    small = {"epochs": 1, "trials": 2, "storage": url}
    search.start("all", name="finished", **small)
    benchmark = [
        "benchmark",
        "--methods",
        "joint,joint-strong,teen+offset",
        "--max-base-drop",
        "5",
        "--seeds",
        "1",
        "--epochs",
        "1",
        "--tune",
        "1",
    ]
    assert execute([*benchmark, "--storage", url]) == 0
    with tempfile.TemporaryDirectory() as folder:
        photos = write_class_folders(Path(folder) / "photos", {0: 20, 1: 20, 2: 20, 3: 4})
        backbone = write_published("dinov2", Path(folder) / "dinov2")
        search.fit(photos, backbone=backbone, time="1s", save=Path(folder) / "model", storage=url)
    search.start("reweighting", name="unfinished", workers=0, fresh=True, **small | {"trials": 4})
    with Database(url) as db:
        baseline, failing, _running = (claim(db, "gone", Scope()) for _ in range(3))
        baseline.release()
        failing.fail("Out of memory.", [])
        with db.transaction() as connection:
            connection.execute(delete(artifacts))  # 15 MB of weights
    return {
        "status": [asdict(study) for study in search.status(storage=url)],
        "trials": [asdict(trial) for trial in search.trials("finished", storage=url)],
        "best digits-benchmark": asdict(search.best("digits-benchmark", storage=url)),
        "best photos-fit": asdict(search.best("photos-fit", storage=url)),
        "best": asdict(search.best("finished", storage=url)),
    }


def keep(kind, shown, sql):
    FOLDER.mkdir(exist_ok=True)
    for suffix, text in (("json", json.dumps(shown)), ("sql", sql)):
        (FOLDER / f"{kind}.{suffix}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def keep_models():
    """One of each kind, with its scores for one image."""
    data = tiny_digits()
    Image.fromarray(data.train.pixels[0]).save(FOLDER / "image.png")
    scores = {}
    jobs = {m: make_job(data, m, split="test", epochs=1) for m in METHODS}
    # These fail once a library renames its layers, which would make users' models unreadable.
    for kind, finetune in PUBLISHED.items():
        with tempfile.TemporaryDirectory() as folder:
            backbone = str(write_published(kind, Path(folder) / kind))
            job = make_job(data, "teen", split="test", backbone=backbone, finetune=finetune)
        named = job.experiment.model_copy(update={"backbone": kind, "weights": kind})
        jobs[kind] = job.model_copy(update={"experiment": named})
    for name, job in jobs.items():
        file = FOLDER / f"{name}.safetensors"
        file.write_bytes(train_model(job, data, "cpu", LocalContext(data, "cpu"))[1].to_bytes())
        scores[file.name] = dict(search.predict(file, FOLDER / "image.png", top=10)[0].top)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        photos = write_class_folders("photos", {0: 9, 1: 5, 2: 2})
        backbone, file = write_published("dinov2", Path("dinov2")), FOLDER / "fit.safetensors"
        search.fit(
            photos, backbone=backbone, time="1s", image_size=16, precision="float32", save=file
        )
        scores[file.name] = dict(search.predict(file, FOLDER / "image.png", top=10)[0].top)
    (FOLDER / "scores.json").write_text(json.dumps(scores, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shown = fill("sqlite:///kept.db")
        with closing(sqlite3.connect("kept.db")) as connection:
            keep("sqlite", shown, "\n".join(connection.iterdump()))
    with throwaway_postgres() as server:
        url = server.new_database()
        shown = fill(url)
        address = [
            "-h",
            "127.0.0.1",
            "-p",
            str(server.port),
            "-U",
            "search",
            url.rpartition("/")[2],
        ]
        command = [server.programs / "pg_dump", "--inserts", "--no-owner", *address]
        dump = subprocess.check_output(command, env={"PGPASSWORD": PASSWORD}, text=True)
        keep("postgres", shown, "\n".join(s for s in dump.splitlines() if not s.startswith("\\")))
    keep_models()
