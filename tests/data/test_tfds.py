import sys

import pytest

from spanbert_jax import UserError
from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data.sources import find_sources
from tests.tfds_example import TEXTS, prepare


def read(name, folder, key="data.train", **settings):
    sources = find_sources([name], DataConfig(tfds_dir=str(folder), **settings), key)
    return sorted(text for source in sources for text, *_ in source.passages())


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_prepared_datasets_are_read_without_tensorflow(tmp_path, file_format):
    prepare(tmp_path, file_format)
    assert read("tfds:example_articles", tmp_path) == sorted(TEXTS)
    assert read("tfds:example_articles:1.0.0@validation", tmp_path) == TEXTS[:3]
    assert read("tfds:example_articles", tmp_path, "data.valid") == TEXTS[:3]
    assert "tensorflow" not in sys.modules

    with pytest.raises(UserError, match="no split 'test'"):
        read("tfds:example_articles@test", tmp_path)
    with pytest.raises(UserError, match=r"Its fields are (text, title|title, text)"):
        read("tfds:example_articles", tmp_path, text_field="body")
    (shard,) = tmp_path.rglob(f"*train.{file_format}*")
    shard.write_bytes(shard.read_bytes()[:200])
    with pytest.raises(UserError, match="damaged or cut short"):
        read("tfds:example_articles", tmp_path)


def test_a_dataset_that_is_not_there_is_prepared_and_joins_other_sources(tmp_path):
    (tmp_path / "book.txt").write_text("Zebras.")
    found = read(f"tfds:example_articles,{tmp_path}/book.txt", tmp_path / "tfds")
    assert found == [*sorted(TEXTS), "Zebras.\n"]


def test_an_unknown_name_is_explained(tmp_path):
    with pytest.raises(UserError, match="knows no such name"):
        read("tfds:no_such_dataset", tmp_path)
