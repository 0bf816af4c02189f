"""The base class of the two coreference tasks."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.clusters.conventions import is_partial, omits_singletons
from spanbert_jax.formats.clusters.files import ClusterFiles
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.clustering import Clustering
from spanbert_jax.tasks.coref.interface import predict_files, resolve, to_row
from spanbert_jax.tasks.coref.metrics import (
    baseline_predictions,
    compare_mentions,
    score_documents,
)
from spanbert_jax.tasks.coref.state import CorefState
from spanbert_jax.tasks.coref.words import with_predictions
from spanbert_jax.tasks.custom import CustomBatches, CustomPrograms
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.task import Task

GAP_TOO_SPARSE = (
    "data.train has a file of the GAP data set, which labels only a pronoun and two names in each "
    "passage. GAP marks too little to learn mention detection from. To train on it, use "
    "--config=finetune/coref, and also list a corpus with complete coreference clusters in "
    "data.train."
)


class CorefMapping(HubMapping):
    """Exports a coreference head under our own names, since transformers has none like it."""

    label_lists: ClassVar = {"coref.genres": "genres", "linker.detector.output": "conventions"}
    example_method = "resolve"


class Coreference(Task[CorefState], CustomBatches, CustomPrograms):
    """Finds the mentions in a document, and groups those that refer to the same thing.

    This class reads, decodes and scores clusters. A subclass adds a model.
    """

    best_metric = "conll_f1"
    higher_is_better = True
    file_formats = ClusterFiles
    state_type = CorefState
    user_interface = Interface(
        methods={"resolve": resolve},
        predict_files=predict_files,
        to_row=to_row,
        keys_in_programs=("coref.max_antecedents", "linking.margin", "linking.name_weight"),
        compare=compare_mentions,
        baselines=baseline_predictions,
    )
    hub_mapping = CorefMapping()

    def learn(self, examples: list[Document]) -> None:
        """Record the genres and annotation conventions of the training data in `self.metadata`.

        A convention is a corpus's rule for which mentions to mark, such as whether singletons
        count. Data without any fully labelled cluster raises a `UserError`.
        """
        fully_labelled = [document for document in examples if not is_partial(document)]
        sizes = _cluster_sizes(fully_labelled)
        if not sizes and len(fully_labelled) < len(examples):
            raise UserError(GAP_TOO_SPARSE)
        if not sizes:
            raise UserError(
                "The documents in data.train have no labelled mention at all, so there is nothing "
                "to learn. Set data.train to a corpus that has coreference clusters."
            )
        log.info(
            f"data.train: {format_count(sum(sizes), 'mention')} in "
            f"{format_count(len(sizes), 'cluster')}, "
            f"with {format_count(sizes.count(1), 'singleton')}."
        )
        if self.metadata:  # A run that resumes keeps what it began with.
            return
        conventions = sorted({document.corpus.convention for document in fully_labelled} - {""})
        if len(conventions) > 1:
            log.info(f"Mentions are learnt separately for {', and for '.join(conventions)}.")
        state = CorefState(
            genres=sorted(filter(None, {document.corpus.genre for document in examples})),
            singletons=not all(map(omits_singletons, conventions)),
            conventions=conventions,
            word_lists=self.initial_word_lists(),
        )
        self.metadata = dataclasses.asdict(state)

    def decode(self, example: Document, layout: None, outputs: Iterator[Clustering]) -> Prediction:
        """Return a copy of a document with its predicted coreference clusters, and the loss.

        `outputs` yields the document's one `Clustering`, and `layout` is unused. Clusters of a
        single mention are dropped unless `predicts_singletons` is true.
        """
        clusters, loss, confidences = next(outputs)
        if not self.predicts_singletons(example.corpus.convention):
            clusters = [cluster for cluster in clusters if len(cluster) > 1]
        return Prediction(with_predictions(example, clusters, confidences), loss)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Score predicted coreference clusters against the gold ones in `labels`.

        Fully labelled documents get the CoNLL metrics, and passages of the GAP data set get GAP's
        F1.
        """
        return score_documents(labels, predictions)

    def initial_word_lists(self) -> dict[str, str]:
        """Return the word lists, such as pronouns and titles, that the model's rules use.

        A new run saves them with its model. Each list has a name and is a string of words separated
        by spaces. By default there are none.
        """
        return {}

    def predicts_singletons(self, convention: str = "") -> bool:
        """Return whether predictions keep singletons, which are clusters of a single mention.

        `coref.singletons` decides if it is set. Otherwise they are kept if the training data marks
        them, unless `convention`, the annotation scheme of the document's corpus, omits them.
        """
        requested, state = self.context.config.coref.singletons, self.context.state
        if requested is not None:
            return requested
        return state.singletons and not (state.conventions and omits_singletons(convention))

    def warn_of_unreachable_mentions(self, count: int, documents: Documents, unit: str) -> None:
        """Warn that `count` gold mentions can never be predicted. Do nothing if it is 0.

        Args:
            count: The number of mentions that are too long or that cross a sentence boundary.
            documents: The documents that hold them.
            unit: What `coref.max_span_length` counts for this model, such as "words".
        """
        if count:
            total = format_count(sum(_cluster_sizes(documents)), "gold mention")
            self.context.warn(
                f"{count:,} of {total} cannot be candidates for the model to predict, and so count "
                "against recall. They cross the boundary of a sentence or of an encoder segment, "
                "or are longer than coref.max_span_length "
                f"({self.context.config.coref.max_span_length} {unit}). To include longer "
                "mentions, train with a higher coref.max_span_length."
            )


def _cluster_sizes(documents: Documents) -> list[int]:
    """Return the number of mentions in each gold cluster of the documents."""
    return [len(cluster) for document in documents for cluster in document.clusters or []]
