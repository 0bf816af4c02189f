"""A pre-training corpus: its tokenizer, and its training and validation rows."""

import dataclasses
import math
from collections.abc import Generator, Sequence

import numpy as np
from jax.sharding import Mesh

from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.config.schema import Config, DataConfig
from spanbert_jax.data.batches import Rows, training_batches
from spanbert_jax.data.listing import split_names
from spanbert_jax.data.mixture import Mixture
from spanbert_jax.data.preparation import prepare_store
from spanbert_jax.data.sources import Source, find_sources
from spanbert_jax.data.store import Layout, StoreRows
from spanbert_jax.data.tokenizer_training import trained_tokenizer
from spanbert_jax.masking.masker import MaskingVocabulary
from spanbert_jax.masking.schemes import PHRASE_FIELDS
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.pretraining.labelled import without_labels
from spanbert_jax.pretraining.lexicon import Lexicon, sample_texts
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.pretraining.pairs import PairRows, has_several_documents
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training.job import Batch
from spanbert_jax.training.mesh import row_sharding

_HELD_OUT_SHARE = 0.02
_MOST_HELD_OUT_ROWS = 2048
# Enough to tell a small corpus being learnt by heart, and few enough to validate often.
_DECIDING_SHARE, _DECIDING_ROWS = 0.1, 96
_WORRYING_UNKNOWN_SHARE = 0.01


@dataclasses.dataclass(frozen=True)
class Corpus:
    """`train` has a part for each of `weights`, or is one part without them."""

    tokenizer: Tokenizer
    train: Sequence[StoreRows]
    valid: Sequence[StoreRows]
    weights: Sequence[float] = ()
    sources: Sequence[Source] = ()  # Of the training text.

    @property
    def digest(self) -> str:
        return "-".join(rows.store.digest for rows in (*self.train, *self.valid))

    def fetch(self) -> None:
        for rows in (*self.train, *self.valid):
            rows.store.fetch()

    def examples(self) -> tuple[Mixture, Mixture]:
        """The training and validation rows as the model gets them."""
        train: Sequence[Rows] = self.train
        valid: Sequence[Rows] = self.valid
        if self.train[0].store.layout.for_pairs:
            if not all(map(has_several_documents, self.train)):
                raise UserError(
                    "objective.nsp draws text from another document, and "
                    f"{'a source of ' * bool(self.weights)}data.train has only one. Add more, or "
                    "set data.document_break."
                )
            train = [PairRows(rows, rows) for rows in self.train]
            valid = [
                PairRows(rows, rows if has_several_documents(rows) else others)
                for rows, others in zip(self.valid, self.train, strict=False)
            ]
        return Mixture(train, self.weights), Mixture(valid)

    def batches(self, config: Config, updates: range, mesh: Mesh) -> Generator[Batch]:
        rows, seed, size = self.examples()[0], config.seed, config.train.batch_size
        return training_batches(rows, seed, size, updates, row_sharding(mesh), rows.order(seed))

    def describe_mixture(self, config: Config) -> None:
        """It is called once the length of the run is known."""
        parts = zip(_weighted_parts(config.data), self.train, self.weights, strict=False)
        for key, rows, weight in parts:
            share = weight / sum(self.weights)
            epochs = share * config.train.steps * config.train.batch_size / len(rows)
            log.info(f"{key} gives {share:.1%} of the rows, and is read {epochs:,.2f} times.")

    def piece_counts(self) -> np.ndarray:
        """How often training meets each piece, in a run through as many rows as there are."""
        if not self.weights:
            return text_counts(self.train[0])
        rows = np.array([len(part.store) for part in self.train])
        epochs = np.divide(self.weights, sum(self.weights)) * rows.sum() / rows
        return epochs @ [text_counts(part) for part in self.train]

    def unigram_entropy(self) -> float:
        """In nats: the loss of a model that has learnt nothing but how frequent each piece is."""
        counts = self.piece_counts()
        shares = counts[counts > 0] / counts.sum()
        return float(-(shares * np.log(shares)).sum())

    def objective(self, config: Config) -> SpanObjective:
        lexicon, tokenizer = None, self.tokenizer
        if config.objective.selection_weight:
            texts = sample_texts(self.sources)
            lexicon = Lexicon.of_texts(texts, tokenizer, config.objective.question_words)
        template = architecture_of(config.model).template(tokenizer)
        return SpanObjective(config, self.masking_vocabulary(), lexicon, template)

    def masking_vocabulary(self) -> MaskingVocabulary:
        return masking_vocabulary(self.train[0], self.piece_counts())


def open_corpus(config: Config, cache: storage.Path, tokenizer: Tokenizer | None = None) -> Corpus:
    """Prepares whatever the cache lacks. A given `tokenizer` stands in for `data.tokenizer`."""
    data = config.data
    SCHEMES.entry(config.masking.scheme)  # A wrong name is reported before the costly work.
    parts = {
        key: _find_on_every_host(names, config, "data.train")
        for key, names in _weighted_parts(data).items()
    }
    if not (train_sources := [source for part in parts.values() for source in part]):
        raise UserError("data.train names no corpus. Set it with --config.data.train=PATH.")
    valid_sources = _find_on_every_host(data.valid, config, "data.valid")
    if both := {x.identity for x in train_sources} & {x.identity for x in valid_sources}:
        log.warning(f"{min(both)[0]} is in both data.train and data.valid.")
    hosts.check_shared(cache, "Set cache_dir to")
    if tokenizer is None and data.tokenizer:
        tokenizer = load_tokenizer(data.tokenizer)
    if tokenizer is None:
        tokenizer = trained_tokenizer(train_sources, data.vocab_size, cache)
    log.info(f"Tokenizer: {len(tokenizer.pieces):,} pieces.")
    layout = layout_for(config, tokenizer)

    # The small one first: a mistake in it should not wait for the large one.
    valid = valid_sources and open_rows(valid_sources, tokenizer, layout, cache, "data.valid")
    train = [open_rows(part, tokenizer, layout, cache, key) for key, part in parts.items()]
    if valid:
        return Corpus(tokenizer, train, [valid], data.weights, train_sources)
    kept, held_out = zip(*(hold_out(rows, config.train.auto) for rows in train), strict=True)
    return Corpus(tokenizer, kept, held_out, data.weights, train_sources)


def _weighted_parts(data: DataConfig) -> dict[str, tuple[str, ...]]:
    """The names that share a weight, under what messages call them."""
    if not data.weights:
        return {"data.train": data.train}
    names = split_names(data.train)
    if len(names) != len(data.weights):
        raise UserError(
            f"data.weights has {counted(len(data.weights), 'weight')}, and data.train "
            f"{counted(len(names), 'source')}. Give one for each path, folder or glob."
        )
    return {f"data.train, source {n} ({name})": (name,) for n, name in enumerate(names, 1)}


def layout_for(config: Config, tokenizer: Tokenizer) -> Layout:
    phrases = PHRASE_FIELDS.get(config.masking.scheme)
    spacy_model = config.data.spacy_model if phrases else ""
    template = architecture_of(config.model).template(tokenizer)
    separators = template.separators if config.objective.nsp else 1
    return Layout(config.data.max_length, config.objective.nsp, phrases, spacy_model, separators)


def _find_on_every_host(names: tuple[str, ...], config: Config, key: str) -> list[Source]:
    sources: list[Source] = []

    def find() -> list[int]:
        sources[:] = sources or find_sources(names, config.data, key)
        return [len(sources), sum(source.size for source in sources)]

    hosts.on_leader(find)  # Alone at first, since finding a TFDS dataset may download it.
    if len(set(map(tuple, hosts.together(find)))) > 1:
        raise UserError(f"The hosts see different files as {key}. Put the corpus in a bucket.")
    return without_labels(sources, config) if config.train.auto else sources


def open_rows(
    sources: list[Source], tokenizer: Tokenizer, layout: Layout, cache: storage.Path, key: str
) -> StoreRows:
    # A "[SEP]" in a corpus would end a block, and a "[MASK]" would hide nothing.
    store = prepare_store(sources, tokenizer.with_special_tokens("spell"), layout, cache)
    rows = StoreRows(store, tokenizer, len(store))
    pieces, unknown = text_counts(rows).sum(), store.piece_counts[tokenizer.special.unknown]
    if not pieces + unknown:
        raise UserError(f"{key} is empty: its files hold no text. Name a corpus with text.")
    if not pieces:
        raise UserError(f"The tokenizer knows none of the text of {key}. Use another tokenizer.")
    fill = 1 - store.piece_counts[tokenizer.special.pad] / store.piece_counts.sum()
    log.info(
        f"{key}: {counted(store.documents, 'document')}, {pieces + unknown:,} pieces, "
        f"{counted(len(store), 'row')} of {layout.length} ({fill:.1%} full)."
    )
    for description, files in store.document_breaks.items():
        log.info(f"  {counted(files, 'source')}: {description}")
    if (share := unknown / (pieces + unknown)) > _WORRYING_UNKNOWN_SHARE:
        log.warning(f"{share:.1%} of {key} is unknown to the tokenizer. Consider another one.")
    return rows


def hold_out(rows: StoreRows, may_stop_the_run: bool = False) -> tuple[StoreRows, StoreRows]:
    """Sets evenly spaced rows aside for validation, the same ones for every seed."""
    if len(rows) == 1:
        log.warning("The corpus is a single row, so validation sees the training text.")
        return rows, rows
    count = min(max(1, round(_HELD_OUT_SHARE * len(rows))), _MOST_HELD_OUT_ROWS)
    if may_stop_the_run:
        count = min(math.ceil(_DECIDING_SHARE * len(rows)), _DECIDING_ROWS)
    stride = len(rows) // count
    log.info(f"Holding out {counted(count, 'row')} for validation, as data.valid is not set.")
    train = dataclasses.replace(
        rows, count=len(rows) - count, locate=lambda i: i + np.minimum(i // (stride - 1), count)
    )
    return train, dataclasses.replace(rows, count=count, locate=lambda i: (i + 1) * stride - 1)


def text_counts(rows: StoreRows) -> np.ndarray:
    """How often each piece occurs, with 0 for the special tokens."""
    counts = rows.store.piece_counts.copy()
    counts[list(rows.tokenizer.special)] = 0
    return counts


def masking_vocabulary(rows: StoreRows, counts: np.ndarray | None = None) -> MaskingVocabulary:
    ids, counts = rows.tokenizer.special, text_counts(rows) if counts is None else counts
    return MaskingVocabulary.from_counts(
        counts, pad_id=ids.pad, cls_id=ids.cls, sep_id=ids.sep, mask_id=ids.mask
    )
