"""Past each limit of the manual comes a refusal, which costs little memory and time."""

import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from spaces.study import MAX_TRIALS
from tests.support.folders import write_noise
from trainers.data import limits
from trainers.data.decoding import Unreadable, decode
from trainers.data.table_file import MAX_CELLS, MAX_COLUMNS

# The caps are many times what it needs, and far below what reading these inputs would.
CAPPED = """
import json, resource, sys
from spaces.errors import InputError
from trainers.data.catalog import load_dataset
with open("/proc/self/statm") as statm:
    memory = int(statm.read().split()[0]) * resource.getpagesize() + 2**30
resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**8, 10**8))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for path in sys.argv[1:]:
    try:
        said = [problem.message for problem in load_dataset(path).findings.problems]
    except InputError as error:
        said = str(error)
    print(json.dumps(str(said)))
"""


def class_of(name):
    return write_noise(name, {"a": 6, "b": 6, "c": 6, "x": 2}) / "a"


def jpeg_header(width, height):
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG")
    start, frame, rest = file.getvalue().partition(b"\xff\xc0")
    return start + frame + rest[:3] + struct.pack(">HH", height, width) + rest[7:]


def assert_refused_under_caps(causes):
    command = [sys.executable, "-c", CAPPED, *map(os.path.abspath, causes)]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600)
    for line, cause in zip(done.stdout.splitlines(), causes.values(), strict=True):
        assert cause in json.loads(line)


def test_what_is_past_a_limit_is_refused_under_caps_on_memory_and_time():
    (class_of("pixels") / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    (class_of("jpeg") / "huge.jpg").write_bytes(jpeg_header(60_000, 60_000))
    (large := class_of("file") / "large.png").touch()
    os.truncate(large, 10**12)
    os.mkfifo(class_of("pipe") / "camera.jpg")
    (class_of("linked pipe") / "link.png").symlink_to(Path("pipe/a/camera.jpg").absolute())
    class_of("deep").joinpath(*"d" * (limits.MAX_DEPTH + 1)).mkdir(parents=True)
    folder = class_of("links")
    for _ in range(30):
        (folder / "d").mkdir()
        (folder / "link").symlink_to("d")
        folder /= "d"
    with zipfile.ZipFile("bomb.zip", "w") as packed:
        packed.writestr("a/zeros.png", b"")
        packed.filelist[0].file_size = 10**11
    member = tarfile.TarInfo("a/zeros.png")
    member.size = 10**11
    Path("bomb.tar").write_bytes(member.tobuf())
    rows = "path,label\n" + "".join(f"{n}.png,{n}\n" for n in range(limits.MAX_CLASSES + 1))
    Path("classes.csv").write_text(rows)
    Path("rows.csv").write_text("path,label\n" + "1.png,a\n" * 5 * limits.MAX_IMAGES)
    expected = {
        "classes.csv": "more than 50,000 classes",
        "rows.csv": "more than 2,000,000 rows",
        "pixels": "more than 80 million pixels",
        "jpeg": "250 million as a JPEG",
        "file": "larger than 1 GB",
        "pipe": "camera.jpg is no regular file",
        "linked pipe": "link.png is no regular file",
        "deep": "more than 32 levels",
        "links": "more than 100 links",
        "bomb.zip": "unpacks to more than 1 GB",
        "bomb.tar": "unpacks to more than 1 GB",
    }
    assert_refused_under_caps(expected)


@pytest.mark.slow
def test_too_many_images_or_classes_are_refused_under_caps_on_memory_and_time():
    for folder in ("classes", "images", "shared"):
        Path(folder).mkdir()
    for number in range(limits.MAX_CLASSES + 1):
        Path(f"classes/{number}").mkdir()
    for number in range(1000):
        Path(f"shared/{number}.png").touch()
    for number in range(10 * limits.MAX_IMAGES // 1000):  # whose paths alone would pass the cap
        Path(f"images/{number}").symlink_to("../shared")
    assert_refused_under_caps(
        {"classes": "more than 50,000 classes", "images": "more than 2,000,000 images"}
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_photo_of_200_million_pixels_is_read():
    assert decode(jpeg_header(16320, 12240), (8, 8)).shape == (12240, 16320)


def test_a_pipe_that_is_named_outright_is_not_opened():
    os.mkfifo("camera.jpg")
    with pytest.raises(Unreadable, match="not a regular file"):
        decode("camera.jpg", (8, 8))


def test_the_manual_states_the_limits():
    table = (Path(__file__).parents[2] / "docs/data.md").read_text().partition("## Limits")[2]
    counts = (
        limits.MAX_IMAGES,
        limits.MAX_CLASSES,
        limits.MAX_DEPTH,
        MAX_TRIALS,
        MAX_COLUMNS,
        MAX_CELLS,
    )
    stated = [f"| {count:,} " for count in counts]
    stated += [f"{n // 10**6} million" for n in (limits.MAX_PIXELS, limits.MAX_JPEG_PIXELS)]
    stated += [f"| {n // 10**9} GB" for n in (limits.MAX_FILE_BYTES, limits.MAX_UNPACKED_BYTES)]
    assert [text for text in stated if text not in table] == []
