"""Records with a text and `clusters` that count characters, as `predict` writes for plain text."""

from spanbert_jax.data.json_files import required_field
from spanbert_jax.formats.base import (
    NESTED_CONTAINERS,
    Format,
    Kind,
    Parsed,
    Source,
    rewrite_records,
)
from spanbert_jax.formats.clusters.mentions import document_of_text
from spanbert_jax.formats.entities import coverage
from spanbert_jax.formats.entities.character_spans import cluster_fields, read_clusters
from spanbert_jax.formats.report import FieldAudit

_FIELDS = {"id", "clusters", "replaced"}
_FIELDS |= {
    "entities",
    "spans",
    "relations",
    "answer",
    *coverage.FIELDS,
}  # These belong to other tasks.


def read(source: Source) -> Parsed:
    """Read records with a text and coreference `clusters` of character offsets, as documents."""
    text_field, documents = source.config.data.text_field, []
    audit = FieldAudit(source.report, source.needs_labels, _FIELDS | {text_field}, {"source"})
    for number, (location, record) in enumerate(source.objects()):
        text = required_field(record, text_field, str, location)
        documents.append(
            document_of_text(text, location).replace(
                id=str(record.get("id", number)),
                clusters=read_clusters(record, text, location),
                metadata=audit.metadata(record, location),
            )
        )
    rewrite = rewrite_records(source, lambda record, document: record | cluster_fields(document))
    return Parsed(documents, rewrite, has_ids="id" in source.sample_fields)


FORMAT = Format(
    "texts",
    "records with a text and clusters of character offsets",
    Kind.CLUSTERS,
    matches=lambda source: (
        {source.config.data.text_field, "clusters"} <= source.sample_fields.keys()
    ),
    read=read,
    containers=NESTED_CONTAINERS,
)
