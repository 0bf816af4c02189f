"""Finds the mentions of a document, and which of them refer to the same thing."""

from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.formats.clusters.files import ClusterFiles
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref import features, metrics
from spanbert_jax.tasks.coref.linking.inference import LinkingForward
from spanbert_jax.tasks.coref.passages import documents_of
from spanbert_jax.tasks.coref.ranking.inference import RankingForward
from spanbert_jax.tasks.coref.resolution import Resolution, write_resolutions
from spanbert_jax.tasks.coref.state import CorefState
from spanbert_jax.tasks.finetuning.parts import Parts, deferred
from spanbert_jax.tasks.finetuning.predictor import joined
from spanbert_jax.tasks.finetuning.reading import read_one
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.page import checked_page, write_page
from spanbert_jax.tokenizers.base import Tokenizer

if TYPE_CHECKING:
    from jax.sharding import Mesh

_METHODS = {
    "linking": (deferred(f"{__package__}.linking.method:Linking"), LinkingForward),
    "ranking": (deferred(f"{__package__}.ranking.method:Ranking"), RankingForward),
}


class Coreference(Finetuning[CorefState]):
    parts = Parts(
        state=CorefState,
        files=ClusterFiles,
        learn=features.learn,
        encode=features.encode,
        method=lambda x: _METHODS[x.config.coref.method][0](x),
        forward=lambda x, runners: _METHODS[x.config.coref.method][1](x, runners),
        decode=features.decode,
        metrics=metrics.metrics,
        compare=metrics.compare,
        baselines=metrics.baselines,
    )
    methods = ("resolve",)
    keys_in_programs = ("coref.max_antecedents", "linking.margin", "linking.name_weight")
    rows_named_by: ClassVar = {"coref.genres": "genres", "linker.detector.output": "conventions"}

    def check_start(self, mesh: "Mesh") -> None:
        if self.config.coref.method == "linking" and not self.config.train.freeze_encoder:
            raise UserError(
                "coref.method=linking only reads its encoder. Set train.freeze_encoder."
            )

    def read_data(
        self, tokenizer: Tokenizer
    ) -> tuple[Documents, dict[str, list[Document]], Tokenizer]:
        train, valid, tokenizer = super().read_data(tokenizer)
        if all(map(is_partial, joined(valid))):
            raise UserError(
                "Validation needs whole clusters, but has only GAP's pronouns. Name a corpus of "
                "clusters in data.valid."
            )
        return train, valid, tokenizer

    def main_metric(self) -> str:
        return "conll_f1"

    def resolve(self, texts: Any, speakers: Any = None) -> Any:
        documents, is_single = documents_of(texts, speakers)
        resolutions = [Resolution.of(x.document) for x in self.predictor(documents)]
        return resolutions[0] if is_single else resolutions

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        page, plain = checked_page(flags, source, output), self.files.plain_documents(source)
        if "replace" in flags and (plain is None or tables.is_table(output)):
            raise UserError("--replace is for plain text and an output of JSON. Leave it out.")
        documents = list(plain or read_one(self.files, source, "--input", labelled=False))
        # GAP's own format is a table.
        if plain is None and (is_partial(documents[0]) or not tables.is_table(output)):
            resolved = {x.id: Resolution.of(x) for x in self.write_documents(documents, output)}
        else:
            resolved = {x.document.id: Resolution.of(x.document) for x in self.predictor(documents)}
            write_resolutions(resolved, output, "replace" in flags)
        if page:
            write_page(page, "Coreference", {at: x._repr_html_() for at, x in resolved.items()})
