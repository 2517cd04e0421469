"""Writes `.npz` files incrementally; `numpy.savez` requires all arrays to be in memory."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nmt.io.files import open_atomic


@contextmanager
def open_npz_writer(path: Path) -> Iterator[Callable[[str, Mapping[str, np.ndarray]], None]]:
    """Yield `add_arrays(group, arrays)`, which writes each array to `path` under the key `group/name`."""
    with open_atomic(path) as stream, zipfile.ZipFile(stream, "w") as archive:

        def add_arrays(group: str, arrays: Mapping[str, np.ndarray]) -> None:
            for name, array in arrays.items():
                with archive.open(f"{group}/{name}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)

        yield add_arrays
