import json

import numpy as np
import pytest

from spanbert_jax import UserError
from spanbert_jax.pretraining.inputs.corpus import open_corpus
from spanbert_jax.runtime import storage
from tests.harness import micro_config, printed, train_command

NSP = {"objective.nsp": True, "objective.sbo": False}


def test_next_sentence_labels_are_balanced_and_correct(real_data, tokenizer):
    books = sorted((real_data / "text/books/valid").iterdir())
    config = micro_config(NSP | {"data.train": books, "data.valid": "builtin:pydoc"})
    train, _ = open_corpus(config, storage.local_cache(), tokenizer).datasets()
    indices = np.arange(0, len(train), 6)
    rows = train.take(indices, list(map(str, indices)))
    assert rows["is_next"].mean() == pytest.approx(0.5, abs=0.04)

    texts = ["".join(map(chr, tokenizer.encode([book.read_text()])[0])) for book in books]
    sizes = {True: [], False: []}
    for tokens, is_next in zip(rows["tokens"], rows["is_next"].tolist(), strict=True):
        first, second, padding = "".join(map(chr, tokens[1:])).split(chr(tokenizer.special.sep))
        assert set(padding) <= {chr(tokenizer.special.pad)}
        homes = [{n for n, text in enumerate(texts) if part in text} for part in (first, second)]
        if is_next:
            assert any(first + second in text for text in texts)
        else:
            assert all(homes) and len(set.union(*homes)) > 1
        sizes[is_next].append(len(first + second))
    assert np.mean(sizes[True]) == pytest.approx(np.mean(sizes[False]), abs=2)


def test_in_short_documents_the_last_token_does_not_give_the_label_away(tmp_path, tokenizer):
    rng = np.random.default_rng(0)
    texts = ("".join("of " * n + "it. " for n in rng.integers(1, 5, 9)) for _ in range(300))
    (tmp_path / "a.txt").write_text("\n\n".join(texts))
    config = micro_config(NSP | {"data.train": tmp_path / "a.txt"})
    train, _ = open_corpus(config, storage.local_cache(), tokenizer).datasets()
    rows = train.take(np.arange(290), list(map(str, range(290))))
    has_stop = [tokenizer.decode(row[row > 4]).endswith(".") for row in rows["tokens"]]
    assert np.mean(has_stop == rows["is_next"]) < 0.6


def test_next_sentence_prediction_refuses_a_corpus_of_one_document(tmp_path, tokenizer):
    (tmp_path / "a.txt").write_text("A sentence. " * 200)
    config = micro_config(NSP | {"data.train": tmp_path / "a.txt", "data.document_break": "file"})
    with pytest.raises(UserError, match="has only one"):
        open_corpus(config, storage.local_cache(), tokenizer).datasets()


@pytest.mark.slow
def test_a_model_learns_next_sentence_prediction(tmp_path, capsys):
    for split, size in [("train", 400), ("valid", 60)]:
        records = ({"text": f"{word} {word} {word}. " * size} for word in ("cat", "dog"))
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, records)))
    changes = {f"data.{split}": tmp_path / f"{split}.jsonl" for split in ("train", "valid")}
    changes |= {"data.max_length": 16, "train.batch_size": 32, "train.steps": 200}
    changes |= {"train.valid_every": 200, "checkpoint.every": 200, "train.log_every": 100}
    assert printed(capsys, *train_command(tmp_path / "run", NSP | changes))["nsp_accuracy"] > 75
