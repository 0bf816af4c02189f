"""Published models and our exports give the same results here as in transformers."""

import io

import numpy as np
import pytest
import sentencepiece

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.api import Model
from spanbert_jax.hub.export import export
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.runtime import storage
from spanbert_jax.tokenizers.export import to_tokenizers
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer
from tests.harness import run_here
from tests.stored.samples import STORED

pytestmark = pytest.mark.slow

TEXTS = [
    "The Broncos won Super Bowl 50, didn't they?",
    "Zoë's naïve café in São Paulo",
    "北京是中国的首都。",
    "So good 🙂🎉  really\n",
]


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "google/bert_uncased_L-2_H-128_A-2",
        "sentence-transformers/all-MiniLM-L6-v2",
    ],
)
def test_a_published_bert_gives_transformers_ids_offsets_and_vectors(name, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    peer = AutoModel.from_pretrained(name).requires_grad_(False)
    source = read_pretrained(name)
    export(source, storage.as_path(tmp_path))
    reread = read_pretrained(tmp_path).weights
    assert reread.keys() == source.weights.keys()
    assert all(np.array_equal(reread[key], weight) for key, weight in source.weights.items())
    tokenizers = [AutoTokenizer.from_pretrained(origin) for origin in (name, tmp_path)]
    for text, encoded in zip(TEXTS, Model(source).encode(TEXTS), strict=True):
        for tokenizer in tokenizers:
            expected = tokenizer(text, return_offsets_mapping=True)
            assert (encoded.ids, encoded.offsets) == (
                expected["input_ids"],
                expected["offset_mapping"],
            )
        hidden = peer(**tokenizers[0](text, return_tensors="pt")).last_hidden_state[0]
        np.testing.assert_allclose(encoded.vectors, hidden, atol=1e-4)


def test_an_unknown_hub_name_gives_a_clear_error():
    with pytest.raises(UserError, match="no model of that name"):
        spanbert_jax.load("google-bert/no-such-bert")


def test_our_export_tokenises_books_and_fills_blanks_as_in_transformers(
    pretrained, real_data, tmp_path
):
    import torch
    from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

    path = real_data / "text/books/valid/208_daisy_miller_a_study.txt"
    assert run_here("export", f"--model={pretrained}", f"--output={tmp_path}/hf") == 0
    source, model = read_pretrained(pretrained), spanbert_jax.load(pretrained)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf")
    peer = AutoModelForMaskedLM.from_pretrained(tmp_path / "hf").requires_grad_(False)
    assert AutoModel.from_pretrained(tmp_path / "hf").config.hidden_size == 32

    book = path.read_text()
    for text in [book, *TEXTS, (real_data / "text/books/valid/2814_dubliners.txt").read_text()]:
        assert tokenizer(text)["input_ids"][1:-1] == source.tokenizer.encode([text])[0].tolist()

    # Passages from all over the book, each with its middle word masked.
    words = book.split()
    texts = [
        " ".join([*words[n : n + 8], "[MASK]", *words[n + 9 : n + 16]])
        for n in range(0, len(words) - 16, 400)
    ]
    for text, (blank,) in zip(texts, model.fill(texts, top_k=20), strict=True):
        inputs = tokenizer(text, return_tensors="pt")
        logits = peer(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id][0]
        expected = torch.log_softmax(logits, 0)[5:].topk(20).values
        np.testing.assert_allclose(np.log([x.probability for x in blank.mlm]), expected, atol=1e-4)


def test_a_unigram_tokenizer_from_elsewhere_gives_the_same_ids_after_export(real_data):
    lines = (real_data / "text/books/valid/208_daisy_miller_a_study.txt").read_text().splitlines()
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=written, vocab_size=900, minloglevel=2
    )
    ours = SentencePieceTokenizer(written.getvalue(), "unigram")
    expected = to_tokenizers(ours).encode_batch(lines, add_special_tokens=False)
    same = [a.ids == b.tolist() for a, b in zip(expected, ours.encode(lines), strict=True)]
    assert np.mean(same) > 0.99  # Equally likely splits, as of "---", are chosen differently.


@pytest.mark.parametrize(
    ("sample", "kind", "labels", "task"),
    [
        ("v1", "ForSequenceClassification", ["no", "yes"], "classification"),
        ("v1", "ForQuestionAnswering", None, "qa"),
        ("v1_tasks/glue_wordpiece", "ForSequenceClassification", ["a", "b", "c"], "classification"),
        (
            "v1_tasks/relation_wordpiece",
            "ForSequenceClassification",
            ["no", "yes"],
            "classification",
        ),
        ("v1_tasks/qa_wordpiece", "ForSequenceClassification", ["no", "yes"], "classification"),
        ("v1_tasks/coref_wordpiece", "", None, "pretrain"),
        ("v1_tasks/glue_wordpiece", "ForTokenClassification", ["O", "B-X", "I-X"], "entities"),
    ],
)
def test_an_export_that_transformers_gave_another_head_opens_as_that_task(
    sample, kind, labels, task, tmp_path
):
    import transformers

    source = STORED / sample / "export"
    names = {"id2label": dict(enumerate(labels)), "ignore_mismatched_sizes": True} if labels else {}
    getattr(transformers, f"AutoModel{kind}").from_pretrained(source, **names).save_pretrained(
        tmp_path
    )
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path)
    assert "spanbert_jax" in (tmp_path / "config.json").read_text()
    model = read_pretrained(tmp_path)
    assert (model.config.task, model.metadata.get("labels")) == (
        task,
        labels if task == "classification" else None,
    )


def test_a_threshold_lasts_until_transformers_trains_its_head(tmp_path):
    import transformers

    source = read_pretrained(STORED / "v1_tasks/qa_wordpiece/export")
    export(source, storage.as_path(tmp_path))
    peer = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    for change, threshold in [(0, source.metadata["null_threshold"]), (1, 0)]:
        peer.qa_outputs.weight.data = peer.qa_outputs.weight.data + change
        peer.save_pretrained(tmp_path)
        assert read_pretrained(tmp_path).metadata == {"null_threshold": threshold}
