"""Every architecture and kind of tokenizer gives the same results as in transformers."""

import dataclasses
import functools
import json
import shutil

import jax
import numpy as np
import pytest
import tokenizers

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.api import Model
from spanbert_jax.config import keys
from spanbert_jax.hub.export import export
from spanbert_jax.hub.mapping import tensor_names
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy
from spanbert_jax.models.tensor_names import to_tensors
from spanbert_jax.models.weights import flatten_params
from spanbert_jax.pretraining.model import PretrainingModel
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tasks.loading import load_predictor, template_of
from spanbert_jax.tokenizers.files import find_tokenizer
from tests import toy_tasks
from tests.harness import (
    CASES,
    assert_trees_close,
    finetune_command,
    printed,
    run_here,
    train_command,
)

pytestmark = pytest.mark.slow

TEXT = (
    "“It's a truth,” said Zoë of São Paulo,\nand left.  The  naïve café costs €3.50 🙂🎉.\n\n"
    "北京是中国的首都，也是一座古城。 Ünïcödé ﬁne\ttabs. "
) * 6
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
KINDS = {
    "modernbert": (
        "ModernBert",
        SMALL
        | {
            "local_attention": 16,
            "classifier_pooling": "mean",
            "cls_token_id": 0,
            "sep_token_id": 2,
        },
    ),
    "roberta": ("Roberta", SMALL | {"max_position_embeddings": 1026, "type_vocab_size": 1}),
    "distilbert": (
        "DistilBert",
        {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48, "max_position_embeddings": 1024},
    ),
}


def random_model(kind, head, folder):
    """Save a transformers model with large random weights and a byte-level tokenizer."""
    import torch
    import transformers

    backend = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    backend.train_from_iterator([TEXT], 330, special_tokens=special, show_progress=False)
    folder.mkdir(exist_ok=True)
    backend.save_model(str(folder))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}')
    if kind == "modernbert":  # transformers reads nothing but a tokenizer.json for it.
        transformers.RobertaTokenizer.from_pretrained(folder).save_pretrained(folder)
    prefix, sizes = KINDS[kind]
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = getattr(transformers, f"{prefix}Config")(vocab_size=330, **ids, **sizes)
    torch.manual_seed(0)
    peer = getattr(transformers, f"{prefix}For{head}")(config).eval()
    for name, weight in peer.named_parameters():
        weight.data.normal_("norm.weight" in name.lower(), 0.2)
    peer.save_pretrained(folder)
    return peer


def inputs_for(folder, *texts):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")


@pytest.mark.parametrize("kind", KINDS)
def test_hidden_states_logits_and_gradients_equal_those_of_transformers(kind, tmp_path):
    import torch

    peer, source = random_model(kind, "MaskedLM", tmp_path), read_pretrained(tmp_path)
    inputs, encoded = inputs_for(tmp_path, TEXT), spanbert_jax.load(tmp_path).encode(TEXT)
    assert encoded.ids == inputs["input_ids"][0].tolist() and len(encoded.ids) > 200
    output = peer(**inputs, labels=inputs["input_ids"], output_hidden_states=True)
    output.loss.backward()
    with torch.no_grad():
        assert_trees_close(encoded.vectors, peer.base_model(**inputs)[0][0].numpy(), 1e-4)

    architecture, ids = architecture_of(source.config.model), jax.numpy.array([encoded.ids])
    config = keys.with_changes(source.config, {"objective.sbo": False})
    on_a_cpu = Execution(attention="xla_by_head", cpu_products="float32", remat_cheap_parts=True)
    model = AbstractModel(functools.partial(PretrainingModel, config, 330, on_a_cpu))

    def loss(params):
        bound, positions = model.bind(params), jax.numpy.arange(ids.shape[1])[None]
        spans = MaskedSpans(ids, positions, ids, positions, positions, ids >= 0)
        logits = bound.token_logits(bound.encoder(ids), spans)[:, 0]
        return cross_entropy(logits, ids).mean(), logits

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(model.select_params(source.weights))
    assert_trees_close(logits, output.logits.detach().numpy(), 1e-4)
    ours = to_tensors(
        jax.device_get(flatten_params(gradients)), tensor_names(type(architecture), "MaskedLM")
    )
    expected = {name: weight.grad.numpy() for name, weight in peer.named_parameters()}
    assert_trees_close({name: ours[name] for name in expected}, expected, 1e-5)


@pytest.mark.parametrize("head", ["QuestionAnswering", "SequenceClassification"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_task_head_gives_transformers_logits_after_import_and_export(kind, head, tmp_path):
    import transformers

    peer = random_model(kind, head, tmp_path / "in").requires_grad_(False)
    source, texts = read_pretrained(tmp_path / "in"), ("Who left?", TEXT[:150])
    inputs = inputs_for(tmp_path / "in", *texts)
    framed = template_of(source).frame(*source.tokenizer.encode(texts))
    assert framed.ids.tolist() == inputs["input_ids"][0].tolist()
    # The two inputs are packed into one sequence.
    shorter = framed._replace(ids=framed.ids[-9:], second_text=None)
    (ours,) = load_predictor(source).forward([shorter, framed])[1].values()
    expected = list(peer(**inputs).values())
    if head == "QuestionAnswering":
        assert_trees_close(ours.T, np.concatenate(expected), 1e-4)
    else:
        assert_trees_close(ours[:1], expected[0].numpy(), 1e-4)

    export(source, storage.as_path(tmp_path / "out"))
    again = read_pretrained(tmp_path / "out")
    assert_trees_close(again.weights, source.weights)
    assert (again.config.model, again.tokenizer.framing) == (
        source.config.model,
        source.tokenizer.framing,
    )
    copy = getattr(transformers, f"AutoModelFor{head}").from_pretrained(tmp_path / "out")
    found = copy.requires_grad_(False)(**inputs_for(tmp_path / "out", *texts))[0]
    assert_trees_close(found.numpy(), expected[0].numpy(), 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_an_architecture_pretrains_exports_and_learns_a_task(kind, tmp_path, capsys):
    import transformers

    changes = {"model.architecture": kind, "modernbert.window": 4, "mesh.fsdp": -1}
    changes |= {"train.steps": 4, "train.valid_every": 4}
    assert (
        run_here(*train_command(tmp_path / "run", changes | {"objective.nsp": kind == "roberta"}))
        == 0
    )
    assert run_here("export", f"--model={tmp_path}/run", f"--output={tmp_path}/hf") == 0
    assert_trees_close(
        read_pretrained(tmp_path / "hf").weights["sbo.bias"],
        read_pretrained(tmp_path / "run").weights["sbo.bias"],
    )
    text = "The name of a class is the [MASK]"
    peer = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "hf").requires_grad_(False)
    expected = peer(**inputs_for(tmp_path / "hf", text)).logits[0, -2].softmax(0)[5:].max()
    for name in ("run", "hf"):
        (blank,) = spanbert_jax.load(tmp_path / name).fill(text)
        assert blank.mlm[0].probability == pytest.approx(expected.item(), rel=1e-4)

    task, write = {
        "modernbert": ("classification", toy_tasks.write_labelled_csv),
        "roberta": ("qa", toy_tasks.write_questions),
        "distilbert": ("relation", toy_tasks.write_semeval),
    }[kind]
    command = finetune_command(
        task,
        tmp_path / "hf",
        write(tmp_path / "data", 400, 0),
        tmp_path / "tuned",
        {"train.valid_every": 150},
    )
    results = printed(capsys, *command)
    assert results.get("f1", results.get("accuracy")) > 90


@pytest.mark.parametrize(
    "name", sorted(path.name for path in CASES.glob("models/*") if "japan" not in path.name)
)
def test_unusually_published_berts_give_transformers_ids_and_vectors(name):
    from transformers import AutoModel

    folder, text = (
        CASES / "models" / name,
        "The teapot is on the saucer, the kettle is on the shelf.",
    )
    inputs, encoded = inputs_for(folder, text), spanbert_jax.load(folder).encode(text)
    assert encoded.ids == inputs["input_ids"][0].tolist()
    assert_trees_close(
        encoded.vectors, AutoModel.from_pretrained(folder)(**inputs)[0][0].detach().numpy(), 1e-5
    )


def rewrite_vocabulary(folder, change):
    lines = (folder / "vocab.txt").read_text().splitlines()
    (folder / "vocab.txt").write_text("\n".join(change(lines)) + "\n")


def configure(folder, **settings):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def rename_the_special_tokens(folder):
    rewrite_vocabulary(folder, lambda lines: [x.lower().replace("[", "<<") for x in lines])
    configure(folder, **{f"{x}_token": f"<<{x}]" for x in ("pad", "unk", "cls", "sep", "mask")})


def contradict_tokenizer_json(folder):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    configure(folder, do_lower_case=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: rewrite_vocabulary(f, lambda lines: [*lines[:7], "", *lines[8:]]),
        lambda f: rewrite_vocabulary(f, lambda lines: [*lines[:-1], "the"]),
        lambda f: configure(f, strip_accents=False, tokenize_chinese_chars=False),
        lambda f: configure(
            f, added_tokens_decoder={"66": {"content": "Tea pot", "normalized": True}}
        ),
        rename_the_special_tokens,
        contradict_tokenizer_json,
    ],
)
def test_a_tokenizer_gives_transformers_ids_also_after_export(change, tmp_path):
    folder = shutil.copytree(CASES / "models/spare_rows", tmp_path / "in")
    change(folder)
    text, source = "The tea pot thé 北京 is on the shelf.", read_pretrained(folder)
    export(source, storage.as_path(tmp_path / "out"))
    for name in (folder, tmp_path / "out"):
        tokenizer = read_pretrained(name).tokenizer
        ids = [tokenizer.special.cls, *tokenizer.encode([text])[0], tokenizer.special.sep]
        assert (
            ids
            == inputs_for(folder, text)["input_ids"][0].tolist()
            == inputs_for(name, text)["input_ids"][0].tolist()
        )


def test_a_tokenizer_that_cannot_be_reproduced_is_refused():
    with pytest.raises(UserError, match="BertJapaneseTokenizer"):
        spanbert_jax.load(CASES / "models/japanese_words")


def test_a_cased_model_with_a_head_lowercases_if_it_says_so(tmp_path):
    folder = shutil.copytree(CASES / "models/epsilon", tmp_path / "in")
    rewrite_vocabulary(folder, lambda lines: [*lines[:-2], "The", "A"])
    for has_head, token in [(False, "The"), (True, "the")]:
        tokenizer = find_tokenizer(ModelFolder(folder), has_head)
        assert tokenizer.vocabulary[tokenizer.encode(["The"])[0][0]] == token


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilroberta-base",
        *(
            pytest.param(name, marks=pytest.mark.published)
            for name in (
                "answerdotai/ModernBERT-base",
                "FacebookAI/xlm-roberta-base",
                "distilbert/distilbert-base-uncased",
                "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            )
        ),
    ],
)
def test_a_published_model_equals_transformers_before_and_after_export(name, tmp_path):
    import transformers

    source = read_pretrained(name)
    model, inputs = Model(source), inputs_for(name, TEXT)
    encoded = model.encode(TEXT)
    assert encoded.ids == inputs["input_ids"][0].tolist() and len(encoded.ids) > 200
    assert not any(TEXT[start:end][:1].isspace() for start, end in encoded.offsets)
    kind = transformers.AutoModelForMaskedLM if source.has_module("mlm") else transformers.AutoModel
    peer = kind.from_pretrained(name).requires_grad_(False)
    np.testing.assert_allclose(encoded.vectors, peer.base_model(**inputs)[0][0], atol=1e-3)
    if source.has_module("mlm"):
        mask = source.tokenizer.vocabulary[source.tokenizer.special.mask]
        masked = inputs_for(name, TEXT + f"The capital of France is {mask} today.")
        logits = peer(**masked).logits[masked["input_ids"] == source.tokenizer.special.mask][0]
        (blank,) = model.fill(TEXT + "The capital of France is [MASK] today.")
        np.testing.assert_allclose(
            [x.probability for x in blank.mlm], logits.softmax(0).topk(5).values, rtol=2e-3
        )

    export(source, storage.as_path(tmp_path))
    again = read_pretrained(tmp_path)
    assert all(np.array_equal(again.weights[key], x) for key, x in source.weights.items())
    assert again.tokenizer.encode([TEXT])[0].tolist() == encoded.ids[1:-1]
    assert (
        inputs_for(tmp_path, "A b", TEXT)["input_ids"] == inputs_for(name, "A b", TEXT)["input_ids"]
    ).all()
    assert f"base_model: {name}" in (tmp_path / "README.md").read_text()
    shutil.rmtree(tmp_path)


def test_pooling_files_and_the_base_model_last_through_training(tmp_path):
    folder = shutil.copytree(CASES / "models/epsilon", tmp_path / "in")
    modules = [{"path": "", "type": "x.Transformer"}, {"path": "1_Pooling", "type": "x.Pooling"}]
    files = {"modules.json": json.dumps(modules), "1_Pooling/config.json": '{"mean": true}'}
    (folder / "1_Pooling").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    source = read_pretrained(folder)
    export(
        dataclasses.replace(source, origin=source.origin | {"base_model": "a/b"}),
        storage.as_path(tmp_path / "hf"),
    )
    changes = {"init_from": tmp_path / "hf", "train.steps": 1, "data.max_length": 32}
    assert run_here(*train_command(tmp_path / "run", changes)) == 0
    assert run_here("export", f"--model={tmp_path}/run", f"--output={tmp_path}/out") == 0
    assert {name: (tmp_path / "out" / name).read_text() for name in files} == files
    assert "based on `a/b`" in (tmp_path / "out/README.md").read_text()
