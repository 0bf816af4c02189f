"""The linker's rules and its network, each tested by itself."""

import random
import re

import jax
import numpy as np
import pytest
from flax import nnx

from spanbert_jax.config.coref import LinkingConfig
from spanbert_jax.config.files import read_config
from spanbert_jax.formats.clusters.mentions import document_of_text
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.coref.linking import rows
from spanbert_jax.tasks.coref.linking.cues import compute_cues, mention_features
from spanbert_jax.tasks.coref.linking.dialogue import attribute_quotations
from spanbert_jax.tasks.coref.linking.lexicon import ENGLISH, Gender, Kind, Lexicon
from spanbert_jax.tasks.coref.linking.memory import Memory
from spanbert_jax.tasks.coref.linking.model import Linker, PairScores
from spanbert_jax.tasks.coref.linking.pairs import name_agreement, pair_features
from spanbert_jax.tasks.coref.linking.programs import link_in_order
from spanbert_jax.tasks.coref.words import split_text
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.train import training_inputs
from tests import toy_tasks
from tests.harness import assert_trees_close
from tests.parts import documents_in, learn

OPTIONS = LinkingConfig()
CONFIG = read_config(
    "finetune/coref",
    {"model.hidden_size": 12, "model.num_layers": 1}
    | {"linking.size": 4, "linking.pair_size": 3, "linking.depth": 1}
    | {"linking.words": 512, "linking.mentions": 128, "coref.max_span_length": 4},
)


def parse(markup):
    """Return a text and the word spans of the mentions that square brackets mark in it."""
    document = document_of_text(re.sub(r"[][]", "", markup), "")
    starts = {start: word for word, (start, _) in enumerate(document.word_offsets)}
    stops = {end: word + 1 for word, (_, end) in enumerate(document.word_offsets)}
    spans = [
        (starts[match.start() - 2 * number], stops[match.end() - 2 * number - 2])
        for number, match in enumerate(re.finditer(r"\[(.*?)\]", markup))
    ]
    return split_text(document), spans


def cues_in(markup, lists=ENGLISH):
    return compute_cues(*parse(markup), Lexicon(lists), OPTIONS)


@pytest.fixture(scope="module")
def linker():
    return Linker(CONFIG, 1, Execution(), nnx.Rngs(0))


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
def test_each_quotation_gets_its_turn_speaker_and_hearer(text, expected):
    source, spans = parse(text)

    def shown(span):
        return "_".join(source.words[slice(*span)]) if span else "-"

    found = attribute_quotations(source, spans, Lexicon(ENGLISH))
    assert ", ".join(f"{x.turn} {shown(x.speaker)} {shown(x.hearer)}" for x in found) == expected


def test_a_repeated_name_and_a_named_speakers_i_point_to_the_first_use():
    source, spans = parse(
        '"[I] see [Mr. Long]," said [Mrs. Long]. [People] like [people], [Mr Long] and [Sir].'
    )
    cues = compute_cues(source, spans, Lexicon(ENGLISH), OPTIONS)
    order = [" ".join(source.words[x.start : x.stop]) for x in cues]
    assert order == ["Mrs. Long", "I", "Mr. Long", "People", "people", "Mr Long", "Sir"]
    assert Memory(cues, OPTIONS).anchors == [0, 0, 2, 3, 4, 2, 6]


def test_names_agree_if_they_share_a_word_and_their_titles_do_not_differ():
    cues = cues_in("So [Mr. Long] met [Mrs. Long], [Tom Long], [Mr. Hurst], [Al] and [him].")
    assert name_agreement(cues[:1], cues[1:], OPTIONS).tolist() == [[-2, 1, -2, -1, 0]]


@pytest.mark.parametrize("lists", [ENGLISH, {}])
def test_a_name_agrees_with_its_initials_in_any_language(lists):
    cues = cues_in("So [Deutsche Bahn] met [DB], [D.B.], [DC] and [Dan Berg].", lists)
    assert name_agreement(cues[:1], cues[1:], OPTIONS).tolist() == [[1, 1, -1, -1]]


def test_a_frequent_name_and_an_acronym_count_for_more():
    memory = Memory(cues_in("So [Big Blue] or [BB] met [Al], [Al], [Al] and [AC]."), OPTIONS)
    assert memory.anchors == [0, 0, 2, 2, 2, 5]
    assert memory.strengths[1:5] == [2, 1, 1, 1]


def test_an_acronym_is_not_a_pronoun_and_a_street_has_no_gender():
    cues = cues_in("Tell [us] of the [US] and [King Street]. GIVE [US] MORE NOW")
    assert cues.kind.tolist() == [Kind.WE, Kind.NAME, Kind.NAME, Kind.WE]
    assert cues.gender[1:3].tolist() == [Gender.UNKNOWN] * 2


def test_names_that_clash_count_against_a_link_by_their_weight(linker):
    """The margin is so far below zero that the linker joins whatever the names allow."""
    link = jax.jit(lambda inputs, name_weight: link_in_order(linker, inputs, -1000, name_weight))
    for text, name_weight, expected in [
        ("So [Mr. Long] met [him], [Tom Long] and [Mr. Hurst].", 1e4, [0, 0, 0, 3]),
        ("So [Mr. Darcy] or [Darcy] met [Miss Darcy] and [Miss Darcy].", 1e4, [0, 0, 2, 2]),
        ("So [Mr. Long] met [him], [Tom Long] and [Mr. Hurst].", 3.0, [0, 0, 0, 0]),
    ]:
        cues = cues_in(text)
        inputs = {
            "mentions": np.zeros((4, 4), np.float32),
            "head_vectors": np.zeros((4, 12), np.int8),
            "doubts": np.zeros(4, np.float32),
            "own_features": mention_features(cues),
            "pair_features": pair_features(cues, cues, OPTIONS),
            "names": name_agreement(cues, cues, OPTIONS),
            "anchor_strengths": np.ones(4, np.float32),
            "anchors": np.array(Memory(cues, OPTIONS).anchors),
        } | dict.fromkeys(["entities", "slots"], np.arange(4))
        clusters, _ = link(inputs, name_weight)
        assert clusters.tolist() == expected, text


def test_the_memory_is_bounded_and_recalls_a_name_from_far_back():
    others = " ".join(f"[Name{n}] and [he]" for n in range(100))
    memory = Memory(cues_in(f"[Ann] saw {others} and [Ann]"), OPTIONS)
    for mention in range(201):
        memory.add(mention)
    assert memory.recall(range(201, 202), 4, 7) == [0, 193, 195, 197, 198, 199, 200]


def test_cluster_scores_equal_those_of_a_plain_loop(linker):
    rng, entities = np.random.default_rng(0), np.array([0, 1, 0, 2, 0, 1])
    count = linker.entity.in_features - 2 * 3 - 4
    hidden, features = rng.random((6, 6, 3), np.float32), rng.random((6, 6, count)) < 0.2
    links, same = rng.normal(size=(2, 6, 6)).astype(np.float32)
    is_before = np.triu(np.ones((6, 6), bool), 1)
    score_clusters = jax.jit(
        lambda *arrays: linker.score_clusters(PairScores(*arrays), is_before, entities, 3)
    )
    for (entity, later), score in np.ndenumerate(score_clusters(hidden, features, links, same)):
        if not len(members := np.flatnonzero(entities[:later] == entity)):
            assert score < -1e8
            continue
        link = np.logaddexp.reduce(links[members, later])
        summary = [
            *np.exp(links[members, later] - link) @ hidden[members, later],
            *hidden[members, later].mean(axis=0),
            *features[members, later].any(axis=0),
            *(np.log(len(members)), len(members) == 1, link / 4, same[members, later].mean() / 4),
        ]
        layer = np.maximum(np.array(summary) @ np.array(linker.entity.kernel), 0)
        expected = link + layer @ np.array(linker.entity_score.kernel)[:, 0]
        assert score == pytest.approx(expected, abs=1e-5)


def test_a_short_text_gets_smaller_arrays_and_the_same_losses(linker, tokenizer, tmp_path):
    task = create_task(CONFIG)
    documents = documents_in(task, toy_tasks.write_story(tmp_path / "story.jsonl"))
    learn(task, documents, tokenizer)
    (text,) = training_inputs(task, documents)
    gold = rows.label_text(text, CONFIG)
    assert rows.batch_divisor([[gold]], CONFIG) == 8
    vectors = np.random.default_rng(0).integers(-99, 99, (len(text), 12), np.int8)
    full, small = (
        rows.training_example(
            [gold], lambda _, start, stop: vectors[start:stop], CONFIG, random.Random(0), divisor
        )
        for divisor in (1, 8)
    )
    assert (len(full["is_word"]), len(small["is_word"])) == (512, 64)
    losses = jax.jit(lambda example: linker.losses(example, None))
    assert_trees_close(losses(small), losses(full), 1e-4)
