"""JSON Lines with `sentences` of words, and `clusters` of `[first, last]` words, counted from 0."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import field
from spanbert_jax.tasks.coref.documents import Clusters, Document, clusters_of, genre_in

NAME = "JSON Lines of sentences"


def read(path: storage.Path) -> Iterator[Document]:
    for line, record in text_files.read_json_lines(path):
        location = f"{path}, line {line}"
        if "subtoken_map" in record:
            raise UserError(f"{location}: its sentences are already cut into pieces. Give words.")
        sentences = _by_sentence(record, "sentences", location)
        words = list(itertools.chain(*sentences))
        speakers = _by_sentence(record, "speakers", location) if record.get("speakers") else None
        if speakers and list(map(len, speakers)) != list(map(len, sentences)):
            raise UserError(f"{location}: 'speakers' must have one name for each word. Repair it.")
        name = str(record.get("doc_key", record.get("id", "")))
        genre = record.get("genre") or genre_in(name)
        starts = set(itertools.accumulate(map(len, sentences), initial=0)) - {len(words)}
        yield Document(
            id=name or path.name.partition(".")[0],
            location=location,
            words=words,
            sentence_starts=sorted(starts),
            clusters=read_clusters(record, "clusters", len(words), location),
            speakers=speakers and list(itertools.chain(*speakers)),  # type: ignore[arg-type]
            genre=str(genre) if genre else None,
            format=NAME,
            source=record,
            path=str(path),
            word_lines=[line] * (len(words) + 1),
            is_named=bool(name),
        )


def written(document: Document, clusters: Clusters, number: int) -> str:
    record = {name: x for name, x in document.source.items() if name != "predicted_clusters"}
    record["clusters"] = [[[start, end - 1] for start, end in cluster] for cluster in clusters]
    return json.dumps(record) + "\n"


def read_clusters(record: dict[str, Any], name: str, words: int, location: str) -> Clusters | None:
    if record.get(name) is None:
        return None
    mentions = []
    for number, cluster in enumerate(field(record, name, list, location)):
        for pair in cluster if isinstance(cluster, list) else [cluster]:
            if not (text_files.is_number_pair(pair) and 0 <= pair[0] <= pair[1] < words):
                raise UserError(
                    f"{location}: {name!r} holds {str(pair)[:40]}. Give lists of [first, last] "
                    f"pairs of words, with 0 <= first <= last < {words}."
                )
            mentions.append((number, (pair[0], pair[1] + 1)))
    return clusters_of(mentions, location)


def _by_sentence(record: dict[str, Any], name: str, location: str) -> list[list[str]]:
    sentences = field(record, name, list, location)
    for sentence in sentences:
        if not (isinstance(sentence, list) and all(isinstance(x, str) for x in sentence)):
            raise UserError(f"{location}: {name!r} must be a list of lists of strings. Repair it.")
        text_files.check_unicode("".join(sentence), location)
    return sentences
