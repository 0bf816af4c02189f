"""The task that trains and runs the paper's coreference model.

JAX is imported only inside the methods that need it, so that an ONNX export runs without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.ranking.inference import RankingForward
from spanbert_jax.tasks.coref.ranking.segments import SegmentedDocument, segment_document
from spanbert_jax.tasks.coref.task import GAP_TOO_SPARSE, Coreference
from spanbert_jax.tasks.custom import MAIN_PROGRAM, TrainingSet
from spanbert_jax.tasks.features import Features
from spanbert_jax.training.job import Batch, Mean, Measures

if TYPE_CHECKING:
    from flax import nnx

    from spanbert_jax.models.dropout import DropoutKeys
    from spanbert_jax.tasks.coref.ranking.model import Scores
    from spanbert_jax.training.programs import Program


class RankingTask(Coreference):
    """Coreference by ranking each span's antecedents, with an encoder that is fine-tuned."""

    def learn(self, examples: list[Document]) -> None:
        """Record the training data's genres and annotation schemes in `self.metadata`.

        Partly labelled documents, such as those of the GAP data set, raise a `UserError`.
        """
        if any(map(is_partial, examples)):
            raise UserError(GAP_TOO_SPARSE)
        super().learn(examples)

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Tokenise each document and cut it into segments that fit the encoder.

        Each gives one `SegmentedDocument`, however long it is. That includes any gold mentions, so
        `with_targets` is unused.
        """
        context, state = self.context, self.context.state
        inputs = [
            segment_document(
                document, context.tokenizer, context.config, state.genres, state.running_text
            )
            for document in documents
        ]
        unreachable = sum(document.unreachable for document in inputs)
        self.warn_of_unreachable_mentions(unreachable, documents, "tokens")
        return [Features([document]) for document in inputs]

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        """Build the span-ranking coreference head, keyed by the name of its weights."""
        from spanbert_jax.tasks.coref.ranking.model import Ranker

        options, genres = self.context.config.coref, len(self.context.state.genres)
        return {"coref": Ranker(options, config.hidden_size, genres, execution, rngs)}

    def training_set(self, inputs: Sequence[SegmentedDocument]) -> TrainingSet:
        """Return the training set, whose examples are random windows of the documents."""
        from spanbert_jax.tasks.coref.ranking.training import training_set

        return training_set(inputs)

    def apply_model(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Scores:
        """Run the encoder and the coreference head, and return mention and antecedent scores."""
        from spanbert_jax.tasks.coref.ranking.programs import score_windows

        return score_windows(model, batch, dropout_keys)

    def loss(self, outputs: Scores, targets: dict[str, Any]) -> Measures:
        """Return the coreference losses of each example in a batch, by name.

        There is always the loss of choosing antecedents. The loss of detecting mentions is added if
        the model predicts singletons or `coref.mention_loss` is set.
        """
        import jax

        from spanbert_jax.tasks.coref.ranking.model import antecedent_losses, mention_losses

        totals = {"antecedent_loss": jax.vmap(antecedent_losses)(outputs, targets).sum(axis=1)}
        if self.context.config.coref.mention_loss or self.predicts_singletons():
            totals["mention_loss"] = jax.vmap(mention_losses)(outputs, targets).sum(axis=(1, 2))
        is_window = targets["spans_to_keep"] > 0  # The rest of the batch is padding.
        token_counts = targets["segment_ids"].sum(axis=(1, 2))
        return Measures(
            token_counts, {name: Mean(total, is_window) for name, total in totals.items()}
        )

    def programs(self) -> dict[str, Program]:
        """Return, by name, the one function to compile for prediction: it ranks antecedents."""
        from spanbert_jax.tasks.coref.ranking.programs import ranker_program

        return {MAIN_PROGRAM: ranker_program(self)}

    def forward(self, runners: Runners) -> Forward:
        """Return a callable that predicts the coreference clusters of encoded documents.

        `runners` gives the compiled form of each function in `programs`, by its name.
        """
        return RankingForward(self.context.config, runners(MAIN_PROGRAM))
