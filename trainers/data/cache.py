"""Image files to pixels. Each content is decoded once, and read from the cache from then on."""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL

from spaces.errors import InputError
from spaces.experiment import Loader
from trainers.data.cache_folder import limit_of
from trainers.data.contents import (
    FILES_AT_ONCE,
    contents_of,
    in_threads,
    measuring,
    noted,
    require_content,
)
from trainers.data.dataset import CHUNK_BYTES, Indices, Pixels, Store
from trainers.data.decoding import (
    DecodedImage,
    Layout,
    Shape,
    Unreadable,
    Wanted,
    choose_layout,
    decode,
    layout_sample,
    shape_of,
)
from trainers.data.shelves import INLINE_BYTES, PIXELS

DECODER_VERSION = 6  # raise it when the same files give other pixels
HELD_BYTES = 2**28  # of tiles, which take longer to look up than to copy
ENTRY_OVERHEAD = 4096  # bytes on the disk, at most
SHAPE = struct.Struct("<II")
RECORD = struct.Struct("<32sII")  # the pixels' hash, and the original's shape


@dataclass(frozen=True)
class Decoded:
    """A row for every file. An unreadable one's is black."""

    store: Store
    layout: Layout
    shapes: Sequence[Shape]  # the originals'
    unreadable: dict[int, str]  # row → cause


def read_images(files: Sequence[str], layout: Wanted, loader: Loader) -> Decoded:
    """In a given layout, or in one that suits the files and this image size."""
    contents = contents_of(files)
    if not isinstance(layout, Layout):
        layout = choose_layout(_sampled_shapes(files, contents), layout)
    pixels = CachedPixels(files, contents, layout.shape, loader)
    records = pixels.survey()
    black = (hashlib.sha256(bytes(pixels.row_bytes)).digest(), *layout.shape)
    rows = [RECORD.unpack(record) if record else black for record in records]
    shapes = [(height, width) for _, height, width in rows]
    aspects = np.array([width / height for height, width in shapes])
    store = Store(pixels, aspects, files, hashes=[row[0] for row in rows])
    return Decoded(store, layout, shapes, pixels.unreadable)


def _sampled_shapes(files: Sequence[str], contents: Sequence[bytes | None]) -> list[Shape]:
    sample = [row for row in layout_sample(len(files)) if contents[row]]
    keys = [b"shape %d %s" % (DECODER_VERSION, contents[row] or b"") for row in sample]
    file_of = {key: files[row] for key, row in zip(keys, sample, strict=True)}
    measure = measuring(file_of, lambda file: SHAPE.pack(*shape_of(file)))
    found = noted(keys, measure, FILES_AT_ONCE, "Measured {} of {} images.")
    return [SHAPE.unpack(shape) for shape in found if shape]


class CachedPixels:
    """Reads like an array, by rows. What the cache has dropped or spoilt is decoded again."""

    def __init__(
        self, files: Sequence[str], contents: Sequence[bytes | None], shape: Shape, loader: Loader
    ) -> None:
        self.files, self.contents, self.loader = files, contents, loader
        self.shape, self.row_bytes = (len(files), *shape, 3), shape[0] * shape[1] * 3
        self.decoder = repr((DECODER_VERSION, PIL.__version__, shape, loader)).encode()
        self.unreadable: dict[int, str] = {}
        # Of a set that is too large, each pass would drop just what the next one needs first.
        self.cached_rows = limit_of(PIXELS.part) // (self.row_bytes + ENTRY_OVERHEAD)
        self.holds = self.row_bytes < INLINE_BYTES and len(files) * self.row_bytes <= HELD_BYTES
        self.held: dict[bytes, bytes] = {}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Indices) -> Pixels:
        pixels = np.zeros((len(rows), *self.shape[1:]), np.uint8)
        step = 1 + CHUNK_BYTES // self.row_bytes
        for start in range(0, len(rows), step):
            for place, image in enumerate(self._read(rows[start : start + step].tolist()), start):
                if image:
                    pixels[place] = np.frombuffer(image, np.uint8).reshape(self.shape[1:])
        return pixels

    def survey(self) -> list[bytes | None]:
        """Decode the files that are new. Return each one's record, or None if it is unreadable."""
        keys = list(map(self._key, range(len(self))))
        row_of, causes = {key: row for row, key in reversed(list(enumerate(keys)))}, {}

        def records_of(some: list[bytes]) -> dict[bytes, bytes]:
            records = {}

            def pixels_of(key: bytes) -> bytes | None:
                try:
                    image = self._decode(row_of[key])
                except Unreadable as cause:
                    causes[key] = str(cause)
                    return None
                pixels = image.pixels.tobytes()
                digest = hashlib.sha256(pixels).digest()
                records[key] = RECORD.pack(digest, *image.shape)
                return pixels

            self._keep(in_threads(pixels_of, some), row_of)
            return records

        batch_size = min(FILES_AT_ONCE, 1 + CHUNK_BYTES // self.row_bytes)
        records = noted(keys, records_of, batch_size, "Decoded {} of {} images.")
        self.unreadable = {row: causes[key] for row, key in enumerate(keys) if key in causes}
        return records

    def _read(self, rows: list[int]) -> list[bytes | None]:
        keys = list(map(self._key, rows))
        row_of = {
            key: row
            for key, row in zip(keys, rows, strict=True)
            if key not in self.held and row not in self.unreadable
        }

        def decode_again(key: bytes) -> bytes:
            try:
                return self._decode(row_of[key]).pixels.tobytes()
            except Unreadable as cause:
                file = self.files[row_of[key]]
                raise InputError(f"Cannot read the image {file} any more: {cause}.") from None

        found = PIXELS.get(list(row_of))
        if missing := [key for key in row_of if key not in found]:
            decoded = in_threads(decode_again, missing)
            self._keep(decoded, row_of)
            found |= decoded
        if self.holds:
            self.held |= found
        return [found.get(key) or self.held.get(key) for key in keys]

    def _key(self, row: int) -> bytes:
        return self.decoder + (self.contents[row] or b"unopened %d" % row)

    def _decode(self, row: int) -> DecodedImage:
        image = decode(self.files[row], self.shape[1:3], self.loader)
        require_content(self.files[row], self.contents[row])
        return image

    def _keep(self, decoded: dict[bytes, bytes], row_of: dict[bytes, int]) -> None:
        PIXELS.put({key: image for key, image in decoded.items() if row_of[key] < self.cached_rows})
