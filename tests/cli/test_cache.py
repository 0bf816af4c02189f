"""`spanbert cache` lists and deletes what we wrote, and nothing else."""

import os
import shutil

import jax
import numpy as np

from spanbert_jax.runtime import cache, outputs, storage
from tests.harness import flags, run_here

USER_FILES = [
    "notes.txt",
    "configs/mine.py",
    "corpora/books/manifest.json",
    "corpora/wiki.txt",
    "tokenizers/vocab.txt",
    "compiled/program.so",
    "copies/thesis.tex",
    "word_vectors/glove.npy",
]


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def fill_cache(folder):
    """Prepare a corpus and a tokenizer, and add one compiled program and one cached vector."""
    assert run_here("prepare", *flags({"cache_dir": folder})) == 0
    vectors = cache.folder_for("word_vectors", storage.as_path(folder))
    cache.write_checked(vectors / f"{'0' * 64}.npy", b"vectors")
    jax.jit(lambda numbers: numbers + 1)(np.ones(3))
    compiled = storage.Path(os.environ["JAX_COMPILATION_CACHE_DIR"])
    program = next(path for path in compiled.iterdir() if path.name.startswith("jit_"))
    shutil.copy(program, cache.folder_for("compiled", storage.as_path(folder)))


def test_the_cache_is_private_and_is_listed_and_cleared(tmp_path, capsys):
    fill_cache(tmp_path)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o700}
    assert run_here("cache", f"--config.cache_dir={tmp_path}") == 0
    listing = capsys.readouterr().out
    assert all(kind in listing for kind in ("Prepared corpora", "tokenizers", "Compiled"))
    assert run_here("cache", f"--config.cache_dir={tmp_path}", "--clear") == 0
    assert list(tmp_path.iterdir()) == []


def test_the_users_files_in_a_cache_dir_keep_their_place_and_permissions(tmp_path):
    for name in USER_FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("Mine.")
    (tmp_path / "corpora").chmod(0o755)
    fill_cache(tmp_path)
    assert (tmp_path / "corpora").stat().st_mode & 0o777 == 0o755
    assert run_here("cache", f"--config.cache_dir={tmp_path}", "--clear") == 0
    assert files_under(tmp_path) == sorted(USER_FILES)


def test_clearing_keeps_the_record_of_outputs_that_still_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    kept, deleted = storage.as_path(tmp_path / "kept"), storage.as_path(tmp_path / "deleted")
    for path in (kept, deleted):
        outputs.write_file(path, b"first", "text")
    deleted.unlink()
    assert run_here("cache", "--clear") == 0
    assert len(files_under(tmp_path / "cache")) == 1
    outputs.write_file(kept, b"second", "text")
    assert kept.read_bytes() == b"second"
