"""Records with `sentences` of words. `clusters` has `[first, last]` words of the document, and
PreCo's `mention_clusters` has `[sentence, start, end)`. All count from 0."""

import bisect
import itertools
import json
from collections.abc import Iterator
from typing import Any

from spanbert_jax.data.json_files import check_unicode, field, is_number_pair
from spanbert_jax.document import Clusters, Document
from spanbert_jax.formats.clusters.mentions import clusters_of, genre_in
from spanbert_jax.formats.files import examples_in
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

NAME = "JSON Lines of sentences"


def read(path: InputFile, container: str) -> Iterator[Document]:
    for location, record in examples_in(path, container):
        line = int(location.rpartition(" ")[2])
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
            clusters=_read_preco(record, location)
            if _is_preco(record)
            else read_clusters(record, "clusters", len(words), location),
            speakers=list(itertools.chain(*speakers)) if speakers else None,
            genre=str(genre) if genre else None,
            format=NAME,
            source=record,
            path=str(path),
            word_lines=[line] * (len(words) + 1),
            is_named=bool(name),
        )


def written(document: Document, clusters: Clusters, number: int) -> str:
    record = {name: x for name, x in document.source.items() if name != "predicted_clusters"}
    if _is_preco(record):
        starts = list(itertools.accumulate(map(len, record["sentences"]), initial=0))

        def triple(start: int, end: int) -> list[int]:
            sentence = bisect.bisect_right(starts, start) - 1
            return [sentence, start - starts[sentence], end - starts[sentence]]

        record["mention_clusters"] = [[triple(*span) for span in own] for own in clusters]
    else:
        record["clusters"] = [[[start, end - 1] for start, end in own] for own in clusters]
    return json.dumps(record, default=str) + "\n"


def read_clusters(record: dict[str, Any], name: str, words: int, location: str) -> Clusters | None:
    if record.get(name) is None:
        return None
    mentions = []
    for number, cluster in enumerate(field(record, name, list, location)):
        for pair in cluster if isinstance(cluster, list) else [cluster]:
            if not (is_number_pair(pair) and 0 <= pair[0] <= pair[1] < words):
                raise UserError(
                    f"{location}: {name!r} holds {str(pair)[:40]}. Give lists of [first, last] "
                    f"pairs of words, with 0 <= first <= last < {words}."
                )
            mentions.append((number, (pair[0], pair[1] + 1)))
    return clusters_of(mentions, location)


def _is_preco(record: dict[str, Any]) -> bool:
    return record.get("mention_clusters") is not None and record.get("clusters") is None


def _read_preco(record: dict[str, Any], location: str) -> Clusters:
    sizes, mentions = list(map(len, record["sentences"])), []
    starts = list(itertools.accumulate(sizes, initial=0))
    for number, cluster in enumerate(field(record, "mention_clusters", list, location)):
        for x in cluster if isinstance(cluster, list) else [cluster]:
            is_triple = isinstance(x, list) and list(map(type, x)) == [int] * 3
            if not (is_triple and 0 <= x[0] < len(sizes) and 0 <= x[1] < x[2] <= sizes[x[0]]):
                raise UserError(
                    f"{location}: 'mention_clusters' holds {str(x)[:40]}. Give lists of "
                    "[sentence, start, end] within a sentence, from 0, with the end left out."
                )
            mentions.append((number, (starts[x[0]] + x[1], starts[x[0]] + x[2])))
    return clusters_of(mentions, location)


def _by_sentence(record: dict[str, Any], name: str, location: str) -> list[list[str]]:
    sentences = field(record, name, list, location)
    for sentence in sentences:
        if not (isinstance(sentence, list) and all(isinstance(x, str) for x in sentence)):
            raise UserError(f"{location}: {name!r} must be a list of lists of strings. Repair it.")
        check_unicode("".join(sentence), location)
    return sentences
