"""Turns any tokenizer of ours into one that transformers loads, and that gives the same ids."""

from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Framing, Tokenizer
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer, declare_roles
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer, parse_model
from spanbert_jax.tokenizers.words import SPACE_MARK

# What `str.split` takes for white space.
_SPACES = r"[\s\x{1c}-\x{1f}]+"
_PROBE = " The  well-known café,\n“北京” (1984) 🙂 isn't ﬁne… "


def to_tokenizers(
    tokenizer: Tokenizer, framing: Framing = Framing(1, True)
) -> tokenizers.Tokenizer:
    if isinstance(tokenizer, SentencePieceTokenizer):
        backend = _from_sentencepiece(parse_model(tokenizer.serialized))
    else:
        backend = tokenizers.Tokenizer.from_buffer(tokenizer.serialized)
    backend.no_padding()
    backend.no_truncation()
    special, pieces = tokenizer.special, tokenizer.pieces
    # Adding one again would undo its settings, such as a mask's taking the space before it.
    lacking = {*special, *tokenizer.controls} - backend.get_added_tokens_decoder().keys()
    backend.add_special_tokens([pieces[index] for index in sorted(lacking)])
    cls, sep, second = pieces[special.cls], pieces[special.sep], int(framing.token_types)
    if tokenizer.framing:
        declare_roles(backend, special, framing)
    else:
        backend.post_processor = processors.TemplateProcessing(
            single=f"{cls} $A {sep}",
            pair=f"{cls} $A {(sep + ' ') * framing.separators}$B:{second} {sep}:{second}",
            special_tokens=[(cls, special.cls), (sep, special.sep)],
        )

    converted = HuggingFaceTokenizer(backend.to_str().encode(), "the exported tokenizer")
    ids = backend.encode(_PROBE, add_special_tokens=False).ids
    if converted.pieces != pieces or ids != tokenizer.encode([_PROBE])[0].tolist():
        raise UserError(
            "This tokenizer has settings that transformers cannot reproduce, so an export would "
            "give other ids. Use the model through spanbert_jax.load."
        )
    return backend


def _from_sentencepiece(proto: Any) -> tokenizers.Tokenizer:
    spec, trainer = proto.normalizer_spec, proto.trainer_spec
    scored = [(piece.piece, piece.score) for piece in proto.pieces]
    if trainer.model_type == trainer.UNIGRAM:
        backend = tokenizers.Tokenizer(
            models.Unigram(scored, trainer.unk_id, trainer.byte_fallback)
        )
    else:
        ids = {piece: index for index, (piece, _) in enumerate(scored)}
        ordinary = [piece for piece in proto.pieces if piece.type == piece.NORMAL]
        # SentencePiece merges any pair that makes a piece, the best-scored piece first.
        merges = [
            (piece.piece[:cut], piece.piece[cut:])
            for piece in sorted(ordinary, key=lambda piece: -piece.score)
            for cut in range(1, len(piece.piece))
            if piece.piece[:cut] in ids and piece.piece[cut:] in ids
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
