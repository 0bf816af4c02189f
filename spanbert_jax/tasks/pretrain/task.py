"""Pre-training as a task: its job, its commands, and the names of its heads' tensors."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import LOSSES, SCHEMES
from spanbert_jax.data.sources import BUILTIN_CORPUS
from spanbert_jax.documents.plain_text import (
    in_parts,
    note_whole_files,
    short_texts,
    write_predictions,
)
from spanbert_jax.masking import MaskingConfig
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.tensor_names import linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS, Params, Weights
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import BaseTask, Text, listed, shaped_like
from spanbert_jax.tasks.pretrain.corpus import open_corpus
from spanbert_jax.tasks.pretrain.embedding import Embedder
from spanbert_jax.tasks.pretrain.evaluation import evaluate_on_corpus, measure_rows
from spanbert_jax.tasks.pretrain.fill import Filler, pretraining_heads
from spanbert_jax.tasks.pretrain.inspection import shown_rows
from spanbert_jax.tasks.pretrain.objective import PretrainingModel, SpanObjective
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.job import Batch, Job, Metrics
from spanbert_jax.training.memory import check_fits
from spanbert_jax.training.mesh import check_batch_divides
from spanbert_jax.training.step import Trainer

_NEW_HEAD_SCALE = 0.3
_BYTES_PER_TOKEN = 16  # The least that a batch and its masks take.
# As in the authors' checkpoint, so that one table reads theirs and our exports.
_SBO = "cls.pair_target_predictions"


class Pretraining(BaseTask):
    is_finetuning, methods = False, ("fill", "embed")
    trial_data: ClassVar = {"data.train": BUILTIN_CORPUS, "data.valid": ()}
    evaluation_settings: ClassVar = {"masking.scheme": "spans", "masking.rate": MaskingConfig.rate}
    transformers_head, output_module = "MaskedLM", "mlm"
    tensors: ClassVar = {
        **table("sbo.positions", f"{_SBO}.position_embeddings"),
        **linear("sbo.first_dense", f"{_SBO}.mlp_layer_norm.linear1"),
        **norm("sbo.first_norm", f"{_SBO}.mlp_layer_norm.layer_norm1"),
        **linear("sbo.second_dense", f"{_SBO}.mlp_layer_norm.linear2"),
        **norm("sbo.second_norm", f"{_SBO}.mlp_layer_norm.layer_norm2"),
        "sbo.bias": (f"{_SBO}.bias",),
        **linear("nsp", "cls.seq_relationship"),
    }
    tied_tensors: ClassVar = {f"{_SBO}.decoder.weight": EMBEDDINGS}

    def check_start(self, mesh: Mesh) -> None:
        rows, length = self.config.train.batch_size, self.config.data.max_length
        check_batch_divides(rows, mesh)
        needed = _BYTES_PER_TOKEN * rows * length // mesh.size
        check_fits(mesh, needed, f"Batches of {rows:,} rows", "Lower train.batch_size")
        self.check_files()

    def check_files(self) -> None:
        if not self.config.data.train:
            raise UserError("data.train names no corpus. Set it with --config.data.train=PATH.")
        SCHEMES.entry(self.config.masking.scheme)
        for name in self.config.objective.losses:
            LOSSES.entry(name)

    def job(self, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
        config = self.config
        corpus = open_corpus(config, cache, tokenizer)
        log.info(f"Unigram entropy: {corpus.unigram_entropy():.3f} nats.")
        hosts.together(corpus.fetch)
        train, valid = corpus.examples()
        objective = SpanObjective(config, corpus.masking_vocabulary())
        quiet_heads = _quiet_heads(corpus.piece_counts(), config.model.hidden_size)

        @functools.cache
        def validator(trainer: Trainer) -> Trainer:
            if config.objective.validation == "as_trained" or config.masking == MaskingConfig():
                return trainer
            return Trainer(objective.with_paper_masking(), trainer.config, trainer.mesh)

        def validate(trainer: Trainer, params: Params) -> Metrics:
            return measure_rows(validator(trainer), params, valid).metrics()

        return Job(
            objective=objective,
            tokenizer=corpus.tokenizer,
            metadata={},
            data_digest=corpus.digest,
            epoch_size=len(train),
            batches=lambda trainer, updates: corpus.batches(config, updates, trainer.mesh),
            row_shapes=objective.row_shapes(),
            validate=validate,
            new_weights=quiet_heads if config.init_from or config.objective.unigram_start else {},
            validates_at_start=True,
        )

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return PretrainingModel(self.config, vocab_size, execution, rngs)

    def prepare(self, tokenizer: Tokenizer | None) -> dict[str, Any]:
        corpus = open_corpus(self.config, hosts.cache_folder(self.config.cache_dir), tokenizer)
        stores = [rows.store for rows in corpus.train]
        return {
            "store": ",".join(str(store.folder) for store in stores),
            "documents": sum(store.documents for store in stores),
            "train_rows": sum(map(len, corpus.train)),
            "valid_rows": sum(map(len, corpus.valid)),
            "vocab_size": len(corpus.tokenizer.pieces),
            "unigram_entropy": corpus.unigram_entropy(),
        }

    def inspect(self, tokenizer: Tokenizer | None, count: int, as_json: bool) -> Iterator[str]:
        return itertools.islice(shown_rows(self.config, tokenizer, as_json), count)

    def for_planning(self, vocab_size: int) -> tuple[SpanObjective, Batch]:
        objective = SpanObjective.without_data(self.config, vocab_size)
        return objective, objective.row_shapes()

    def evaluate(self, data: str) -> Metrics:
        return evaluate_on_corpus(self.model, data)

    def fill(self, texts: Text, *, top_k: int = 5) -> Any:
        return shaped_like(texts, self._filler(listed(texts), top_k))

    def embed(self, texts: Text, spans: Any = None, *, pooling: str | None = None) -> Any:
        embedder = Embedder(self.model, self.encode_inputs)
        if spans is None:
            return shaped_like(texts, embedder.of_texts(listed(texts), pooling))
        each = [spans] if isinstance(texts, str) else spans
        return shaped_like(texts, embedder.of_spans(listed(texts), each, pooling))

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        pretraining_heads(self.model)
        note_whole_files(source, self.config.data)
        texts = functools.partial(short_texts, source, self.config.data)
        count = 0
        for count, (location, text) in enumerate(texts(), 1):  # noqa: B007
            if "[MASK]" not in text:
                raise UserError(f"{location}: no [MASK]. For a task, fine-tune this model first.")
        if not count:
            raise UserError(f"{source} is empty. Put a text with [MASK] on each line.")

        def filled(part: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
            for location, text in part:
                try:
                    yield {"text": text, "blanks": list(map(dataclasses.asdict, self.fill(text)))}
                except UserError as error:
                    raise UserError(f"{location}: {error}") from error

        write_predictions(output, in_parts(filled, texts(), count), count)

    @classmethod
    def imported_keys(cls, weights: Weights) -> Settings:
        names = "model.sbo_positions", "model.sbo_position_size"
        return dict(zip(names, np.shape(weights.get("sbo.positions.embedding", 0)), strict=False))

    @functools.cached_property
    def _filler(self) -> Filler:
        return Filler(self.model, self.encode_inputs)


def _quiet_heads(piece_counts: np.ndarray, hidden_size: int) -> Weights:
    """A new head starts out predicting little but the pieces' frequencies.

    At full scale its random scores would send large, meaningless gradients into the encoder.
    """
    smoothed = piece_counts + 0.5
    bias = np.log(smoothed / smoothed.sum()).astype(np.float32)
    scale = np.full(hidden_size, _NEW_HEAD_SCALE, np.float32)
    return {
        "mlm.bias": bias,
        "mlm.norm.scale": scale,
        "sbo.bias": bias,
        "sbo.second_norm.scale": scale,
    }
