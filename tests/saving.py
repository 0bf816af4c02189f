"""Text files as people really save them."""

import bz2
import gzip
import json
import lzma

import pyarrow
import pyarrow.parquet

WAYS_TO_SAVE = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode("utf-16")),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: pyarrow.compress(text.encode(), "zstd", asbytes=True),
    "no final newline": lambda text: text.rstrip().encode(),
    "more blank lines": lambda text: (
        "\n \n" + text.replace("\n\n", "\n \t\n\n") + "\n\n"
    ).encode(),
}


def save_records(path, records, features=None):
    """By the path's suffix. `features` describes the columns as Hugging Face datasets does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".json", ".jsonl"):
        lines = "\n".join(map(json.dumps, records))
        path.write_text(json.dumps(records, indent=1) if path.suffix == ".json" else lines)
        return path
    described = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    table = pyarrow.Table.from_pylist(records, metadata=described)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=2)
        return path
    new = pyarrow.ipc.new_stream if path.suffix == ".arrow" else pyarrow.ipc.new_file
    with new(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return path


def save_to_disk(folder, splits, features=None):
    """The layout of Hugging Face's DatasetDict, with a cache file that `map` has left in it."""
    for split, records in splits.items():
        save_records(folder / split / "data-00000-of-00001.arrow", records, features)
        save_records(folder / split / "cache-1.arrow", records, features)
        state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
        (folder / split / "state.json").write_text(json.dumps(state))
        (folder / split / "dataset_info.json").write_text(json.dumps({"features": features}))
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": list(splits)}))
    return folder
