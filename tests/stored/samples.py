"""Unpacks the archive of what each release stored."""

import tarfile
import tempfile
from pathlib import Path

_folder = tempfile.TemporaryDirectory(prefix="spanbert-stored-")
STORED = Path(_folder.name)
for _archive in Path(__file__).parent.glob("*.tar.xz"):
    with tarfile.open(_archive) as _opened:
        _opened.extractall(STORED, filter="data")
