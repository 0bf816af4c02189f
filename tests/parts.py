"""Calls the methods of a fine-tuning task one by one."""

from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.tasks.creation import compute_metrics, files_of, learn_metadata, update_context


def documents_in(task, path, key="--data", labelled=True):
    return all_documents(read_files(files_of(task), [str(path)], key, labelled))


def annotated(documents, name, values):
    pairs = zip(documents, values, strict=True)
    return [document.replace(**{name: value}) for document, value in pairs]


def metrics_of(task, gold, name, values):
    return compute_metrics(task, gold, annotated(gold, name, values))


def encoded(task, documents, tokenizer, with_targets=False):
    update_context(task, known_tokenizer=tokenizer)
    return task.encode_documents(documents, with_targets)


def learn(task, documents, tokenizer=None):
    """Let the task learn its metadata, and return its tokenizer afterwards."""
    update_context(task, known_tokenizer=tokenizer)
    learn_metadata(task, documents)
    return task.context.known_tokenizer
