"""Each image's proposals: from the user's file, or from the built-in search through a cache."""

import uuid
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.images import read_image
from detectron2_ext.proposals.matching import match_rows
from detectron2_ext.proposals.store import ProposalStore, Row, is_store, write_store
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.files import cache_dir
from detectron2_ext.utils.progress import parallel

SEARCH_VERSION = 2  # raise it whenever the search would give other boxes
IMAGES_PER_STORE = 128  # images per cache file, and so about the most work that a kill can lose
BYTES_PER_IMAGE = 32_000  # the search gives at most 2,000 boxes
OPEN_STORES = 32  # each holds a file descriptor

type StoreKey = tuple[Path, int]  # a store's path and checksum


class Proposals(Sequence[np.ndarray]):
    """Rows of stores, read on demand as float32 [N, 4]. Pickling it copies no boxes.

    Args:
        places: For each image, its store and its row there.
    """

    def __init__(self, places: Sequence[tuple[StoreKey, int]]) -> None:
        numbers: dict[StoreKey, int] = {}
        self._places = np.array([(numbers.setdefault(key, len(numbers)), row) for key, row in places])
        self._keys = list(numbers)
        self._open: dict[int, ProposalStore] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        number, row = self._places[index].tolist()
        store = self._open.get(number)
        if store is None:
            if len(self._open) >= OPEN_STORES:
                self._open = {}
            store = self._open[number] = ProposalStore(*self._keys[number])
        return store[row]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": {}}


def get_proposals(
    records: Sequence[Record], file: str = "", shard: tuple[int, int] = (0, 1)
) -> Sequence[np.ndarray]:
    """One float32 [N, 4] array per inspected record, best first.

    `file` is a store or any layout that can be imported. Without it, the images that the cache lacks
    are searched: first those of `shard` = (rank, world), then whatever other processes have left.
    """
    _require_inspected(records)
    if file:
        return _from_file(records, Path(file).expanduser())
    cache = _SearchCache()
    cache.fill(_shard_of(records, shard))
    cache.fill(records[::-1])  # backwards, to meet the other processes instead of following them
    return Proposals([cache.places[record.cache_key] for record in records])


def search_missing(records: Sequence[Record], shard: tuple[int, int] = (0, 1)) -> int:
    """Search this shard of the inspected records into the cache. Returns how many of all it still lacks."""
    _require_inspected(records)
    cache = _SearchCache()
    cache.fill(_shard_of(records, shard))
    return sum(record.cache_key not in cache.places for record in records)


def search_bytes(records: Sequence[Record]) -> int:
    """The most that searching the inspected records would add to the cache."""
    return BYTES_PER_IMAGE * len({record.cache_key for record in records} - _SearchCache().places.keys())


def _require_inspected(records: Sequence[Record]) -> None:
    if not all(record.digest for record in records):
        raise ValueError("records must pass through inspect_images first")


def _shard_of(records: Sequence[Record], shard: tuple[int, int]) -> Sequence[Record]:
    rank, world = shard
    if not 0 <= rank < world:
        raise ValueError(f"there is no shard {rank} of {world}")
    return records[rank::world]


def _from_file(records: Sequence[Record], path: Path) -> Proposals:
    if is_store(path):
        store = ProposalStore(path)
        rows: Sequence[int] = match_rows(records, store.ids, path)
        pairs = zip(records, rows, strict=True)
        if changed := [record.name for record, row in pairs if store.digests[row] not in ("", record.digest)]:
            raise InputError(
                f"{path} was made for other versions of these images: {join_truncated(changed)}. "
                "Make it again with `cpe proposals`"
            )
    else:
        from detectron2_ext.proposals.importers import import_cached  # SciPy is slow to import

        store, rows = import_cached(records, path), range(len(records))
    return Proposals([((store.path, store.checksum), row) for row in rows])


class _SearchCache:
    """A folder of small stores, looked up by Record.cache_key. Files are only added: it needs no lock."""

    def __init__(self) -> None:
        self.folder = cache_dir(f"proposals/search-{SEARCH_VERSION}").absolute()
        self.places: dict[str, tuple[StoreKey, int]] = {}
        self._seen: set[Path] = set()
        self._refresh()

    def _refresh(self) -> None:
        new = set(self.folder.glob("*.store")) - self._seen
        self._seen |= new
        for path in sorted(new):
            try:
                store = ProposalStore(path)
            except InputError:  # damaged: its images are searched again
                continue
            key = (path, store.checksum)
            for row, digest in enumerate(store.digests):
                self.places.setdefault(digest, (key, row))

    def fill(self, records: Sequence[Record]) -> None:
        missing = {record.cache_key: record for record in records if record.cache_key not in self.places}
        results = parallel(self._search, list(missing.values()), "Selective Search")
        for batch in batched(results, IMAGES_PER_STORE):
            if rows := [row for row in batch if row is not None]:
                write_store(self.folder / f"{uuid.uuid4().hex}.store", rows)
                self._refresh()

    def _search(self, record: Record) -> Row | None:
        from detectron2_ext.proposals.search import selective_search  # Numba is slow to import

        if record.cache_key in self.places:  # another process has done it meanwhile
            return None
        return Row(record.id, record.cache_key, selective_search(read_image(record.path, record.stretch)))
