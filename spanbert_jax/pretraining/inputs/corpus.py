"""Opens a pre-training corpus: its tokenizer, and its training and validation sequences."""

import dataclasses
import hashlib
import math
from collections.abc import Generator, Sequence

import numpy as np
from jax.sharding import Mesh

from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.config.schema import Config, DataConfig
from spanbert_jax.data.batches import SequenceDataset, training_batches
from spanbert_jax.data.listing import split_names
from spanbert_jax.data.mixture import Mixture
from spanbert_jax.data.preparation import prepare_store
from spanbert_jax.data.sources import Source, find_sources
from spanbert_jax.data.store import StoredSequences, StoreLayout
from spanbert_jax.data.tokenizer_training import load_or_train_tokenizer
from spanbert_jax.masking.masker import MaskingVocabulary
from spanbert_jax.masking.schemes import PHRASE_FIELDS, Statistics
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.pretraining.context import ModelReader, reader_for
from spanbert_jax.pretraining.inputs.labelled import without_labels
from spanbert_jax.pretraining.inputs.lexicon import Lexicon, sample_texts
from spanbert_jax.pretraining.inputs.sentence_pairs import SentencePairs, has_several_documents
from spanbert_jax.pretraining.inputs.statistics import scheme_statistics
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.training.job import Batch
from spanbert_jax.training.mesh import batch_sharding

NO_CORPUS_MESSAGE = "data.train names no corpus. Set it with --config.data.train=PATH."

_HELD_OUT_FRACTION = 0.02
_MAX_HELD_OUT_SEQUENCES = 2048
# Early stopping needs enough sequences to see a small corpus overfit, but few enough to run often.
_EARLY_STOPPING_FRACTION = 0.1
_MAX_EARLY_STOPPING_SEQUENCES = 96
_MAX_UNKNOWN_FRACTION = 0.01  # More unknown tokens than this cause a warning.
_SEQUENCES_PER_READ = 1024


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A tokenised corpus that is packed into sequences.

    Attributes:
      tokenizer: The tokenizer that it was encoded with.
      train: The training sequences: one part for each of `weights`, or a single part without them.
      valid: The validation sequences, in one or more parts.
      weights: The proportions in which training draws from the parts of `train`.
      sources: The files or data sets that the training text came from.
      statistics: What a user's masking scheme has computed from the training sequences.
    """

    tokenizer: Tokenizer
    train: Sequence[StoredSequences]
    valid: Sequence[StoredSequences]
    weights: Sequence[float] = ()
    sources: Sequence[Source] = ()
    statistics: Statistics = dataclasses.field(default_factory=dict)

    @property
    def digest(self) -> str:
        """A string that changes whenever the training or validation sequences do."""
        return "-".join(part.store.digest for part in (*self.train, *self.valid))

    def digest_validation_tokens(self) -> str:
        """Return a digest of the validation sequences' tokens, whichever files they came from."""
        digest = hashlib.sha256()
        for part in self.valid:
            for first in range(0, len(part), _SEQUENCES_PER_READ):
                indices = np.arange(first, min(first + _SEQUENCES_PER_READ, len(part)))
                digest.update(part.take(indices)["tokens"].astype("<i4").tobytes())
        return digest.hexdigest()

    def check_shards(self) -> None:
        """Raise a `UserError` if a shard is missing, or if one of the first few is damaged."""
        for part in (*self.train, *self.valid):
            part.store.check()

    def datasets(self) -> tuple[Mixture, Mixture]:
        """Return the training and the validation set of sequences.

        For next-sentence prediction, each sequence is a pair of texts.
        """
        if not self.train[0].store.layout.for_pairs:
            return Mixture(self.train, self.weights), Mixture(self.valid)
        if not all(map(has_several_documents, self.train)):
            culprit = "a source of data.train" if self.weights else "data.train"
            raise UserError(
                f"objective.nsp draws text from a second document, but {culprit} has only one. "
                "Add more documents, or set data.document_break to say where documents end."
            )
        train: list[SequenceDataset] = [SentencePairs(part, part) for part in self.train]
        valid: list[SequenceDataset] = [
            SentencePairs(part, part if has_several_documents(part) else train_part)
            for part, train_part in zip(self.valid, self.train, strict=False)
        ]
        return Mixture(train, self.weights), Mixture(valid)

    def batches(self, config: Config, updates: range, mesh: Mesh) -> Generator[Batch]:
        """Yield the unmasked training batch of each of these steps, sharded over the mesh."""
        train, _ = self.datasets()
        seed, batch_size = config.seed, config.train.batch_size
        sharding = batch_sharding(mesh)
        return training_batches(train, seed, batch_size, updates, sharding, train.order(seed))

    def log_mixture(self, config: Config) -> None:
        """Log each weighted corpus source's fraction of the training sequences, and its epochs."""
        parts = zip(weighted_parts(config.data), self.train, self.weights, strict=False)
        for label, part, weight in parts:
            fraction = weight / sum(self.weights)
            epochs = fraction * config.train.steps * config.train.batch_size / len(part)
            log.info(
                f"{label} gives {fraction:.1%} of the sequences, and is read {epochs:,.2f} times."
            )

    def token_counts(self) -> np.ndarray:
        """Return how often training sees each token in one epoch, given the sources' weights."""
        if not self.weights:
            return count_text_tokens(self.train[0])
        sizes = np.array([len(part.store) for part in self.train])
        epochs = np.divide(self.weights, sum(self.weights)) * sizes.sum() / sizes
        return epochs @ [count_text_tokens(part) for part in self.train]

    def unigram_entropy(self) -> float:
        """Return the loss, in nats, of a model that knows only how frequent each token is."""
        counts = self.token_counts()
        probabilities = counts[counts > 0] / counts.sum()
        return float(-(probabilities * np.log(probabilities)).sum())

    def objective(self, config: Config, read_model: ModelReader | None = None) -> SpanObjective:
        """Return the object that masks sequences and computes the config's pre-training losses.

        It is given the statistics of this corpus that it needs, such as the token frequencies.
        `read_model` is needed if a loss may load a trained model.
        """
        lexicon = None
        if config.objective.selection_weight:
            texts = sample_texts(self.sources)
            lexicon = Lexicon.of_texts(texts, self.tokenizer, config.objective.question_words)
        template = architecture_of(config.model).template(self.tokenizer)
        reader = reader_for(read_model, config, self.tokenizer) if read_model else None
        vocabulary = self.masking_vocabulary()
        return SpanObjective(config, vocabulary, lexicon, template, self.statistics, reader)

    def masking_vocabulary(self) -> MaskingVocabulary:
        """Return the special token ids and the token frequencies that masking needs."""
        return masking_vocabulary(self.train[0], self.token_counts())


def open_corpus(config: Config, cache: storage.Path, tokenizer: Tokenizer | None = None) -> Corpus:
    """Open the corpus that a config names, after tokenising and packing whatever is not cached.

    Args:
      config: Its `data` section names the text and the tokenizer.
      cache: The folder in which prepared corpora and trained tokenizers are kept.
      tokenizer: Takes the place of `data.tokenizer`. With neither, one is trained on the corpus.
    """
    data = config.data
    SCHEMES.entry(config.masking.scheme)  # A wrong name is reported before the costly work.
    parts = {
        label: _find_sources_on_every_host(names, config, "data.train")
        for label, names in weighted_parts(data).items()
    }
    train_sources = [source for sources in parts.values() for source in sources]
    if not train_sources:
        raise UserError(NO_CORPUS_MESSAGE)
    valid_sources = _find_sources_on_every_host(data.valid, config, "data.valid")
    _warn_of_shared_sources(train_sources, valid_sources)
    hosts.check_shared(cache, "Set cache_dir to")
    if tokenizer is None and data.tokenizer:
        tokenizer = load_tokenizer(data.tokenizer)
    if tokenizer is None:
        tokenizer = load_or_train_tokenizer(train_sources, data.vocab_size, cache)
    log.info(f"The tokenizer has a vocabulary of {len(tokenizer.vocabulary):,} tokens.")
    layout = layout_for(config, tokenizer)

    # The validation text is prepared first, so that a mistake in it is reported early.
    valid = valid_sources and open_sequences(valid_sources, tokenizer, layout, cache, "data.valid")
    train = [open_sequences(part, tokenizer, layout, cache, label) for label, part in parts.items()]
    if valid:
        kept, held_out = tuple(train), (valid,)
    else:
        kept, held_out = zip(*(_hold_out(part, config.train.auto) for part in train), strict=True)
    statistics = scheme_statistics(config, kept, cache)
    return Corpus(tokenizer, kept, held_out, data.weights, train_sources, statistics)


def weighted_parts(data: DataConfig) -> dict[str, tuple[str, ...]]:
    """Split the paths in `data.train` into the parts of the corpus that are sampled separately.

    With `data.weights`, each path is a part. Without it, all paths form one part. The keys are the
    parts' names for messages.
    """
    if not data.weights:
        return {"data.train": data.train}
    names = split_names(data.train)
    if len(names) != len(data.weights):
        raise UserError(
            f"data.weights has {format_count(len(data.weights), 'weight')}, and data.train "
            f"{format_count(len(names), 'source')}. Give one weight for each path, folder or glob."
        )
    return {f"data.train, source {n} ({name})": (name,) for n, name in enumerate(names, 1)}


def _warn_of_shared_sources(train: Sequence[Source], valid: Sequence[Source]) -> None:
    """Log a warning if a file is used both for training and for validation."""
    shared = {source.identity for source in train} & {source.identity for source in valid}
    if shared:
        log.warning(
            f"{min(shared)[0]} is in both data.train and data.valid, so the validation loss will "
            "be too low. Remove it from one of them."
        )


def layout_for(config: Config, tokenizer: Tokenizer) -> StoreLayout:
    """Return the settings with which the tokenised corpus must be packed and cached for a config.

    They are the sequence length, whether sequences will be split into pairs for next-sentence
    prediction, and which phrases, such as named entities, must be marked for masking.
    """
    phrases = PHRASE_FIELDS.get(config.masking.scheme)
    spacy_model = config.data.spacy_model if phrases else ""
    template = architecture_of(config.model).template(tokenizer)
    separators = template.separators if config.objective.nsp else 1
    return StoreLayout(
        config.data.max_length, config.objective.nsp, phrases, spacy_model, separators
    )


def _find_sources_on_every_host(names: tuple[str, ...], config: Config, key: str) -> list[Source]:
    """Expand paths, globs and data set names into corpus sources, and check that all hosts agree.

    `key` is the config key that `names` came from, for messages. When an encoder is being adapted,
    labelled files are read as their texts alone.
    """
    sources: list[Source] = []

    def count_and_size() -> list[int]:
        """Find the corpus's files on this host, and return their number and their total size."""
        if not sources:
            sources.extend(find_sources(names, config.data, key))
        return [len(sources), sum(source.size for source in sources)]

    hosts.on_leader(count_and_size)  # It goes first, as finding a TFDS dataset may download it.
    if len(set(map(tuple, hosts.on_all_hosts(count_and_size)))) > 1:
        raise UserError(
            f"The hosts see different files as {key}. Put the corpus in a bucket that all can read."
        )
    return without_labels(sources, config) if config.train.auto else sources


def open_sequences(
    sources: list[Source],
    tokenizer: Tokenizer,
    layout: StoreLayout,
    cache: storage.Path,
    label: str,
) -> StoredSequences:
    """Return the packed sequences of some sources, preparing them if necessary, and log their size.

    Args:
      sources: The text.
      tokenizer: Encodes the text.
      layout: How the sequences are packed.
      cache: The folder in which prepared corpora are kept.
      label: What messages call these sources, such as "data.train".
    """
    # Special tokens in a corpus are spelled out as ordinary text. Otherwise a [SEP] would end a
    # block, and a [MASK] would hide nothing.
    store = prepare_store(sources, tokenizer.with_special_tokens("spell"), layout, cache)
    sequences = StoredSequences(store, tokenizer, len(store))
    known = count_text_tokens(sequences).sum()
    unknown = store.token_counts[tokenizer.special.unknown]
    if not known + unknown:
        raise UserError(f"{label} is empty: its files hold no text. Name a corpus with text.")
    if not known:
        raise UserError(
            f"The tokenizer turns all the text of {label} into unknown tokens. Set data.tokenizer "
            "to one that suits this text, or start from a model whose tokenizer does."
        )
    padding = store.token_counts[tokenizer.special.pad] / store.token_counts.sum()
    log.info(
        f"{label}: {format_count(store.documents, 'document')}, {known + unknown:,} tokens, "
        f"packed into {format_count(len(store), 'sequence')} of {layout.length} tokens "
        f"({padding:.1%} padding)."
    )
    for description, files in store.document_breaks.items():
        log.info(f"  In {format_count(files, 'source')}, {description}.")
    if (fraction := unknown / (known + unknown)) > _MAX_UNKNOWN_FRACTION:
        log.warning(
            f"{fraction:.1%} of the tokens of {label} are unknown to the tokenizer. Consider a "
            "tokenizer that suits this text better."
        )
    return sequences


def _hold_out(
    sequences: StoredSequences, for_early_stopping: bool
) -> tuple[StoredSequences, StoredSequences]:
    """Split sequences into a training set and an evenly spaced validation set.

    The split does not depend on the seed. It holds out 2% and at most 2,048 sequences, or with
    `for_early_stopping` 10% and at most 96.
    """
    total = len(sequences)
    if total == 1:
        log.warning(
            "The corpus fills only one sequence, so validation uses the training text. Add more "
            "text, or set data.valid."
        )
        return sequences, sequences
    if for_early_stopping:
        count = min(math.ceil(_EARLY_STOPPING_FRACTION * total), _MAX_EARLY_STOPPING_SEQUENCES)
    else:
        count = min(max(1, round(_HELD_OUT_FRACTION * total)), _MAX_HELD_OUT_SEQUENCES)
    stride = total // count
    log.info(
        f"Holding out {format_count(count, 'sequence')} for validation, as data.valid is not set."
    )
    train = dataclasses.replace(
        sequences, count=total - count, locate=lambda i: i + np.minimum(i // (stride - 1), count)
    )
    valid = dataclasses.replace(
        sequences, count=count, locate=lambda i: (i + 1) * stride - 1, is_sparse=True
    )
    return train, valid


def count_text_tokens(sequences: StoredSequences) -> np.ndarray:
    """Return how often each token id occurs in the cached corpus, with 0 for the special tokens."""
    counts = sequences.store.token_counts.copy()
    counts[list(sequences.tokenizer.special)] = 0
    return counts


def masking_vocabulary(
    sequences: StoredSequences, counts: np.ndarray | None = None
) -> MaskingVocabulary:
    """Return the special token ids, and the token frequencies for masking's random replacements.

    The frequencies come from `counts`, or from the corpus of `sequences` if that is None.
    """
    if counts is None:
        counts = count_text_tokens(sequences)
    special = sequences.tokenizer.special
    return MaskingVocabulary.from_counts(
        counts, pad_id=special.pad, cls_id=special.cls, sep_id=special.sep, mask_id=special.mask
    )
