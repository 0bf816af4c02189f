"""A coreference model's CoNLL F1, beside that of linking mentions with the same words.

python -m benchmarks.coreference_baseline --model=WORKDIR --data=CORPUS
"""

import argparse
from collections.abc import Iterable
from itertools import chain

from spanbert_jax.api import open_model
from spanbert_jax.document import Document, Edges
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.tasks.base import task_of
from spanbert_jax.tasks.finetuning.predictor import joined
from spanbert_jax.tasks.finetuning.reading import read_files


def by_string(document: Document, spans: Iterable[Edges], singletons: bool) -> Document:
    named = [(" ".join(document.words[slice(*span)]).lower(), span) for span in spans]
    clusters = [cluster for cluster in clusters_of(named, "") if singletons or cluster[1:]]
    return document.replace(clusters=clusters)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    options = parser.parse_args()
    task = task_of(open_model(options.model))
    gold = joined(read_files(task.files, [options.data], "--data"))
    singletons = task.state.singletons
    # The model's mentions include its singletons, whether or not the corpus marks those.
    found = [prediction.document for prediction in task.predictor(gold)]
    systems = {
        "the model": found,
        "string match, its mentions": [by_string(x, x.scores, singletons) for x in found],
        "string match, gold mentions": [by_string(x, chain(*x.clusters), singletons) for x in gold],
    }
    for name, predicted in systems.items():
        metrics = task.parts.metrics(gold, predicted, task.context).items()
        print(f"{name}:", ", ".join(f"{key} {x:.1f}" for key, x in metrics if key.endswith("f1")))


if __name__ == "__main__":
    main()
