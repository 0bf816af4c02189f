"""Compares the compiled ranker with the paper's formulas, written as plain loops."""

import bisect
import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit, logsumexp, softmax

from spanbert_jax.formats.clusters.mentions import clusters_in_words, document_of_words
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.coref.ranking.inference import Choices, build_clusters
from spanbert_jax.tasks.coref.ranking.model import prune
from spanbert_jax.tasks.coref.ranking.segments import Shape, Window, batch_windows, segment_document
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.model import EncoderWithHeads
from spanbert_jax.tokenizers.files import load_tokenizer
from tests.examples import enlivened, weights_of
from tests.harness import micro_config
from tests.stored.samples import STORED

LONGEST, ANTECEDENTS = 4, 6
CONFIG = micro_config(
    {
        "task": "coref",
        "model.num_layers": 1,
        "data.max_length": 24,
        "coref.max_span_length": LONGEST,
        "coref.max_antecedents": ANTECEDENTS,
        "coref.ffnn_size": 16,
    }
)
METADATA = {"genres": ["bc", "nw"], "singletons": True, "running_text": False}
WORDS = ["the", "name", "of", "quagga", "is", "in", "a", "class", "and", "zebu", "."] * 4
SINGLE_WORDS = [[(n, n + 1) for n in range(first, 44, 3)] for first in (0, 1)]
SENTENCE_STARTS = [0, 11, 22, 33]
DOCUMENT = document_of_words(
    "a",
    "",
    WORDS,
    sentence_starts=SENTENCE_STARTS,
    clusters=[*SINGLE_WORDS, [(0, 2), (11, 13), (22, 24)], [(4, 7)], [(1, 9), (9, 12)]],
    speakers=["Ann"] * 15 + ["Bo"] * 14 + ["Ann"] * 15,
    genre="nw",
)


def greedy(scores, count):
    """Keep the best spans that cross no better one. A span is its first and last token."""
    kept = []
    for a, b in sorted(scores, key=scores.get, reverse=True):
        if len(kept) < count and not any(a < c <= b < d or c < a <= d < b for c, d in kept):
            kept.append((a, b))
    return sorted(kept)


def ffnn(w, *parts):
    hidden = np.maximum(np.concatenate(parts) @ w["hidden"]["kernel"] + w["hidden"]["bias"], 0)
    return (hidden @ w["output"]["kernel"] + w["output"]["bias"]).item()


def reference(w, x, tokens):
    """Apply the formulas to the weights `w` and the token vectors `x`.

    `tokens` has the word, the sentence and the segment of each token.
    """

    def row(table, index):
        return w[table]["embedding"][index]

    def prior(name, index):
        return ffnn(w[name]["scorer"], w[name]["table"]["embedding"][index])

    def bucket(distance):
        return distance if distance < 5 else min(int(math.log2(distance)) + 3, 9)

    word, sentence, segment = zip(*tokens, strict=True)
    word, vectors, s_m = [*word, None], {}, {}
    for a in range(len(x)):
        for b in range(a, min(a + LONGEST, len(x))):
            if sentence[a] == sentence[b] and word[a - 1] != word[a] and word[b] != word[b + 1]:
                weights = softmax(x[a : b + 1] @ w["attention"]["kernel"][:, 0])
                g = np.concatenate([x[a], x[b], row("widths", b - a), weights @ x[a : b + 1]])
                vectors[a, b], s_m[a, b] = g, ffnn(w["mention"], g) + prior("width_prior", b - a)

    spans = greedy(s_m, int(0.4 * len(x)))
    g, coarse = [vectors[span] for span in spans], []
    for i, span in enumerate(spans):
        scores = {
            j: s_m[span] + s_m[other] + g[i] @ w["bilinear"]["kernel"] @ g[j]
            for j, other in enumerate(spans[:i])
        }
        scores = {j: s + prior("distance_prior", bucket(i - j)) for j, s in scores.items()}
        coarse.append({j: scores[j] for j in sorted(scores, key=scores.get)[-ANTECEDENTS:]})

    def fine(i, j):
        a, b = spans[i][0], spans[j][0]
        phi = [
            row(
                "same_speaker",
                int(DOCUMENT.words.speakers[word[a]] == DOCUMENT.words.speakers[word[b]]),
            ),
            row("genres", 1),
            row("segment_distances", min(segment[a] - segment[b], 2)),
            row("distances", bucket(i - j)),
        ]
        return ffnn(w["pair"], g[i], g[j], g[i] * g[j], *phi)

    for _ in range(2):
        links = [{j: s + fine(i, j) for j, s in own.items()} for i, own in enumerate(coarse)]
        refined = []
        for i, own in enumerate(links):
            expected = softmax([0, *own.values()]) @ np.array([g[j] for j in (i, *own)])
            gate = expit(np.append(g[i], expected) @ w["gate"]["kernel"] + w["gate"]["bias"])
            refined.append(gate * expected + (1 - gate) * g[i])
        g = refined

    gold = {span: n for n, cluster in enumerate(clusters_in_words(DOCUMENT)) for span in cluster}
    cluster = {(a, b): gold.get((word[a], word[b] + 1)) for a, b in s_m}
    losses, linked = {"antecedent_loss": 0, "mention_loss": 0}, 0
    for span, own in zip(spans, links, strict=True):
        right = [s for j, s in own.items() if None is not cluster[span] == cluster[spans[j]]]
        losses["antecedent_loss"] += logsumexp([0, *own.values()]) - logsumexp(right or [0])
        linked += bool(right)
    for span, score in s_m.items():
        losses["mention_loss"] -= math.log(expit(-score if cluster[span] is None else score))
    assert linked > 2
    return s_m, spans, links, losses


@pytest.fixture(scope="module")
def task(tokenizer):
    return create_task(CONFIG, METADATA, tokenizer)


@pytest.fixture(scope="module")
def model(task):
    return enlivened(functools.partial(EncoderWithHeads, task, Execution()))


@pytest.mark.parametrize(("shape", "rows"), [(Shape(4, 24), 1), (Shape(6, 40), 2)])
def test_scores_pruning_and_loss_match_plain_loops_with_any_padding(
    task, model, tokenizer, shape, rows
):
    document = segment_document(DOCUMENT, tokenizer, CONFIG, METADATA["genres"], False)
    assert document.segment_count == 4
    batch = batch_windows([Window(document, range(4))], np.arange(rows), shape, CONFIG.coref)

    @nnx.jit
    def run(model, batch):
        scores = task.apply_model(model, batch, None)
        encoded = model.encoder(batch["tokens"][0], batch["segment_ids"][0])
        return scores, task.loss(scores, batch), encoded

    scores, means, encoded = jax.device_get(run(model, batch))
    sentences = [bisect.bisect(SENTENCE_STARTS, n) - 1 for n in range(len(WORDS))]
    tokens = [(n, s, s) for n, s in enumerate(sentences) for _ in tokenizer.encode([WORDS[n]])[0]]
    size = len(tokens) // 4
    places = [segment * shape.length + 1 + n for segment in range(4) for n in range(size)]
    x = np.float64(encoded.reshape(-1, 32)[places])
    s_m, spans, links, losses = reference(weights_of(model)["coref"], x, tokens)

    candidates, kept, antecedents, ours = jax.tree.map(lambda x: x[0], scores)
    assert batch["is_candidate"].sum() == len(s_m)
    reachable = {(tokens[a][0], tokens[b][0] + 1) for a, b in s_m}
    assert document.unreachable == len(
        {x for each in clusters_in_words(DOCUMENT) for x in each} - reachable
    )
    assert {(a, b): candidates[b - a, places[a]] for a, b in s_m} == pytest.approx(s_m, abs=1e-4)
    found = np.stack([kept.starts, kept.widths], axis=1)[kept.valid].tolist()
    assert found == [[places[a], b - a] for a, b in spans]
    for i, expected in enumerate(links):
        own = {j: s for j, s in zip(antecedents[i].tolist(), ours[i], strict=True) if s > -np.inf}
        assert own == pytest.approx(expected, abs=1e-3)
    for name, expected in losses.items():
        assert means.losses[name].total.sum() / means.losses[name].count.sum() == pytest.approx(
            expected, rel=1e-4
        )


def test_pruning_is_greedy_on_random_scores():
    rng, compiled = np.random.default_rng(0), jax.jit(prune, static_argnums=2)
    for _ in range(50):
        scores = np.where(rng.random((6, 30)) < rng.random(), rng.normal(size=(6, 30)), -np.inf)
        count = rng.integers(0, 41)
        kept = jax.device_get(compiled(jnp.float32(scores), count, 40))
        found = np.stack([kept.starts, kept.starts + kept.widths], axis=1)[kept.valid]
        finite = {(a, a + w): scores[w, a] for w, a in np.argwhere(scores > -np.inf).tolist()}
        assert list(map(tuple, found.tolist())) == greedy(finite, count)


def test_a_span_joins_the_cluster_whose_mentions_are_likeliest_together(tokenizer):
    document = document_of_words("a", "", words=["the"] * 5, sentence_starts=[0])
    window = Window(segment_document(document, tokenizer, CONFIG, [], False), range(1))
    chances = np.array([[1, 0, 0], [0.1, 0.9, 0], [0.4, 0.3, 0.3], [0.6, 0.2, 0.2], [1, 0, 0]])
    kept = np.arange(1, 6), np.zeros(5, int), np.ones(5, bool)
    choices = Choices(
        *kept, np.array([[0, 1]] * 5), chances, np.array([-1, 1, 1, 1, -1]), np.ones(5)
    )
    assert build_clusters([(window, Shape(1, 24), choices)]).clusters == [
        [(0, 1), (1, 2), (2, 3)],
        [(3, 4)],
    ]


def test_long_sentences_and_words_are_cut_and_nothing_is_lost(tokenizer):
    words = ["the", *["quagga"] * 9, "q" * 50, "", "of"]
    document = document_of_words("a", "", words=words, sentence_starts=[0, 1], genre="unseen")
    cut = segment_document(document, tokenizer, CONFIG, ["bc"], False)
    assert cut.ids.tolist() == [n for x in tokenizer.encode(words) for n in x.tolist() or [1]]
    assert cut.segment_starts[-1] == len(cut.ids)
    assert np.diff(cut.segment_starts).max() == 22
    assert len(np.setdiff1d(cut.segment_starts, cut.word_starts)) == 2
    assert cut.genre == -1


def test_words_get_the_tokens_that_they_have_in_running_text(tokenizer):
    text = 'The name, said "Ann" (of it), is a well-known class: 5%.'
    document = document_of_words("a", "", words=re.findall(r"\w+|\S", text), sentence_starts=[0])

    def ids(tokenizer, running_text):
        return segment_document(document, tokenizer, CONFIG, [], running_text).ids.tolist()

    assert ids(tokenizer, True) == tokenizer.encode([text])[0].tolist()
    # A byte-level token may cover two marks, so only the decoded text can be compared.
    for kind in (tokenizer, load_tokenizer(str(STORED / "v2/data/bytes.json"))):
        assert kind.decode(ids(kind, True)) == text
        assert len(ids(kind, False)) != len(ids(kind, True))
