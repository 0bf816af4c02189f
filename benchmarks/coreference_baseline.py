"""A coreference model's CoNLL F1, beside that of linking mentions with the same words.

python -m benchmarks.coreference_baseline --model=WORKDIR --data=CORPUS
"""

import argparse

from spanbert_jax.api import open_model
from spanbert_jax.tasks.base import task_of
from spanbert_jax.tasks.coref.documents import Clusters, Document, clusters_of


def by_string(document: Document, clusters: Clusters, singletons: bool) -> Clusters:
    spans = [span for cluster in clusters for span in cluster]
    named = [(" ".join(document.words[slice(*span)]).lower(), span) for span in spans]
    return [cluster for cluster in clusters_of(named, "") if singletons or cluster[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    options = parser.parse_args()
    task = task_of(open_model(options.model))
    (documents,) = task.read([options.data], "--data").values()
    pairs = list(zip(documents, task.predictions_for(documents), strict=True))
    singletons = task.metadata["singletons"]
    systems = {
        "the model": [task.decide(x, prediction, task.metadata) for x, prediction in pairs],
        "string match, its mentions": [by_string(x, p.clusters, singletons) for x, p in pairs],
        "string match, gold mentions": [by_string(x, x.clusters, singletons) for x in documents],
    }
    for name, answers in systems.items():
        metrics = task.metrics(documents, answers).items()
        print(f"{name}:", ", ".join(f"{key} {x:.1f}" for key, x in metrics if key.endswith("f1")))


if __name__ == "__main__":
    main()
