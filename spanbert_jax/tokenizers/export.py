"""Converts a tokenizer to the format that transformers loads, so that it gives the same ids."""

from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Framing, Tokenizer
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer, declare_roles
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer, parse_model
from spanbert_jax.tokenizers.words import SPACE_MARK

# The characters that `str.split` treats as white space.
_SPACES = r"[\s\x{1c}-\x{1f}]+"
_TEST_TEXT = " The  well-known café,\n“北京” (1984) 🙂 isn't ﬁne… "


def to_tokenizers(
    tokenizer: Tokenizer, framing: Framing = Framing(1, True)
) -> tokenizers.Tokenizer:
    """Convert a tokenizer to an equivalent one of Hugging Face's `tokenizers` library.

    `framing` gives the number of separators between a pair of texts, and whether the second text
    has token type 1.

    Raises:
        UserError: The converted tokenizer has another vocabulary, or splits a test text otherwise.
    """
    if isinstance(tokenizer, SentencePieceTokenizer):
        backend = _from_sentencepiece(parse_model(tokenizer.serialized))
    else:
        backend = tokenizers.Tokenizer.from_buffer(tokenizer.serialized)
    backend.no_padding()
    backend.no_truncation()
    special, vocabulary = tokenizer.special, tokenizer.vocabulary
    # Adding a token again would reset its options, such as whether it absorbs a space before it.
    unmarked = {*special, *tokenizer.all_special_ids} - backend.get_added_tokens_decoder().keys()
    backend.add_special_tokens([vocabulary[index] for index in sorted(unmarked)])
    cls, sep = vocabulary[special.cls], vocabulary[special.sep]
    second_type = int(framing.token_types)
    if tokenizer.framing:
        declare_roles(backend, special, framing)
    else:
        backend.post_processor = processors.TemplateProcessing(
            single=f"{cls} $A {sep}",
            pair=f"{cls} $A {(sep + ' ') * framing.separators}$B:{second_type} {sep}:{second_type}",
            special_tokens=[(cls, special.cls), (sep, special.sep)],
        )

    converted = HuggingFaceTokenizer(backend.to_str().encode(), "the exported tokenizer")
    ids = backend.encode(_TEST_TEXT, add_special_tokens=False).ids
    if converted.vocabulary != vocabulary or ids != tokenizer.encode([_TEST_TEXT])[0].tolist():
        raise UserError(
            "The model's tokenizer has settings that transformers cannot reproduce, so an export "
            "would give other token ids. Use the model through spanbert_jax.load instead."
        )
    return backend


def _from_sentencepiece(proto: Any) -> tokenizers.Tokenizer:
    """Build a tokenizer of the `tokenizers` library from a parsed SentencePiece model."""
    spec, trainer = proto.normalizer_spec, proto.trainer_spec
    scored = [(entry.piece, entry.score) for entry in proto.pieces]
    if trainer.model_type == trainer.UNIGRAM:
        backend = tokenizers.Tokenizer(
            models.Unigram(scored, trainer.unk_id, trainer.byte_fallback)
        )
    else:
        ids = {token: index for index, (token, _) in enumerate(scored)}
        ordinary = [entry for entry in proto.pieces if entry.type == entry.NORMAL]
        # SentencePiece merges any pair that makes a token, the token with the best score first.
        merges = [
            (entry.piece[:cut], entry.piece[cut:])
            for entry in sorted(ordinary, key=lambda entry: -entry.score)
            for cut in range(1, len(entry.piece))
            if entry.piece[:cut] in ids and entry.piece[cut:] in ids
        ]
        unknown = scored[trainer.unk_id][0]
        backend = tokenizers.Tokenizer(
            models.BPE(
                ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=trainer.byte_fallback
            )
        )

    steps = (
        [normalizers.Precompiled(spec.precompiled_charsmap)] if spec.precompiled_charsmap else []
    )
    spaces = normalizers.Replace(tokenizers.Regex(_SPACES), " ")
    backend.normalizer = normalizers.Sequence(
        [spaces, *steps, spaces, normalizers.Strip(left=False)]
    )
    scheme = "first" if spec.add_dummy_prefix else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace(SPACE_MARK, prepend_scheme=scheme)
    backend.decoder = decoders.Sequence(
        [
            decoders.Replace(SPACE_MARK, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return backend
