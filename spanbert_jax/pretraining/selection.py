"""Span selection, the converse of SBO: from the words around a span, point at its two ends.

A row of plain text becomes `[CLS] query [SEP] passage [SEP]`, as in question answering. The query
is a noisy cloze: some of the words around the answer, in a loose order.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import LONGEST_ANSWER
from spanbert_jax.masking.masker import find_words
from spanbert_jax.pretraining.lexicon import AnswerKind, Lexicon
from spanbert_jax.tokenizers.template import Template

Flags = Bool[Array, " length"]
Numbers = Int[Array, " length"]

LEAST_LENGTH = 32  # A shorter row might not hold both the query and the answer.

_PLAIN_SHARE = 0.1  # These rows keep the model used to a single text.
_LONGEST_QUERY = 20  # In pieces.
# An ordinary word weighs as much as it is likely to end a clause, which is about 0.2 for a noun.
_NAME_WEIGHT, _WEIGHT_WITHIN_A_RUN = 0.5, 0.1
_BRIDGE_RATE, _SPLIT_RATE = 0.25, 0.75
_REACH, _JITTER = 12, 3.0  # In words: on each side of the answer, and how far one may move.
_DROP_RATE, _STRAY_RATE, _SWAP_RATE = 0.4, 0.02, 0.5


class Question(NamedTuple):
    """A row without a query is left as it was."""

    tokens: Numbers
    word_starts: Flags
    is_asked: Bool[Array, ""]
    passage_start: Int[Array, ""]
    answer: Int[Array, " 2"]  # Its first and its last piece.


class _Words(NamedTuple):
    """Each piece is described by the word that it belongs to."""

    is_text: Flags
    firsts: Numbers
    lasts: Numbers
    numbers: Numbers
    sentences: Numbers
    is_content: Flags
    is_function: Flags
    is_name: Flags
    is_number: Flags


def ask(
    key: PRNGKeyArray, tokens: Numbers, word_starts: Flags, lexicon: Lexicon, template: Template
) -> Question:
    """Works under `jax.jit` and `jax.vmap`, on one row of `[CLS] ... [SEP]` blocks and padding."""
    plain_key, span_key, choice_key, query_key, opening_key, crop_key = jax.random.split(key, 6)
    words = _words_of(tokens, word_starts, lexicon, template)
    starts, weights = _candidates(span_key, tokens, words, lexicon)
    last = jax.random.categorical(choice_key, jnp.log(weights))
    answer = jnp.stack([starts[last], last])
    cloze = _cloze(query_key, tokens, words, answer)
    opening = _opening(opening_key, tokens, words, answer, lexicon)
    query = jnp.concatenate([opening, cloze, lexicon.closing])
    question = _framed(crop_key, query, tokens, words, answer, template)
    is_asked = weights.any() & (cloze >= 0).any() & ~jax.random.bernoulli(plain_key, _PLAIN_SHARE)
    plain = Question(tokens, word_starts, jnp.array(False), jnp.array(0), jnp.zeros_like(answer))
    return jax.tree.map(lambda x, y: jnp.where(is_asked, x, y), question, plain)


def _words_of(tokens: Numbers, word_starts: Flags, lexicon: Lexicon, template: Template) -> _Words:
    index, special = jnp.arange(len(tokens)), template.special
    markers = jnp.array([special.pad, special.cls, special.sep])
    is_text, firsts, ends = find_words(tokens, word_starts, markers)
    lasts = ends - 1
    is_mark, is_stop, is_common, is_name, is_number = (
        jnp.asarray(table)[tokens[firsts]] & is_text
        for table in (
            lexicon.is_mark,
            lexicon.is_stop,
            lexicon.is_common,
            lexicon.is_name,
            lexicon.is_number,
        )
    )
    # The mark in 3.5 or 1,000 is part of the number.
    is_number |= is_mark & jnp.roll(is_number, 1) & jnp.roll(is_number, -1)
    is_function = is_common & (firsts == lasts) & ~is_number
    is_content = is_number | (is_text & ~is_mark & ~is_function)
    sentences = jnp.cumsum((is_stop & ~is_number) | ~is_text)
    numbers = jnp.cumsum(firsts == index)
    return _Words(
        is_text, firsts, lasts, numbers, sentences, is_content, is_function, is_name, is_number
    )


def _candidates(
    key: PRNGKeyArray, tokens: Numbers, words: _Words, lexicon: Lexicon
) -> tuple[Numbers, Float[Array, " length"]]:
    """For each piece, the start of the answer that would end there, and that answer's weight.

    An answer is a run of uncommon words. It may bridge a common one, as in "Bank of Italy".
    """
    index, (bridge_key, split_key) = jnp.arange(len(tokens)), jax.random.split(key)
    is_special = words.is_name | words.is_number
    is_between = jnp.roll(words.is_content, 1) & jnp.roll(words.is_content, -1)
    bridges = words.is_function & jax.random.bernoulli(bridge_key, _BRIDGE_RATE, index.shape)
    inside = words.is_content | (is_between & (bridges | jnp.asarray(lexicon.is_hyphen)[tokens]))
    # A name or a number mostly stands apart from the ordinary words beside it.
    splits = (
        (is_special != jnp.roll(is_special, 1)) & words.is_content & jnp.roll(words.is_content, 1)
    )
    splits &= jax.random.bernoulli(split_key, _SPLIT_RATE, index.shape)
    opens = ~jnp.roll(inside, 1) | splits
    starts = jax.lax.cummax(jnp.where(opens, index, 0))
    closes = ~jnp.roll(inside, -1) | jnp.roll(splits, -1)

    weights = jnp.where(is_special, _NAME_WEIGHT, jnp.asarray(lexicon.closing_rate)[tokens])
    weights *= jnp.where(closes, 1, _WEIGHT_WITHIN_A_RUN * ~is_special)
    fits = words.is_content & (index == words.lasts) & (index - starts < LONGEST_ANSWER)
    return starts, weights * fits


def _cloze(
    key: PRNGKeyArray, tokens: Numbers, words: _Words, answer: Array
) -> Int[Array, " query"]:
    """The query's pieces, with -1 after the last."""
    reach_key, drop_key, swap_key, jitter_key = jax.random.split(key, 4)
    first, last = words.numbers[answer]
    before, after = jax.random.randint(reach_key, (2,), 2, _REACH + 1)
    is_near = (first - before <= words.numbers) & (words.numbers <= last + after)
    is_near &= words.sentences == words.sentences[answer[1]]
    is_word = words.is_content | words.is_function
    is_word &= (words.numbers < first) | (words.numbers > last)
    # A real question also names things from elsewhere in the passage.
    luck = jax.random.uniform(drop_key, tokens.shape)[words.firsts]
    is_kept = is_word & (luck < jnp.where(is_near, 1 - _DROP_RATE, _STRAY_RATE * words.is_content))

    # What follows the answer often comes first, as in "Who wrote it?".
    places = words.numbers + _JITTER * jax.random.uniform(jitter_key, tokens.shape)[words.firsts]
    places -= len(tokens) * (jax.random.bernoulli(swap_key, _SWAP_RATE) & (words.numbers > last))
    longest = min(_LONGEST_QUERY, len(tokens) // 4)
    order = jnp.argsort(jnp.where(is_kept, places, jnp.inf), stable=True)[:longest]
    return jnp.where(is_kept[order], tokens[order], -1)


def _opening(
    key: PRNGKeyArray, tokens: Numbers, words: _Words, answer: Array, lexicon: Lexicon
) -> Int[Array, " pieces"]:
    """A question word that suits the answer's shape."""
    index, (first, last) = jnp.arange(len(tokens)), answer
    is_name, before = words.is_name[first] & words.is_name[last], tokens[first - 1]
    kinds = {
        AnswerKind.DATE: jnp.asarray(lexicon.is_date)[tokens].any(
            where=(first <= index) & (index <= last)
        ),
        AnswerKind.AMOUNT: words.is_number[first],
        AnswerKind.PLACE: is_name & jnp.asarray(lexicon.is_locative)[before],
        AnswerKind.PERSON: is_name & ~jnp.asarray(lexicon.is_article)[before],
    }
    kind = jnp.select(list(kinds.values()), list(kinds), AnswerKind.THING)
    return jax.random.choice(key, jnp.asarray(lexicon.openings)[kind])


def _framed(
    key: PRNGKeyArray,
    query: Int[Array, " query"],
    tokens: Numbers,
    words: _Words,
    answer: Array,
    template: Template,
) -> Question:
    """The row's blocks become one passage, which gives up whole words at its ends for the query."""
    length, special = len(tokens), template.special
    head = jnp.concatenate(
        [jnp.array([special.cls]), query, jnp.full(template.separators, special.sep)]
    )
    passage_start = (head >= 0).sum()
    room, ranks = length - passage_start - 1, jnp.cumsum(words.is_text) - 1
    skipped = jax.random.randint(key, (), 0, 1 + jnp.maximum(ranks[-1] + 1 - room, 0))
    skipped = jnp.clip(skipped, ranks[answer[1]] + 1 - room, ranks[answer[0]])
    is_kept = (
        words.is_text & (skipped <= ranks[words.firsts]) & (ranks[words.lasts] < skipped + room)
    )

    pieces = jnp.concatenate([head, tokens, jnp.array([special.sep, special.pad])])
    opens = jnp.pad(words.firsts == jnp.arange(length), (len(head), 2), constant_values=True)
    is_used = jnp.concatenate([head >= 0, is_kept, jnp.array([True, False])])
    (used,) = jnp.nonzero(is_used, size=length, fill_value=len(pieces) - 1)
    edges = passage_start + jnp.cumsum(is_kept)[answer] - 1
    return Question(pieces[used], opens[used], jnp.array(True), passage_start, edges)
