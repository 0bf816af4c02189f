"""Pre-training as a task: its job, its commands, and the names of its heads' tensors."""

import dataclasses
import functools
import itertools
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import LOSSES, SCHEMES
from spanbert_jax.config.schema import LAST_STEP, Config
from spanbert_jax.data.sources import BUILTIN_CORPUS, Source
from spanbert_jax.documents.plain_text import (
    in_parts,
    note_whole_files,
    short_texts,
    write_predictions,
)
from spanbert_jax.masking import MaskingConfig
from spanbert_jax.masking.schemes import PHRASE_FIELDS
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.tensor_names import linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS, Params, Pretrained, Weights
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import BaseTask, Text, listed, shaped_like, task_of
from spanbert_jax.tasks.pretrain import recipe
from spanbert_jax.tasks.pretrain.corpus import open_corpus
from spanbert_jax.tasks.pretrain.embedding import Embedder
from spanbert_jax.tasks.pretrain.evaluation import evaluate_on_corpus, measure_rows
from spanbert_jax.tasks.pretrain.fill import Filler, pretraining_heads
from spanbert_jax.tasks.pretrain.inspection import shown_rows
from spanbert_jax.tasks.pretrain.labelled import has_questions, task_of_source
from spanbert_jax.tasks.pretrain.objective import PretrainingModel, SpanObjective
from spanbert_jax.tasks.pretrain.selection import LEAST_LENGTH, LONGEST_ANSWER
from spanbert_jax.tasks.qa import QaConfig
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

    @classmethod
    def choices_for(cls, config: Config, source: Pretrained) -> Settings:
        return recipe.choices_for(source) if config.train.auto else {}

    @property
    def has_task_head(self) -> bool:
        return bool(self.config.objective.selection_weight)

    def check_start(self, mesh: Mesh) -> None:
        rows, length = self.config.train.batch_size, self.config.data.max_length
        if self.config.train.auto and "train.batch_size" in self.unset:
            rows = mesh.size  # It is chosen to divide.
        check_batch_divides(rows, mesh)
        needed = _BYTES_PER_TOKEN * rows * length // mesh.size
        check_fits(mesh, needed, f"Batches of {rows:,} rows", "Lower train.batch_size")
        self.check_files()

    def check_files(self) -> None:
        if not self.config.data.train:
            raise UserError("data.train names no corpus. Set it with --config.data.train=PATH.")
        if self.config.train.auto and not self.config.init_from:
            raise UserError(
                "Adapting needs an encoder to start from. Set --config.init_from to a work "
                "directory, a Hugging Face folder or a hub name."
            )
        SCHEMES.entry(scheme := self.config.masking.scheme)
        is_unfit = scheme in PHRASE_FIELDS or self.config.data.max_length < LEAST_LENGTH
        if self.config.objective.selection_weight and is_unfit:
            raise UserError(
                f"Span selection needs rows of at least {LEAST_LENGTH} tokens, and a masking "
                "scheme without phrases. Change those, or set objective.selection_weight=0."
            )
        for name in self.config.objective.losses:
            LOSSES.entry(name)

    def job(self, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
        config = self.config
        corpus = open_corpus(config, cache, tokenizer)
        log.info(f"Unigram entropy: {corpus.unigram_entropy():.3f} nats.")
        hosts.together(corpus.fetch)
        train, valid = corpus.examples()
        if config.train.auto:
            self._choose(recipe.chosen_settings(config, self.unset, len(train)))
            log.info(recipe.described(self.config, len(train)))
        objective = corpus.objective(config := self.config)
        quiet_heads = _quiet_heads(corpus.piece_counts(), config.model.hidden_size)

        @functools.cache
        def validator(trainer: Trainer) -> Trainer:
            if config.objective.validation == "as_trained" or config.masking == MaskingConfig():
                return trainer
            return Trainer(objective.with_paper_masking(), trainer.config, trainer.mesh)

        def validate(trainer: Trainer, params: Params) -> Metrics:
            return measure_rows(validator(trainer), params, valid).metrics()

        def review(results: Metrics, config: Config, workdir: str) -> None:
            if config.train.auto:
                command = _compare_command(config, workdir, corpus.sources)
                log.info(f"To see whether this helped, fine-tune both models:\n  {command}")

        best_metric = config.train.best_metric or ("loss" if config.train.patience else None)
        return Job(
            objective=objective,
            tokenizer=corpus.tokenizer,
            metadata={},
            data_digest="-".join(x.digest for x in (corpus, objective.lexicon) if x),
            epoch_size=len(train),
            batches=lambda trainer, updates: corpus.batches(config, updates, trainer.mesh),
            row_shapes=objective.row_shapes(),
            validate=validate,
            new_weights=quiet_heads if config.init_from or config.objective.unigram_start else {},
            best_metric=None if best_metric == LAST_STEP else best_metric,
            validates_at_start=True,
            review=review,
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

    @functools.cached_property
    def shared_task(self) -> BaseTask | None:
        """Span selection has seen no long answer, so one would join the ends of two short ones."""
        if not self.model.has("qa"):
            return None
        settings: Settings = {"task": "qa"}
        if self.config.qa.max_answer_length == QaConfig.max_answer_length:
            settings["qa.max_answer_length"] = LONGEST_ANSWER
        config = keys.changed(self.model.config, settings)
        return task_of(dataclasses.replace(self.model, config=config))

    def for_input(self, source: str) -> BaseTask:
        shared = self.shared_task
        return shared if shared and has_questions(source, self.config) else self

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


def _compare_command(config: Config, workdir: str, sources: Sequence[Source]) -> str:
    """It is complete where the corpus was itself labelled for one task."""
    tasks = {task_of_source(source) for source in sources}
    task = tasks.pop() if len(tasks) == 1 else None
    data = ",".join(config.data.train) if task else "YOUR_LABELS"
    flags = f"--config=finetune/{task or 'TASK'}", f"--config.data.train={data}"
    return shlex.join(["spanbert", "compare", str(config.init_from), workdir, *flags])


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
