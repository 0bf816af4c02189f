import json
import random
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax.config.files import read_config
from spanbert_jax.formats.clusters.mentions import as_document
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.base import new_task
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.cues import cues_of, own_features
from spanbert_jax.tasks.coref.linking.dialogue import with_speakers
from spanbert_jax.tasks.coref.linking.lexicon import ENGLISH, Gender, Kind, Lexicon
from spanbert_jax.tasks.coref.linking.memory import Memory
from spanbert_jax.tasks.coref.linking.model import Linker, Pairs
from spanbert_jax.tasks.coref.linking.pairs import name_agreement, pair_features
from spanbert_jax.tasks.coref.linking.programs import link_in_order
from tests import toy_tasks
from tests.harness import assert_trees_close, finetune_command, losses, printed, refusal, run_here
from tests.parts import documents_in

SETTINGS = {
    "data.max_length": 24,
    "train.batch_size": 2,
    "train.steps": 100,
    "train.learning_rate": 1e-2,
    "train.valid_every": 100,
    "coref.max_span_length": 4,
    "coref.dropout": 0,
    "linking.size": 24,
    "linking.depth": 1,
    "linking.pair_size": 8,
    "linking.words": 48,
    "linking.mentions": 16,
}


def parsed(text):
    """Mentions are in square brackets."""
    document = as_document(re.sub(r"[][]", "", text), "")
    offsets = document.offsets
    starts, stops = ({x[side]: n + side for n, x in enumerate(offsets)} for side in (0, 1))
    found = enumerate(re.finditer(r"\[(.*?)\]", text))
    return document, [(starts[x.start() - 2 * n], stops[x.end() - 2 * n - 2]) for n, x in found]


def cues_in(text, lists=ENGLISH):
    return cues_of(*parsed(text), Lexicon(lists), cue_set=2)


def small_linker():
    settings = {"model.hidden_size": 12, "model.num_layers": 1}
    settings |= {"linking.size": 4, "linking.pair_size": 3}
    return Linker(read_config("finetune/coref", settings), 1, Execution(), nnx.Rngs(0))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"[I] go," said [Tom] to [Ann]. "No," said [Ann].', "1 Tom Ann, 2 Ann -"),
        ("“Well,” [he] said, “go.” “No!”", "1 he -, 1 - -, 2 - -"),
        ("[Ann] asked [Bo]: 'Is the boys' room free?'", "1 Ann Bo"),
        ('"Who?" [Mr. Long] asked. "Me?"', "1 Mr._Long -, 1 - -"),
        ('"Who?" [Mr. Long] asked.\n\n"Me."', "1 Mr._Long -, 2 - -"),
        ('"Why?" [Ann] stated.', "1 Ann -"),
        ('"Go." [Ann] left.', "1 - -"),
        ("“One.\n\n[Ann] left the boys' room. “Two", "1 - -, 2 - -"),
        ("[Ann] didn't say.", ""),
    ],
)
def test_quotations_with_their_turns_speakers_and_hearers(text, expected):
    document, spans = parsed(text)

    def shown(span):
        return "_".join(document.words[slice(*span)]) if span else "-"

    found = with_speakers(document, spans, Lexicon(ENGLISH))
    assert ", ".join(f"{x.turn} {shown(x.speaker)} {shown(x.hearer)}" for x in found) == expected


def test_names_and_named_speakers_are_anchored():
    document, spans = parsed(
        '"[I] see [Mr. Long]," said [Mrs. Long]. [People] like [people], [Mr Long] and [Sir].'
    )
    cues = cues_of(document, spans, Lexicon(ENGLISH), cue_set=2)
    order = [" ".join(document.words[x.start : x.stop]) for x in cues]
    assert order == ["Mrs. Long", "I", "Mr. Long", "People", "people", "Mr Long", "Sir"]
    assert Memory(cues, 2).anchors == [0, 0, 2, 3, 4, 2, 6]


def test_names_agree_by_a_word_and_their_titles():
    cues = cues_in("So [Mr. Long] met [Mrs. Long], [Tom Long], [Mr. Hurst], [Al] and [him].")
    assert name_agreement(cues[:1], cues[1:], 2).tolist() == [[-2, 1, -2, -1, 0]]


@pytest.mark.parametrize("lists", [ENGLISH, {}])
def test_a_name_agrees_with_its_initials_in_any_language(lists):
    cues = cues_in("So [Deutsche Bahn] met [DB], [D.B.], [DC] and [Dan Berg].", lists)
    assert name_agreement(cues[:1], cues[1:], 2).tolist() == [[1, 1, -1, -1]]


def test_a_name_counts_for_more_with_each_use_and_its_acronym_at_once():
    memory = Memory(cues_in("So [Big Blue] or [BB] met [Al], [Al], [Al] and [AC]."), 2)
    assert memory.anchors == [0, 0, 2, 2, 2, 5]
    assert memory.strengths[1:5] == [2, 1, 1, 1]


def test_a_country_is_no_pronoun_and_a_street_no_man():
    cues = cues_in("Tell [us] of the [US] and [King Street]. GIVE [US] MORE NOW")
    assert cues.kind.tolist() == [Kind.WE, Kind.NAME, Kind.NAME, Kind.WE]
    assert cues.gender[1:3].tolist() == [Gender.UNKNOWN] * 2


@pytest.mark.parametrize(
    ("text", "name_weight", "expected"),
    [
        ("So [Mr. Long] met [him], [Tom Long] and [Mr. Hurst].", 1e4, [0, 0, 0, 3]),
        ("So [Mr. Darcy] or [Darcy] met [Miss Darcy] and [Miss Darcy].", 1e4, [0, 0, 2, 2]),
        ("So [Mr. Long] met [him], [Tom Long] and [Mr. Hurst].", 3, [0, 0, 0, 0]),
    ],
)
def test_names_that_clash_count_against_a_link_by_their_weight(text, name_weight, expected):
    """The margin is so far below zero that the linker joins whatever it may."""
    cues, linker = cues_in(text), small_linker()
    row = {
        "mentions": np.zeros((4, 4), np.float32),
        "head_vectors": np.zeros((4, 12), np.int8),
        "doubts": np.zeros(4, np.float32),
        "own_features": own_features(cues),
        "pair_features": pair_features(cues, cues, 2),
        "names": name_agreement(cues, cues, 2),
        "anchor_strengths": np.ones(4, np.float32),
        "anchors": np.array(Memory(cues, 2).anchors),
    } | dict.fromkeys(["entities", "slots"], np.arange(4))
    entities, _ = jax.jit(lambda row: link_in_order(linker, row, -1000, name_weight))(row)
    assert entities.tolist() == expected


def test_the_memory_is_bounded_and_recalls_a_name_from_far_back():
    others = " ".join(f"[Name{n}] and [he]" for n in range(100))
    memory = Memory(cues_in(f"[Ann] saw {others} and [Ann]"), 2)
    for mention in range(201):
        memory.add(mention)
    assert memory.recall(range(201, 202), 4, 7) == [0, 193, 195, 197, 198, 199, 200]


def test_an_entitys_score_equals_a_plain_loop():
    linker = small_linker()
    rng, entities = np.random.default_rng(0), np.array([0, 1, 0, 2, 0, 1])
    count = linker.entity.in_features - 2 * 3 - 4
    hidden, features = rng.random((6, 6, 3), np.float32), rng.random((6, 6, count)) < 0.2
    links, same = rng.normal(size=(2, 6, 6)).astype(np.float32)
    is_before = np.triu(np.ones((6, 6), bool), 1)
    judge = jax.jit(lambda *x: linker.judge(Pairs(*x), is_before, entities, 3))
    for (entity, later), score in np.ndenumerate(judge(hidden, features, links, same)):
        if not len(own := np.flatnonzero(entities[:later] == entity)):
            assert score < -1e8
            continue
        link = np.logaddexp.reduce(links[own, later])
        summary = [
            *np.exp(links[own, later] - link) @ hidden[own, later],
            *hidden[own, later].mean(axis=0),
            *features[own, later].any(axis=0),
            *(np.log(len(own)), len(own) == 1, link / 4, same[own, later].mean() / 4),
        ]
        layer = np.maximum(np.array(summary) @ np.array(linker.entity.kernel), 0)
        expected = link + layer @ np.array(linker.entity_score.kernel)[:, 0]
        assert score == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linking")
    story = toy_tasks.write_story(folder / "story.jsonl")
    changes = SETTINGS | {"data.valid": story, "cache_dir": folder / "cache"}
    assert (
        run_here(*finetune_command("coref:fast", pretrained, story, folder / "run", changes)) == 0
    )
    return folder / "run"


def test_it_fits_a_document_and_its_export_needs_no_cache(run, tmp_path, capsys):
    results, story = json.loads((run / "results.json").read_text()), run.parent / "story.jsonl"
    assert results["conll_f1"] > 95
    assert list(run.parent.glob("cache/word_vectors/*"))
    printed(capsys, "export", f"--model={run}", f"--output={tmp_path}/hf")
    files = f"--input={story}", f"--output={tmp_path}/p", f"--html={tmp_path}/p.html"
    printed(capsys, "predict", f"--model={tmp_path}/hf", *files)
    scored = printed(
        capsys, "score", "--task=coref", f"--gold={story}", f"--predictions={tmp_path}/p"
    )
    assert scored.items() <= results.items()
    assert (tmp_path / "p.html").read_text().count("<button") == 2


def test_a_damaged_vector_cache_is_made_anew(run, pretrained, tmp_path):
    story, cache = run.parent / "story.jsonl", shutil.copytree(run.parent / "cache", tmp_path / "c")
    for path in filter(Path.is_file, cache.glob("word_vectors/**/*")):
        content = path.read_bytes()
        path.write_bytes(content[:200] + bytes(len(content) - 232) + content[-32:])
    changes = SETTINGS | {"data.valid": story, "cache_dir": cache}
    assert (
        run_here(*finetune_command("coref:fast", pretrained, story, tmp_path / "r", changes)) == 0
    )
    assert losses(tmp_path / "r") == losses(run)


def test_a_margin_trades_recall_for_precision(run, capsys):
    words = "evaluate", f"--model={run}", f"--data={run.parent}/story.jsonl"
    doubtful = printed(capsys, *words, "--config.linking.margin=1000")
    assert doubtful["muc_recall"] < 50 and doubtful["b_cubed_precision"] > 95


def test_entities_outlast_many_rows(run):
    text = toy_tasks.STORY * 8
    long, empty = spanbert_jax.load(run).resolve([text, ""])
    names = max(long.clusters, key=len)
    assert {mention.text for mention in names} == {"The name", "it"}
    assert (names[0].start, names[-1].start > 0.9 * len(text)) == (0, True)
    assert all(text[x.start : x.end] == x.text and 0 < x.confidence <= 1 for x in names)
    assert empty.clusters == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.freeze_encoder": False}, "freeze_encoder"),
        ({"linking.layers": 9}, "linking.layers"),
    ],
)
def test_configs_that_cannot_work(change, message, pretrained, tmp_path, capsys):
    story = toy_tasks.write_story(tmp_path / "story.jsonl")
    changes = SETTINGS | change | {"data.valid": story}
    command = finetune_command("coref:fast", pretrained, story, tmp_path / "run", changes)
    assert message in refusal(capsys, *command)


def test_a_short_text_gets_a_small_row_and_the_same_losses(tokenizer, tmp_path):
    settings = {"model.hidden_size": 12, "model.num_layers": 1, "linking.size": 4}
    task = new_task(config := read_config("finetune/coref:fast", settings))
    documents = documents_in(task, toy_tasks.write_story(tmp_path / "story.jsonl"))
    (text,) = task.training_inputs(documents, task.learn(documents, tokenizer))
    gold = rows.labelled(text, 0, 2)
    assert rows.shrinkage_for([[gold]], config) == 8
    vectors = np.random.default_rng(0).integers(-99, 99, (len(gold.text), 12), np.int8)
    linker = Linker(config, 1, Execution(), nnx.Rngs(0))
    whole, small = (
        rows.training_row([gold], lambda _, a, b: vectors[a:b], config, random.Random(0), divisor)
        for divisor in (1, 8)
    )
    assert (len(whole["is_word"]), len(small["is_word"])) == (1536, 192)
    measure = jax.jit(lambda row: linker.losses(row, None))
    assert_trees_close(measure(small), measure(whole), 1e-4)
