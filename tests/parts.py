"""Calls the methods of a fine-tuning task one by one."""

from spanbert_jax.runtime import storage
from spanbert_jax.tasks.creation import compute_metrics, create_task, files_of, update_context
from spanbert_jax.tasks.reading import all_documents, read_files


def documents_in(task, path, key="--data", labelled=True):
    return all_documents(read_files(files_of(task), [str(path)], key, labelled))


def annotated(documents, name, values):
    return [x.replace(**{name: value}) for x, value in zip(documents, values, strict=True)]


def metrics_of(task, gold, name, values):
    return compute_metrics(task, gold, annotated(gold, name, values))


def encoded(task, documents, tokenizer, with_targets=False):
    update_context(task, known_tokenizer=tokenizer)
    return task.encode_documents(documents, with_targets)


def write(task, path, documents):
    files_of(task).write(storage.as_path(path), documents)
    return path
