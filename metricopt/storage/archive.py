"""The zip file: ``model.json`` and uncompressed ``.npy`` members, readable by ``numpy.load``."""

import json
import math
import os
import secrets
import stat
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import FileFormatError

_MANIFEST = "model.json"


def write(
    path: str | os.PathLike[str], manifest: Mapping[str, object], arrays: Mapping[str, Array]
) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    with _replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    """A draft that takes the target's place only once it is whole.

    It is an ordinary file in the target's folder, so the system gives it the umask and the ACL of
    any new file there. Over an old file it starts private, and then takes that file's mode.
    """
    old = target.stat() if target.exists() else None
    draft = target.with_name(f".metricopt-{secrets.token_hex(8)}.tmp")
    mode = 0o666 if old is None else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            if hasattr(os, "chown"):  # A mode means little under another owner or group.
                with suppress(OSError):
                    os.chown(draft, -1, old.st_gid)
                    os.chown(draft, old.st_uid, -1)
            if draft.stat().st_mode != old.st_mode:  # Some file systems refuse any chmod.
                draft.chmod(stat.S_IMODE(old.st_mode))
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def require_room(n_bytes: float) -> None:
    require_memory(n_bytes, "This oversized file", "Check that it is the model you meant.")


class Reader:
    """Checks every size that the file claims before it allocates."""

    def __init__(self, file: BinaryIO) -> None:
        self._archive, self._arrays = zipfile.ZipFile(file), dict[str, Array]()
        size = os.fstat(file.fileno()).st_size
        claimed = sum(member.file_size for member in self._archive.infolist())
        if claimed > max(100 * size, 10**7):
            raise FileFormatError(f"The file is oversized: {size:,} bytes claim {claimed:,}.")
        require_room(claimed)

    def manifest(self) -> object:
        return json.loads(self._archive.read(_MANIFEST))

    def array(self, name: str) -> Array:
        if name not in self._arrays:
            with self._archive.open(name) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if math.prod(shape) * dtype.itemsize > self._archive.getinfo(name).file_size:
                    raise FileFormatError(
                        f"The file is oversized: {name} claims the shape {shape}."
                    )
                member.seek(0)
                self._arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # The checksum is compared only at a member's end.
                    raise ValueError(f"{name} is longer than its shape")
        return self._arrays[name]
