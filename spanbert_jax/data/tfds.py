"""Reads TensorFlow Datasets (TFDS), stored as ArrayRecord or TFRecord, without TensorFlow."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from spanbert_jax.data.tfrecord import read_records
from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

PREFIX = "tfds:"

# These data sets register themselves only when their module is imported.
_LAZY_DATASETS = ("glue", "wikipedia")
_RECORDS_PER_READ = 1024


def shard_paths(name: str, default_split: str, data_dir: str | None) -> list[str]:
    """Return the files of one split of a TFDS data set, downloading the set if it is missing.

    Args:
        name: `tfds:NAME` or `tfds:NAME@SPLIT`.
        default_split: The split to use if the name gives none.
        data_dir: The folder of prepared data sets, or None for TFDS's default.
    """
    dataset, _, split = name.removeprefix(PREFIX).partition("@")
    splits = _find_or_prepare(dataset, data_dir).info.splits
    if not split and default_split not in list(splits):
        # MNLI has validation_matched and validation_mismatched.
        split = next((name for name in sorted(splits) if name.startswith(default_split)), "")
    split = split or default_split
    if split not in list(splits):
        raise UserError(
            f"{PREFIX}{dataset} has no split {split!r}. It has {', '.join(splits)}: "
            f"choose one as in {PREFIX}{dataset}@{next(iter(splits))}."
        )
    return [str(path) for path in splits[split].filepaths]


def read_examples(path: storage.Path) -> Iterator[tuple[int, dict[str, list[Any]]]]:
    """Yield the number and the features of each `tf.Example` in an ArrayRecord or TFRecord file.

    Numbers count from 1. Each feature is a list of values, and text stays in bytes.
    """
    from tensorflow_datasets.proto import tf_example_pb2

    if ".array_record" not in path.name and ".tfrecord" not in path.name:
        raise UserError(
            f"{path} is neither ArrayRecord nor TFRecord. Prepare the data set again with "
            "file_format='array_record'."
        )
    reader = _read_array_record if ".array_record" in path.name else _read_tfrecord
    with storage.explain_failures("read", path):
        for number, record in enumerate(reader(path), 1):
            features = tf_example_pb2.Example.FromString(record).features.feature
            yield (
                number,
                {
                    name: list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
                    for name, feature in features.items()
                },
            )


def _find_or_prepare(dataset: str, data_dir: str | None) -> Any:
    """Return TFDS's builder for a data set, after downloading and preparing the set if needed."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder

    family = dataset.partition(":")[0].partition("/")[0]
    folder = data_dir or tfds.core.utils.file_utils.get_default_data_dir()
    remedy = "Check the name, or set data.tfds_dir to a folder with a prepared copy"
    try:
        if family in _LAZY_DATASETS:
            importlib.import_module(f"tensorflow_datasets.text.{family}")
        with contextlib.suppress(tfds.core.DatasetNotFoundError):
            return read_only_builder.builder_from_files(dataset, data_dir=data_dir)
        if family not in tfds.list_builders(with_community_datasets=False):
            raise ValueError("it is not prepared there, and TFDS knows no such name")
        if storage.is_remote(folder):
            remedy = (
                "Run once with a local data.tfds_dir, and copy that folder with "
                f"`gcloud storage rsync --recursive FOLDER {folder}`"
            )
            raise ValueError("it is not prepared there, and can be prepared only on a disk")
        log.info(f"Downloading and preparing {PREFIX}{dataset}.")
        with contextlib.redirect_stdout(sys.stderr), _extracting_without_tensorflow():
            builder = tfds.builder(dataset, data_dir=data_dir, file_format="array_record")
            builder.download_and_prepare()
        return builder
    except Exception as error:  # A dataset's own code can fail in any way.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        if isinstance(error, ImportError):
            remedy = "Preparing this dataset needs that package, so install it for the first run"
        raise UserError(
            f"Cannot load {PREFIX}{dataset} from {folder}: {cause}. {remedy}."
        ) from error


@contextlib.contextmanager
def _extracting_without_tensorflow() -> Iterator[None]:
    """Let TFDS unpack archives with Python's `open`, where it would ask TensorFlow to open them."""
    from tensorflow_datasets.core.download import extractor

    original = extractor.tf
    extractor.tf = SimpleNamespace(
        compat=SimpleNamespace(as_text=str), io=SimpleNamespace(gfile=SimpleNamespace(GFile=open))
    )
    try:
        yield
    finally:
        extractor.tf = original


def _read_array_record(path: storage.Path) -> Iterator[bytes]:
    """Yield the serialised records of an ArrayRecord file."""
    from array_record.python.array_record_module import ArrayRecordReader

    try:
        if storage.is_remote(path):
            # The reader keeps the local copy open, so its name can be removed straight away.
            with temporary.scratch_folder() as scratch:
                reader = ArrayRecordReader(str(path.copy(scratch / path.name)))
        else:
            reader = ArrayRecordReader(str(path))
        with contextlib.closing(reader):
            total = reader.num_records()
            for start in range(0, total, _RECORDS_PER_READ):
                yield from reader.read(start, min(start + _RECORDS_PER_READ, total))
    except RuntimeError as error:
        raise _damaged_file_error(path) from error


def _read_tfrecord(path: storage.Path) -> Iterator[bytes]:
    """Yield the serialised records of a TFRecord file."""
    with path.open("rb") as file:
        try:
            yield from read_records(file)
        except ValueError as error:
            raise _damaged_file_error(path) from error


def _damaged_file_error(path: storage.Path) -> UserError:
    """Return the error for a file of records that cannot be read to its end."""
    return UserError(f"{path} is damaged or cut short. Copy or download it again.")
