"""The three benchmarks, as miniatures in their real layouts, and downloads from a local server."""

import hashlib
import pickle
import shutil
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import search
from spaces.errors import InputError
from spaces.experiment import DataOptions
from trainers.data.catalog import load_dataset, locate
from trainers.data.standard import cifar100, copies, cub200

pytestmark = pytest.mark.slow

QUICKLY = ("--method", "joint", "--backbone", "resnet8", "--epochs", 1, "--sessions", "last")


@pytest.fixture(autouse=True)
def served(monkeypatch, tmp_path):
    """Path → bytes, or (bytes, promised length). Every address of ours points here."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in files:
                return self.send_error(404)
            body, *promised = (
                files[self.path] if type(files[self.path]) is tuple else [files[self.path]]
            )
            self.send_response(200)
            self.send_header("Content-Length", str(promised[0] if promised else len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("SEARCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(copies, "LISTS_URL", address)
        for module in (cifar100, cub200):
            archives = [replace(a, url=a.url and f"{address}/{a.name}") for a in module.ARCHIVES]
            monkeypatch.setattr(module, "ARCHIVES", archives)
        yield files
        server.shutdown()


def write(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))


def photo(file, number):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(number).integers(256, size=(40 + number % 9, 50, 3))
    Image.fromarray(pixels.astype(np.uint8)).convert("L" if number % 5 else "RGB").save(file)


def cifar(folder, each=7, binary=False):
    folder.mkdir(parents=True)
    names = [f"class{label:02}" for label in range(100)]
    for part, count in (("train", each), ("test", 1)):
        labels = np.tile(np.arange(100), count)
        planes = np.random.default_rng(count).integers(
            256, size=(len(labels), 3072), dtype=np.uint8
        )
        planes[:, :1024] = labels[:, None]  # red
        if binary:
            np.column_stack([labels, labels, planes]).astype(np.uint8).tofile(
                folder / f"{part}.bin"
            )
        else:
            batch = {"data": planes, "fine_labels": labels.tolist()}
            (folder / part).write_bytes(pickle.dumps(batch, protocol=2 if each < 100 else 4))
    if binary:
        write(folder / "fine_label_names.txt", names)
    else:
        (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": names}))
    return folder


def cub(folder, lists):
    paths = [f"{c:03}.Bird_{c}/bird_{c}_{n}.jpg" for c in range(1, 7) for n in range(8)]
    for number, path in enumerate(paths):
        photo(folder / "images" / path, number)
    photo(folder / "images/001.Bird_1/bird_1_0_rgb.jpg", 0)  # a twin that images.txt does not list
    write(folder / "images.txt", (f"{n + 1} {path}" for n, path in enumerate(paths)))
    write(folder / "train_test_split.txt", (f"{n + 1} {int(n % 8 < 6)}" for n in range(48)))
    for session, (classes, count) in enumerate([(range(4), 6), ([4], 5), ([5], 5)], 1):
        lines = (f"CUB_200_2011/images/{paths[8 * c + n]}" for c in classes for n in range(count))
        write(lists / f"session_{session}.txt", lines)


def mini(folder, lists, by_class):
    rows = [(f"n{c:08}{n:08}.jpg", f"n{c:08}", n) for c in range(6) for n in range(8)]
    for number, (name, label, _) in enumerate(rows):
        inner = f"{['train', 'val', 'test'][number // 16]}/{label}" if by_class else "images"
        photo(folder / inner / name, number)
    for part, ours, theirs in (("train", range(6), rows[:32]), ("test", (6, 7), rows[32:])):
        fscil = [row for row in rows if row[2] in ours]
        for place, table in ((lists, fscil), (folder / "split", theirs)):
            write(place / f"{part}.csv", ["filename,label", *(f"{n},{c}" for n, c, _ in table)])
    for session, (classes, count) in enumerate([(range(4), 6), ([4, 5], 5)], 1):
        chosen = (rows[8 * c + n] for c in classes for n in range(count))
        write(
            lists / f"session_{session}.txt", (f"MINI-ImageNet/train/{c}/{n}" for n, c, _ in chosen)
        )


def packed(folder, name):
    with tarfile.open(name, "w:gz", compresslevel=1) as tar:
        tar.add(folder, folder.name)
    shutil.rmtree(folder)
    return Path(name)


def test_cifar_trains_from_its_python_version_and_a_miniature_is_not_called_standard(cli):
    cifar(Path("data/cifar100/cifar-100-python"))
    run = cli("run", "--dataset", "cifar100", *QUICKLY, "--json").json
    assert run["experiment"]["task_sizes"] == [60, *[5] * 8]
    assert run["experiment"]["standard_split"] is False
    assert run["experiment"]["standard_dataset"] == "cifar100"
    assert "non-standard split" in cli("data", "check", "cifar100").out.lower()


def test_cifars_versions_and_its_archive_hold_the_same_images():
    forms = [cifar(Path("a/cifar-100-python")), cifar(Path("b"), binary=True)]
    first, second = (load_dataset(locate(form)) for form in forms)
    packed(forms[0], "cifar-100-python.tar.gz")
    assert first.fingerprint == second.fingerprint == load_dataset("cifar100").fingerprint
    assert (first.train.pixels[..., 0] == first.train.labels[:, None, None]).all()


def test_cifars_standard_shots_need_no_list_and_another_split_is_marked(monkeypatch):
    copy = cifar(Path("cifar-100-python"), each=480)
    monkeypatch.setattr(
        cifar100, "TRAIN_MD5", hashlib.md5((copy / "train").read_bytes()).hexdigest()
    )
    data = load_dataset("cifar100")
    assert np.flatnonzero(data.listed[data.train.labels == 60]).tolist() == [47, 67, 304, 340, 479]
    assert data.defaults["standard_split"] is True
    assert load_dataset("cifar100", DataOptions(split_seed=2)).defaults["standard_split"] is False


def test_a_pickle_that_would_run_code_is_refused():
    (cifar(Path("cifar-100-python")) / "meta").write_bytes(b"cos\nmkdir\n(S'ran'\ntR.")
    with pytest.raises(InputError, match=r"asks to run os\.mkdir"):
        load_dataset("cifar100")
    assert not Path("ran").exists()


def test_a_users_own_folder_may_be_called_cifar100(folder):
    assert locate("cifar100") == "cifar100"
    folder.rename("cifar100")
    assert load_dataset(locate("cifar100")).task_sizes == (4, 2, 2)


def test_cub_is_downloaded_with_its_lists_and_then_trains_on_a_worker(cli, served, monkeypatch):
    cub(Path("CUB_200_2011"), Path("lists"))
    archive = packed(Path("CUB_200_2011"), "elsewhere.tgz").read_bytes()
    lists = sorted(Path("lists").iterdir())
    served |= {"/CUB_200_2011.tgz": archive} | {f"/cub200/{f.name}": f.read_bytes() for f in lists}
    checksum = hashlib.sha256(archive).hexdigest()
    monkeypatch.setattr(cub200, "ARCHIVES", [replace(cub200.ARCHIVES[0], sha256=checksum)])
    monkeypatch.setattr(cub200, "LISTS", replace(cub200.LISTS, sessions=3))
    assert "lists have a wrong checksum" in cli("data", "check", "cub200").out

    monkeypatch.setattr(cub200, "LISTS", replace(cub200.LISTS, sha256=copies.checksum(lists)))
    report = cli("data", "check", "cub200", "--json").json
    assert [(c["train"], c["spare"], c["test"]) for c in report["classes"]][3:5] == [
        (6, 0, 2),
        (5, 1, 2),
    ]
    assert report["image_size"] == [224, 224]

    served.clear()
    small = {"backbone": "resnet8", "weights": "none", "image_size": 16, "epochs": 1, "trials": 1}
    assert search.start("reweighting", dataset="cub200", workers=1, **small).complete == 1


def test_a_doubly_nested_cub_is_found_by_its_path_and_a_deleted_image_is_named(cli):
    cub(Path("birds/CUB_200_2011/CUB_200_2011"), Path("birds/index_list/cub200"))
    birds = load_dataset(locate("birds"), DataOptions(image_size=16))
    assert (birds.task_sizes, birds.defaults["standard_dataset"]) == ((4, 1, 1), "cub200")
    next(Path("birds").rglob("bird_2_3.jpg")).unlink()
    assert "bird_2_3.jpg: No such file" in cli("data", "check", "birds", "--image-size", 16).out


@pytest.mark.parametrize("by_class", [False, True])
def test_mini_imagenet_ignores_the_few_shot_tables(cli, by_class):
    mini(Path("disk/miniimagenet"), Path("disk/index_list/mini_imagenet"), by_class)
    run = cli("run", "--dataset", "mini_imagenet", "--data-root", "disk", *QUICKLY, "--json").json
    assert [run["experiment"][key] for key in ("task_sizes", "crop_side")] == [[4, 2], 84]
    assert run["experiment"]["centre_crop"]
    assert run["experiment"]["standard_dataset"] == "mini_imagenet"
    assert run["metrics"]["inc_acc"] is not None

    Path("disk/index_list/mini_imagenet/test.csv").unlink()
    assert "train.csv, test.csv from" in cli("data", "check", "disk/miniimagenet").out


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "404"),
        ((b"\x1f\x8b the start", 10_000), "IncompleteRead"),
        (b"\x1f\x8b other bytes", "wrong checksum"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "a web page arrived"),
    ],
    ids=["absent", "cut off", "wrong checksum", "web page"],
)
def test_a_failed_download_says_which_file_to_put_where_and_leaves_none(
    cli, served, answer, message
):
    served |= {"/cifar-100-python.tar.gz": answer} if answer else {}
    output, wanted = cli("run", "--dataset", "cifar100", *QUICKLY), copies.downloads()
    assert output.code == 2
    assert message in output.err
    assert f"{wanted}/cifar-100-python.tar.gz" in output.err
    assert [file for file in wanted.iterdir() if file.suffix != ".lock"] == []


def test_what_has_no_download_is_asked_for_by_name(cli):
    assert "Put miniimagenet.tar into" in cli("run", "--dataset", "mini_imagenet", *QUICKLY).err
