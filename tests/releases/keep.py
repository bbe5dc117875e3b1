"""Keep databases and models as the installed release writes them: python -m tests.releases.keep

Run it after a change to what is stored, and commit the new folder. Later releases must open them.
On a processor with bfloat16, set ATEN_CPU_CAPABILITY=avx2, so that the scores hold on any.
"""

import gzip
import io
import json
import sqlite3
import subprocess
import tempfile
from contextlib import chdir, closing, redirect_stdout
from pathlib import Path

from PIL import Image
from sqlalchemy import delete, select

import search
from search.cli.commands import execute
from storage.database import Database
from storage.queue import Scope, claim
from storage.schema import VERSION, artifacts, jobs
from storage.studies import find_study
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


STUDIES = {
    "finished": "start --taxonomy all --trials 2",
    "diverged": "start --method ldam --trials 2 --set lr=1e20",
    "halving": "start --method balanced-softmax --trials 2 --halving --epochs 27",
    "heads": "start --taxonomy head --trials 2",
    "limited": "benchmark --methods joint,ldam@2,joint-strong,teen+offset --max-base-drop 5 "
    "--seeds 1 --tune 2 --joint-data all",
    "published": "benchmark --methods joint-full,cec,study:finished --seeds 1,2 --as-published",
    "weights": "benchmark --methods joint+class-mean+offset,teen --seeds 3 --fresh",
}
SAVED_ROWS = ("joint+class-mean+offset", "teen")  # of the one study that keeps its weights


def shown_by(command, url):
    with redirect_stdout(io.StringIO()) as out:
        assert execute([*command.split(), "--json", "--storage", url]) == 0
    return json.loads(out.getvalue())


def fill(url):
    """Return what some commands print, by command."""
    for name, command in STUDIES.items():
        verb, *flags = command.split()
        budget = [] if "--epochs" in flags else ["--epochs", "1"]
        code = execute([verb, *flags, *budget, "--name", name, "--storage", url])
        assert code == (name == "diverged")
    photos = write_class_folders("photos", {0: 20, 1: 20, 2: 20, 3: 4})
    backbone = write_published("dinov2", Path("dinov2"))
    search.fit(photos, backbone=backbone, time="1s", storage=url)
    search.start(
        "reweighting", name="unfinished", epochs=1, trials=4, workers=0, fresh=True, storage=url
    )
    with Database(url) as db:
        baseline, failing, _running = (claim(db, "gone", Scope()) for _ in range(3))
        baseline.release()
        failing.fail("Out of memory.", [])
        others = select(jobs.c.id).filter(jobs.c.root_id != find_study(db, "weights").id)
        with db.transaction() as connection:  # tens of megabytes
            connection.execute(delete(artifacts).where(artifacts.c.job_id.in_(others)))
    commands = [
        f"{verb} {name}" for name in [*STUDIES, "photos-fit"] for verb in ("trials", "best")
    ]
    commands.remove("best diverged")
    return {command: shown_by(command, url) for command in ["status", *commands]}


def keep_saved(url):
    """Keep each row's recipe, with the scores that its model gives one image."""
    scores = {}
    for row in SAVED_ROWS:
        model = search.save_model("weights", f"{row}.safetensors", row=row, storage=url)
        search.save_recipe("weights", FOLDER / f"{row}.toml", row=row, storage=url)
        scores[row] = dict(search.predict(model, FOLDER / "image.png", top=10)[0].top)
    (FOLDER / "saved.json").write_text(json.dumps(scores, indent=1))


def keep(kind, shown, sql):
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


def dump_postgres(server, url):
    address = f"-h 127.0.0.1 -p {server.port} -U search {url.rpartition('/')[2]}".split()
    command = [server.programs / "pg_dump", "--inserts", "--no-owner", *address]
    dump = subprocess.check_output(command, env={"PGPASSWORD": PASSWORD}, text=True)
    return "\n".join(line for line in dump.splitlines() if not line.startswith("\\"))


if __name__ == "__main__":
    FOLDER.mkdir()
    keep_models()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shown = fill(url := "sqlite:///kept.db")
        keep_saved(url)
        with closing(sqlite3.connect("kept.db")) as connection:
            keep("sqlite", shown, "\n".join(connection.iterdump()))
    with tempfile.TemporaryDirectory() as folder, chdir(folder), throwaway_postgres() as server:
        url = server.new_database()
        keep("postgres", fill(url), dump_postgres(server, url))
