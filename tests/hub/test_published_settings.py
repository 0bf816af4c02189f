"""Every setting in a published model's folder has the same effect here as in its own library."""

import json

import numpy as np
import pytest

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.config import keys
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.runs import with_architecture
from tests.harness import run_here
from tests.hub.test_architectures import TEXT, inputs_for, random_model

pytestmark = pytest.mark.slow

TEXTS = ["The Naïve CAFÉ left.", "", TEXT + "one", TEXT + "two"]


def reconfigure(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("pooling", "has_dense", "options", "lowercases"),
    [
        ({"pooling_mode": "cls"}, False, {}, False),
        ({"pooling_mode": "max"}, True, {"truncate_dim": 5}, True),
        ({"pooling_mode": "mean"}, False, {"default_prompt_name": "query"}, False),
        ({"include_prompt": False}, True, {"default_prompt_name": "query"}, False),
    ],
)
def test_embed_equals_sentence_transformers(pooling, has_dense, options, lowercases, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    random_model("modernbert", "MaskedLM", tmp_path / "encoder")
    steps = [modules.Transformer(str(tmp_path / "encoder"), max_seq_length=2048)]
    steps += [modules.Pooling(32, **pooling)]
    steps += [modules.Dense(32, 8), modules.Normalize()] * has_dense
    folder = tmp_path / "model"
    SentenceTransformer(modules=steps, prompts={"query": "truth: "}, **options).save(str(folder))
    reconfigure(folder / "sentence_bert_config.json", do_lower_case=lowercases)
    assert run_here("export", f"--model={folder}", f"--output={tmp_path}/export") == 0

    texts = [*TEXTS, TEXT * 3 + "one", TEXT * 3 + "two"]
    assert 512 < len(inputs_for(tmp_path / "encoder", texts[-1])["input_ids"][0]) < 2048
    expected = SentenceTransformer(str(folder)).encode(texts)
    for name in (folder, tmp_path / "export"):
        np.testing.assert_allclose(spanbert_jax.load(name).embed(texts), expected, atol=1e-4)

    listed = json.loads((folder / "modules.json").read_text())
    listed[-1]["type"] = "custom.Module"
    (folder / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(UserError, match=r"custom\.Module"):
        spanbert_jax.load(folder).embed(texts)


def test_special_tokens_are_read_as_transformers_reads_them(tmp_path):
    from transformers import AutoTokenizer

    peer = random_model("roberta", "MaskedLM", tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_special_tokens({"additional_special_tokens": ["[E1]"]})
    peer.resize_token_embeddings(len(tokenizer))
    for part in (tokenizer, peer):
        part.save_pretrained(tmp_path)
    text = "It's [E1] Zoë </s> a truth<mask>."
    assert spanbert_jax.load(tmp_path).encode(text).ids == tokenizer(text)["input_ids"]


@pytest.mark.parametrize("activation", ["relu", "gelu_new", "silu"])
def test_the_activation_and_dropout_rates_come_from_the_models_config(activation, tmp_path):
    from transformers import AutoModel

    random_model("roberta", "MaskedLM", tmp_path)
    dropout = {"hidden_dropout_prob": 0.05, "attention_probs_dropout_prob": 0.0}
    reconfigure(tmp_path / "config.json", hidden_act=activation, **dropout)
    expected = AutoModel.from_pretrained(tmp_path)(**inputs_for(tmp_path, TEXT))[0][0].detach()
    np.testing.assert_allclose(
        spanbert_jax.load(tmp_path).encode(TEXT).vectors, expected, atol=1e-4
    )
    for settings, rates in [({}, (0.05, 0.0)), ({"model.dropout": 0.1}, (0.1, 0.0))]:
        config = keys.to_config(
            keys.flatten(spanbert_jax.load_config("finetune/qa").to_dict()) | settings
        )
        model = with_architecture(config, read_pretrained(tmp_path)).model
        assert (model.dropout, model.attention_dropout) == rates
