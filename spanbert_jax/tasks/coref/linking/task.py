"""The task that trains and runs the linker.

JAX is imported only inside the methods that need it, so that an ONNX export runs without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.inference.runner import Forward, Runner, Runners
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.linking.inference import LinkingForward
from spanbert_jax.tasks.coref.linking.lexicon import ENGLISH, Lexicon
from spanbert_jax.tasks.coref.linking.texts import EncodedText, encode_text
from spanbert_jax.tasks.coref.task import Coreference
from spanbert_jax.tasks.custom import TrainingSet
from spanbert_jax.tasks.features import Features
from spanbert_jax.training.job import Batch, Mean, Measures

if TYPE_CHECKING:
    from flax import nnx

    from spanbert_jax.models.dropout import DropoutKeys
    from spanbert_jax.tasks.coref.linking.training import TrainingData
    from spanbert_jax.training.programs import Program
    from spanbert_jax.training.sharded_step import Trainer


class LinkingTask(Coreference):
    """Coreference by linking each mention to a whole cluster, on top of a frozen encoder."""

    _training_data: TrainingData  # Set by `training_set`.

    def learn(self, examples: list[Document]) -> None:
        """Record the training data's genres and annotation schemes in `self.metadata`.

        This model cannot train its encoder, so a `UserError` is raised unless
        `train.freeze_encoder` is set.
        """
        if not self.context.config.train.freeze_encoder:
            raise UserError(
                "coref.method=linking cannot train its encoder. Set train.freeze_encoder=True, or "
                "choose a recipe that fine-tunes the encoder, such as finetune/coref:base."
            )
        super().learn(examples)

    def initial_word_lists(self) -> dict[str, str]:
        """Return the English word lists, such as pronouns and titles, for the model's rules.

        Each list has a name and is a string of words separated by spaces. If `linking.english` is
        false, the dict is empty.
        """
        return ENGLISH if self.context.config.linking.english else {}

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Tokenise each document, cut it into segments, and compute its words' features.

        Each gives one `EncodedText`, however long it is. That includes any gold clusters, so
        `with_targets` is unused.
        """
        config, lexicon = self.context.config, Lexicon(self.context.state.word_lists)
        texts = [
            encode_text(document, self.context.tokenizer, lexicon, config) for document in documents
        ]
        unreachable = sum(text.count_unreachable(config.coref.max_span_length) for text in texts)
        self.warn_of_unreachable_mentions(unreachable, documents, "words")
        return [Features([text]) for text in texts]

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        """Build the head that detects mentions and links them, keyed by its weights' name."""
        from spanbert_jax.tasks.coref.linking.model import Linker

        return {"linker": Linker(self.context.config, self._convention_count, execution, rngs)}

    def training_set(self, inputs: Sequence[EncodedText]) -> TrainingSet:
        """Return the training set, whose examples are random stretches of the texts."""
        from spanbert_jax.tasks.coref.linking.training import TrainingData

        context = self.context
        data = self._training_data = TrainingData(inputs, context.config, context.state.conventions)
        return TrainingSet(data.epoch_size, data.digest(), data.batches)

    def cache_programs(
        self, runners: Runners, cache: storage.Path, trainer: Trainer, params: Params
    ) -> dict[str, Runner]:
        """Cache the frozen encoder's word vectors on disk, for both training and validation.

        The result maps "vectors", the name of the compiled encoder, to a replacement for it that
        stores its outputs in the folder `cache`.
        """
        encoder = self._training_data.cache_encoder(runners("vectors"), cache, trainer, params)
        return {"vectors": encoder}

    def apply_model(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Any:
        """Run the coreference head on a batch, and return each example's summed losses by name.

        The encoder does not run, because the batch already holds its vectors.
        """
        import jax

        keys = None if dropout_keys is None else dropout_keys[:, None]
        return jax.vmap(model.linker.losses)(batch, keys)

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Measures:
        """Average each of the summed losses from `apply_model` over the batch's words."""
        words = targets["is_word"].sum(axis=1)
        return Measures(words, {name: Mean(total, words) for name, total in outputs.items()})

    def programs(self) -> dict[str, Program]:
        """Return the functions to compile for prediction, by name.

        They encode words, detect mentions, encode the mentions, and link them into clusters.
        """
        from spanbert_jax.tasks.coref.linking.programs import linker_programs

        vocab_size = len(self.context.tokenizer.vocabulary)
        return linker_programs(self.context.config, self._convention_count, vocab_size)

    def forward(self, runners: Runners) -> Forward:
        """Return a callable that predicts the coreference clusters of encoded texts.

        `runners` gives the compiled form of each function in `programs`, by its name.
        """
        return LinkingForward(self.context.config, self.context.state.conventions, runners)

    @property
    def _convention_count(self) -> int:
        """The number of annotation schemes in the training corpora, but at least 1.

        The mention detector has a separate output for each.
        """
        return max(len(self.context.state.conventions), 1)
