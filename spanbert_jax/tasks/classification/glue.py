"""The nine GLUE tasks, read and scored as the benchmark's own tools do."""

from collections.abc import Iterator

from spanbert_jax.config.keys import Settings
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification import ClassificationConfig
from spanbert_jax.tasks.classification.benchmarks import BENCHMARKS
from spanbert_jax.tasks.classification.formats import Texts, read_benchmark
from spanbert_jax.tasks.classification.texts import TextClassification
from spanbert_jax.tasks.finetuning.files import DataFile


class Glue(TextClassification):
    @property
    def options(self) -> ClassificationConfig:
        return ClassificationConfig(long_texts="cut")  # As in the paper.

    @classmethod
    def variants(cls) -> dict[str, Settings]:
        return {name: {"glue.name": name} for name in BENCHMARKS}

    def parse(self, file: DataFile) -> Iterator[Texts]:
        for key, value in vars(self.config.classification).items():
            if value != getattr(ClassificationConfig, key):
                raise UserError(f"classification.{key} is for finetune/classification. Unset it.")
        name = self.config.glue.name
        return read_benchmark(file, self.metadata.get("benchmark") if name == "auto" else name)
