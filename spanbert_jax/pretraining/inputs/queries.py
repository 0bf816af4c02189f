"""Writes the queries of span selection.

A sequence of plain text becomes `[CLS] query [SEP] passage [SEP]`, as in question answering. The
answer is a run of uncommon words in the passage. The query is a noisy cloze: some of the words
around the answer, loosely shuffled.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import MAX_ANSWER_TOKENS
from spanbert_jax.masking.masker import find_word_bounds
from spanbert_jax.pretraining.inputs.lexicon import NO_TOKEN, AnswerKind, Lexicon
from spanbert_jax.tokenizers.template import Template

TokenFlags = Bool[Array, " length"]
TokenInts = Int[Array, " length"]
Answer = Int[Array, " 2"]  # The positions of its first and its last token.

MIN_SEQUENCE_LENGTH = 32  # A shorter sequence might not hold both the query and the answer.

_NO_QUERY_RATE = 0.1  # Sequences without a query keep the model used to a single text.
_MAX_QUERY_TOKENS = 20

# How an answer is drawn. An ordinary word's weight as the end of an answer is the probability that
# punctuation follows it, which is about 0.2 for a noun.
_NAME_WEIGHT = 0.5  # The weight of a name or a number.
_INSIDE_RUN_FACTOR = 0.1  # Scales the weight of a word that is not the last of its run.
_BRIDGE_RATE = 0.25  # How often a common word joins the runs on either side of it.
_SPLIT_RATE = 0.75  # How often a name or a number is split from the ordinary words beside it.

# How a query is drawn.
_MAX_CONTEXT_WORDS = 12  # On each side of the answer.
_MAX_SHIFT_WORDS = 3.0  # How far shuffling may move a word.
_DROP_RATE = 0.4  # How often a word of the context is left out.
_DISTANT_WORD_RATE = 0.02  # How often a word from elsewhere in the passage is included.
_SWAP_RATE = 0.5  # How often the words after the answer come first.


class Question(NamedTuple):
    """A sequence for span selection. If `is_asked` is False, it is unchanged and has no query."""

    tokens: TokenInts
    word_starts: TokenFlags
    is_asked: Bool[Array, ""]
    passage_start: Int[Array, ""]
    answer: Answer


class _Words(NamedTuple):
    """For each token of a sequence, a description of the word that it belongs to."""

    is_text: TokenFlags  # False for [CLS], [SEP] and padding.
    first_token: TokenInts
    last_token: TokenInts
    word_index: TokenInts
    sentence_index: TokenInts
    is_content: TokenFlags
    is_function: TokenFlags
    is_name: TokenFlags
    is_number: TokenFlags


def add_query(
    key: PRNGKeyArray,
    tokens: TokenInts,
    word_starts: TokenFlags,
    lexicon: Lexicon,
    template: Template,
) -> Question:
    """Turn a sequence of plain text into a synthetic example of extractive question answering.

    A span of the text is drawn as the answer. The question, called the query, is made of words
    around that span, and the result is `[CLS] query [SEP] passage [SEP]`. Some sequences are
    returned unchanged, with `is_asked` False.

    This works under `jax.jit` and `jax.vmap`.

    Args:
      key: Decides the answer and the query.
      tokens: The ids of one sequence of `[CLS] ... [SEP]` blocks and padding.
      word_starts: Whether each token is the first of its word.
      lexicon: The class of each token of the vocabulary.
      template: How the model expects two texts to be joined.
    """
    skip_key, span_key, choice_key, cloze_key, opening_key, crop_key = jax.random.split(key, 6)
    text = _add_spaces_between_blocks(tokens, lexicon, template)
    words = _describe_words(text, word_starts, lexicon, template)
    starts, weights = _draw_candidate_answers(span_key, text, words, lexicon)
    last = jax.random.categorical(choice_key, jnp.log(weights))
    answer = jnp.stack([starts[last], last])

    cloze = _draw_cloze(cloze_key, text, words, answer, lexicon)
    opening = _draw_question_word(opening_key, text, words, answer, lexicon)
    query = jnp.concatenate([opening, cloze, lexicon.closing])
    with_query = _join_query_and_passage(crop_key, query, text, words, answer, template)

    can_be_asked = weights.any() & (cloze != NO_TOKEN).any()
    is_asked = can_be_asked & ~jax.random.bernoulli(skip_key, _NO_QUERY_RATE)
    original = Question(tokens, word_starts, jnp.array(False), jnp.array(0), jnp.zeros_like(answer))
    return jax.tree.map(lambda new, old: jnp.where(is_asked, new, old), with_query, original)


def _add_spaces_between_blocks(
    tokens: TokenInts, lexicon: Lexicon, template: Template
) -> TokenInts:
    """Add a space before each packed text but the first, so they can be joined into one passage.

    `tokens` holds several `[CLS] ... [SEP]` texts. A text's first token is swapped for its form
    with a leading space. If the vocabulary has no such form, a lone space token replaces that
    text's [CLS].
    """
    space, spaced_token = jnp.asarray(lexicon.with_space)[tokens].T
    is_later_cls = (tokens == template.special.cls).at[0].set(False)
    tokens = jnp.where(jnp.roll(is_later_cls, 1), spaced_token, tokens)
    space_for_next = jnp.roll(space, -1)
    return jnp.where(is_later_cls & (space_for_next != NO_TOKEN), space_for_next, tokens)


def _describe_words(
    tokens: TokenInts, word_starts: TokenFlags, lexicon: Lexicon, template: Template
) -> _Words:
    """Return, for each token, its word's bounds, index and class, and its sentence's index.

    The classes are content word, function word, name and number. They are looked up in `lexicon` by
    the word's first token.
    """
    special = template.special
    markers = jnp.array([special.pad, special.cls, special.sep])
    is_text, first_token, word_ends = find_word_bounds(tokens, word_starts, markers)
    last_token = word_ends - 1

    def look_up(table: Bool[Array, " vocab"]) -> TokenFlags:
        """Return the table's entry for each token's word's first token, or False outside text."""
        return table[tokens[first_token]] & is_text

    is_punctuation, is_sentence_end, is_common, is_name, is_number = (
        look_up(jnp.asarray(table))
        for table in (
            lexicon.is_punctuation,
            lexicon.is_sentence_end,
            lexicon.is_common,
            lexicon.is_name,
            lexicon.is_number,
        )
    )
    # The punctuation in 3.5 or 1,000 is part of the number.
    is_number |= is_punctuation & jnp.roll(is_number, 1) & jnp.roll(is_number, -1)
    is_function = is_common & (first_token == last_token) & ~is_number
    return _Words(
        is_text=is_text,
        first_token=first_token,
        last_token=last_token,
        word_index=jnp.cumsum(first_token == jnp.arange(len(tokens))),
        sentence_index=jnp.cumsum((is_sentence_end & ~is_number) | ~is_text),
        is_content=is_number | (is_text & ~is_punctuation & ~is_function),
        is_function=is_function,
        is_name=is_name,
        is_number=is_number,
    )


def _draw_candidate_answers(
    key: PRNGKeyArray, tokens: TokenInts, words: _Words, lexicon: Lexicon
) -> tuple[TokenInts, Float[Array, " length"]]:
    """Propose spans of a sequence that could be the answer to a generated question.

    Returns two arrays: for each token, the start of the candidate that ends at it, and that
    candidate's sampling weight, which is 0 if none may end there. A candidate is a run of uncommon
    words, and may at random include a common one, as in "Bank of Italy".
    """
    index = jnp.arange(len(tokens))
    bridge_key, split_key = jax.random.split(key)
    follows_content = jnp.roll(words.is_content, 1)
    is_between_content = follows_content & jnp.roll(words.is_content, -1)
    is_bridge = words.is_function & jax.random.bernoulli(bridge_key, _BRIDGE_RATE, index.shape)
    is_bridge |= jnp.asarray(lexicon.is_hyphen)[tokens]
    is_in_run = words.is_content | (is_between_content & is_bridge)

    is_entity = words.is_name | words.is_number
    splits_run = (is_entity != jnp.roll(is_entity, 1)) & words.is_content & follows_content
    splits_run &= jax.random.bernoulli(split_key, _SPLIT_RATE, index.shape)
    starts_run = ~jnp.roll(is_in_run, 1) | splits_run
    ends_run = ~jnp.roll(is_in_run, -1) | jnp.roll(splits_run, -1)
    starts = jax.lax.cummax(jnp.where(starts_run, index, 0))

    weights = jnp.where(is_entity, _NAME_WEIGHT, jnp.asarray(lexicon.clause_end_rate)[tokens])
    weights *= jnp.where(ends_run, 1, jnp.where(is_entity, 0, _INSIDE_RUN_FACTOR))
    may_end = words.is_content & (index == words.last_token) & (index - starts < MAX_ANSWER_TOKENS)
    return starts, jnp.where(may_end, weights, 0)


def _draw_cloze(
    key: PRNGKeyArray, tokens: TokenInts, words: _Words, answer: Answer, lexicon: Lexicon
) -> Int[Array, " query"]:
    """Generate the body of a question about the span `answer`, from random words around that span.

    Returns the token ids of those words, loosely shuffled. Unused places of the fixed-size result
    hold `NO_TOKEN`.
    """
    context_key, drop_key, swap_key, shift_key = jax.random.split(key, 4)
    word_index = words.word_index
    first, last = word_index[answer]
    before, after = jax.random.randint(context_key, (2,), 2, _MAX_CONTEXT_WORDS + 1)
    is_context = (first - before <= word_index) & (word_index <= last + after)
    is_context &= words.sentence_index == words.sentence_index[answer[1]]
    is_eligible = words.is_content | words.is_function
    is_eligible &= (word_index < first) | (word_index > last)

    def uniform_by_word(key: PRNGKeyArray) -> Float[Array, " length"]:
        """Draw one uniform random number for each word, and repeat it for all of its tokens."""
        return jax.random.uniform(key, tokens.shape)[words.first_token]

    # A real question also names things from elsewhere in the passage.
    distant_rate = jnp.where(words.is_content, _DISTANT_WORD_RATE, 0)
    keep_rate = jnp.where(is_context, 1 - _DROP_RATE, distant_rate)
    is_kept = is_eligible & (uniform_by_word(drop_key) < keep_rate)

    # What follows the answer often comes first, as in "Who wrote it?".
    comes_first = jax.random.bernoulli(swap_key, _SWAP_RATE) & (word_index > last)
    sort_keys = word_index + _MAX_SHIFT_WORDS * uniform_by_word(shift_key)
    sort_keys -= jnp.where(comes_first, len(tokens), 0)
    max_tokens = min(_MAX_QUERY_TOKENS, len(tokens) // 4)
    order = jnp.argsort(jnp.where(is_kept, sort_keys, jnp.inf), stable=True)[:max_tokens]

    # A word that followed a line break, a quote or a hyphen has no space in its first token. It
    # needs one, unless it still follows the same token as in the text, like the 5 of "3.5".
    has_new_neighbour = (order != jnp.roll(order, 1) + 1).at[0].set(True)
    unchanged = jnp.stack([jnp.full_like(order, NO_TOKEN), tokens[order]], axis=1)
    spaced = jnp.asarray(lexicon.with_space)[tokens[order]]
    spellings = jnp.where(has_new_neighbour[:, None], spaced, unchanged)
    fits = jnp.cumsum((spellings != NO_TOKEN).sum(axis=1)) <= max_tokens
    return jnp.where((is_kept[order] & fits)[:, None], spellings, NO_TOKEN).ravel()


def _draw_question_word(
    key: PRNGKeyArray, tokens: TokenInts, words: _Words, answer: Answer, lexicon: Lexicon
) -> Int[Array, " tokens"]:
    """Draw the ids of a question word that suits the span `answer`, such as "When" for a date."""
    index = jnp.arange(len(tokens))
    first, last = answer
    is_in_answer = (first <= index) & (index <= last)
    is_name = words.is_name[first] & words.is_name[last]
    previous_token = tokens[first - 1]
    conditions = {
        AnswerKind.DATE: jnp.asarray(lexicon.is_date)[tokens].any(where=is_in_answer),
        AnswerKind.AMOUNT: words.is_number[first],
        AnswerKind.PLACE: is_name & jnp.asarray(lexicon.is_locative)[previous_token],
        AnswerKind.PERSON: is_name & ~jnp.asarray(lexicon.is_article)[previous_token],
    }
    kind = jnp.select(list(conditions.values()), list(conditions), AnswerKind.THING)
    return jax.random.choice(key, jnp.asarray(lexicon.openings)[kind])


def _join_query_and_passage(
    key: PRNGKeyArray,
    query: Int[Array, " query"],
    tokens: TokenInts,
    words: _Words,
    answer: Answer,
    template: Template,
) -> Question:
    """Lay out `[CLS] query [SEP] passage [SEP]` in a sequence of the original length.

    `query` is a generated question, and the texts packed in `tokens` become one passage. To make
    room for the query, the passage loses whole words at its two ends, but never the span `answer`.
    The result also has the answer's new position.
    """
    length, special = len(tokens), template.special
    separators = jnp.full(template.separators, special.sep)
    prefix = jnp.concatenate([jnp.array([special.cls]), query, separators])
    passage_start = (prefix != NO_TOKEN).sum()

    capacity = length - passage_start - 1
    text_index = jnp.cumsum(words.is_text) - 1
    excess = jnp.maximum(text_index[-1] + 1 - capacity, 0)
    skipped = jax.random.randint(key, (), 0, 1 + excess)
    skipped = jnp.clip(skipped, text_index[answer[1]] + 1 - capacity, text_index[answer[0]])
    is_kept = words.is_text & (skipped <= text_index[words.first_token])
    is_kept &= text_index[words.last_token] < skipped + capacity

    # The kept tokens are gathered from one long array, whose last entry is the padding.
    all_tokens = jnp.concatenate([prefix, tokens, jnp.array([special.sep, special.pad])])
    starts_word = words.first_token == jnp.arange(length)
    all_word_starts = jnp.pad(starts_word, (len(prefix), 2), constant_values=True)
    is_used = jnp.concatenate([prefix != NO_TOKEN, is_kept, jnp.array([True, False])])
    (used,) = jnp.nonzero(is_used, size=length, fill_value=len(all_tokens) - 1)
    return Question(
        tokens=all_tokens[used],
        word_starts=all_word_starts[used],
        is_asked=jnp.array(True),
        passage_start=passage_start,
        answer=passage_start + jnp.cumsum(is_kept)[answer] - 1,
    )
