"""Finds the mentions of a document, and which of them refer to the same thing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.formats.clusters.files import ClusterFiles
from spanbert_jax.inference.runner import Forward, Runner, Runners
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.coref import features, metrics
from spanbert_jax.tasks.coref.linking.inference import LinkingForward
from spanbert_jax.tasks.coref.passages import documents_of
from spanbert_jax.tasks.coref.ranking.inference import RankingForward
from spanbert_jax.tasks.coref.resolution import Resolution, write_resolutions
from spanbert_jax.tasks.coref.state import CorefState
from spanbert_jax.tasks.creation import update_context
from spanbert_jax.tasks.custom import CustomBatches, CustomPrograms, TrainingSet
from spanbert_jax.tasks.features import Features, Prediction
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.page import checked_page, write_page
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.job import Batch, Mean, Measures

if TYPE_CHECKING:
    from flax import nnx

    from spanbert_jax.models.dropout import DropoutKeys
    from spanbert_jax.training.programs import Program
    from spanbert_jax.training.step import Trainer


def resolve(predictor: Predictor[CorefState], texts: Any, speakers: Any = None) -> Any:
    documents, is_single = documents_of(texts, speakers)
    resolutions = [Resolution.of(x.document) for x in predictor(documents)]
    return resolutions[0] if is_single else resolutions


def predict_files(
    predictor: Predictor[CorefState], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    page, plain = checked_page(flags, source, output), predictor.files.plain_documents(source)
    if "replace" in flags and (plain is None or tables.is_table(output)):
        raise UserError("--replace is for plain text and an output of JSON. Leave it out.")
    documents = list(plain or read_input(predictor, source))
    # GAP's own format is a table.
    if plain is None and (is_partial(documents[0]) or not tables.is_table(output)):
        resolved = {
            x.id: Resolution.of(x) for x in predict_in_input_format(predictor, documents, output)
        }
    else:
        resolved = {x.document.id: Resolution.of(x.document) for x in predictor(documents)}
        write_resolutions(resolved, output, "replace" in flags)
    if page:
        write_page(page, "Coreference", {at: x._repr_html_() for at, x in resolved.items()})


class CorefMapping(HubMapping):
    label_lists: ClassVar = {"coref.genres": "genres", "linker.detector.output": "conventions"}
    example_method = "resolve"


class Coreference(Task[CorefState], CustomBatches, CustomPrograms):
    best_metric = "conll_f1"
    higher_is_better = True
    file_formats = ClusterFiles
    state_type = CorefState
    user_interface = Interface(
        methods={"resolve": resolve},
        predict_files=predict_files,
        keys_in_programs=("coref.max_antecedents", "linking.margin", "linking.name_weight"),
        compare=metrics.compare,
        baselines=metrics.baselines,
    )
    hub_mapping = CorefMapping()

    def learn(self, examples: list[Document]) -> None:
        state, tokenizer = features.learn(examples, self.context, self.context.tokenizer)
        self.metadata = vars(state)
        update_context(self, known_tokenizer=tokenizer)

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        return features.encode(documents, self.context, self.context.tokenizer, with_targets)

    def decode(self, example: Document, offsets: Any, outputs: Iterator[Any]) -> Prediction:
        return features.decode(example, offsets, outputs, self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        return metrics.metrics(labels, predictions, self.context)


class Ranker(Coreference):
    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        from spanbert_jax.tasks.coref.ranking.model import CoreferenceHead

        options, genres = self.context.config.coref, len(self.context.state.genres)
        return {"coref": CoreferenceHead(options, config.hidden_size, genres, execution, rngs)}

    def training_set(self, inputs: Sequence[Any]) -> TrainingSet:
        from spanbert_jax.tasks.coref.ranking.training import training_set

        return training_set(inputs)

    def apply_model(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Any:
        from spanbert_jax.tasks.coref.ranking.model import score_documents

        return score_documents(model, batch, dropout_keys)

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Measures:
        from spanbert_jax.tasks.coref.ranking.training import measure

        return measure(outputs, targets, self.context)

    def programs(self) -> dict[str, Program]:
        from spanbert_jax.tasks.coref.ranking.training import programs

        return programs(self)

    def forward(self, runners: Runners) -> Forward:
        return RankingForward(self.context, runners)


class Linker(Coreference):
    def learn(self, examples: list[Document]) -> None:
        if not self.context.config.train.freeze_encoder:
            raise UserError(
                "coref.method=linking only reads its encoder. Set train.freeze_encoder."
            )
        super().learn(examples)

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        from spanbert_jax.tasks.coref.linking import model

        conventions = len(self.context.state.conventions)
        return {"linker": model.Linker(self.context.config, conventions, execution, rngs)}

    def training_set(self, inputs: Sequence[Any]) -> TrainingSet:
        from spanbert_jax.tasks.coref.linking.training import LinkerData

        self._data = LinkerData(self.context)
        return self._data.training_set(inputs)

    def cache_programs(
        self, runners: Runners, cache: storage.Path, trainer: Trainer, params: Params
    ) -> dict[str, Runner]:
        return {"vectors": self._data.begin(runners("vectors"), cache, trainer, params)}

    def apply_model(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Any:
        import jax

        keys = None if dropout_keys is None else dropout_keys[:, None]
        return jax.vmap(model.linker.losses)(batch, keys)

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Measures:
        words = targets["is_word"].sum(axis=1)
        return Measures(words, {name: Mean(total, words) for name, total in outputs.items()})

    def programs(self) -> dict[str, Program]:
        from spanbert_jax.tasks.coref.linking.programs import programs_of

        context = self.context
        return programs_of(
            context.config, len(context.state.conventions), len(context.tokenizer.pieces)
        )

    def forward(self, runners: Runners) -> Forward:
        return LinkingForward(self.context, runners)
