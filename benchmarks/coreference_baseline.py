"""Compares a coreference model's CoNLL F1 with that of linking mentions that have equal words.

python -m benchmarks.coreference_baseline --model=WORKDIR --data=CORPUS
"""

import argparse
from collections.abc import Iterable
from itertools import chain

from spanbert_jax.document import Document, Edges
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.tasks.coref.words import mention_confidences, with_predictions, word_clusters
from spanbert_jax.tasks.creation import compute_metrics
from spanbert_jax.tasks.loading import load_predictor


def cluster_by_string(document: Document, spans: Iterable[Edges], singletons: bool) -> Document:
    """Return the document with the spans of equal words as clusters, and singletons if wanted."""
    mentions = [(document.text[slice(*span)].lower(), span) for span in spans]
    clusters = [cluster for cluster in clusters_of(mentions, "") if singletons or len(cluster) > 1]
    return with_predictions(document, clusters, {})


def main() -> None:
    """Print the F1 scores of the model and of two string-matching baselines."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    options = parser.parse_args()
    predictor = load_predictor(read_pretrained(options.model))
    gold = all_documents(read_files(predictor.files, [options.data], "--data"))
    singletons = predictor.context.state.singletons
    predicted = [prediction.document for prediction in predictor(gold)]
    systems = {
        "the model": predicted,
        # The model's mentions include its singletons, whether or not the corpus marks those.
        "string match, its mentions": [
            cluster_by_string(document, mention_confidences(document), singletons)
            for document in predicted
        ],
        "string match, gold mentions": [
            cluster_by_string(document, chain(*word_clusters(document) or []), singletons)
            for document in gold
        ],
    }
    for system, documents in systems.items():
        metrics = compute_metrics(predictor.task, gold, documents)
        scores = (f"{name} {value:.1f}" for name, value in metrics.items() if name.endswith("f1"))
        print(f"{system}:", ", ".join(scores))


if __name__ == "__main__":
    main()
