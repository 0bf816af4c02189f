"""Calls a fine-tuning task's parts one by one."""

from spanbert_jax.runtime import storage
from spanbert_jax.tasks.finetuning.predictor import joined
from spanbert_jax.tasks.finetuning.reading import read_files


def documents_in(task, path, key="--data", labelled=True):
    return joined(read_files(task.files, [str(path)], key, labelled))


def annotated(documents, name, values):
    return [x.replace(**{name: value}) for x, value in zip(documents, values, strict=True)]


def metrics_of(task, gold, name, values):
    return task.parts.metrics(gold, annotated(gold, name, values), task.context)


def encoded(task, documents, tokenizer, with_targets=False):
    return task.parts.encode(documents, task.context, tokenizer, with_targets)


def head_of(task):
    (head,) = task.parts.method(task.context).heads
    return head


def write(task, path, documents):
    task.files.write(storage.as_path(path), documents)
    return path
