"""Writes one row for each record of an input, to standard output, JSON Lines or Parquet."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from spanbert_jax.formats import writing
from spanbert_jax.prediction.inputs import Item, Items, in_chunks
from spanbert_jax.prediction.parts import Part, Parts, encode_rows
from spanbert_jax.prediction.progress import BadRecords, Progress
from spanbert_jax.prediction.rows import Outcome, predict_chunks, to_row
from spanbert_jax.runtime import outputs, storage, suffixes
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.predict import Predictor

_FATE = "each has a row with its error"


class Share(NamedTuple):
    """This host's place among the hosts that divide a job's chunks between them.

    Attributes:
      number: This host's index.
      hosts: The number of hosts.
      together: Calls a function on every host, and waits until all have returned from it.
    """

    number: int = 0
    hosts: int = 1
    together: Callable[[Callable[[], Any]], Any] = lambda work: work()


def holds_rows(output: storage.Path) -> bool:
    """Return whether an output's suffix asks for JSON Lines or for Parquet."""
    return suffixes.is_parquet(output) or writing.json_type(output, prefers_array=True) == "jsonl"


def print_rows(predictor: Predictor[Any], items: Items) -> None:
    """Write each record's row to standard output as JSON Lines, one chunk at a time."""
    bad_records = BadRecords()
    with contextlib.closing(Progress(items.total)) as progress:
        for _, outcomes in predict_chunks(predictor, enumerate(in_chunks(items.stream))):
            part = _part_of(predictor, outcomes)
            bad_records.add(len(outcomes), part.errors)
            sys.stdout.buffer.write(part.content)
            sys.stdout.buffer.flush()
            progress.advance(len(outcomes))
    _check_not_empty(bad_records.total)
    bad_records.warn(_FATE)


def write_rows(
    predictor: Predictor[Any],
    model_digest: str,
    items: Items,
    output: storage.Path,
    share: Share = Share(),
) -> None:
    """Write each record's row to a file, which appears only once it is complete.

    Until then, the rows are kept in the folder OUTPUT.unfinished. `model_digest` identifies the
    model, so that the rows of another are never used.
    """
    parts = Parts(output.parent / f"{output.name}.unfinished", model_digest)
    names: list[str] = []

    def make_part(outcomes: list[Outcome]) -> Part:
        return _part_of(predictor, outcomes)

    share.together(lambda: names.extend(complete_parts(predictor, items, parts, make_part, share)))
    share.together(lambda: _join(parts, names, output) if share.number == 0 else None)


def complete_parts(
    predictor: Predictor[Any],
    items: Items,
    parts: Parts,
    make_part: Callable[[list[Outcome]], Part],
    share: Share = Share(),
) -> list[str]:
    """Compute this host's parts that are missing, and return the names of all the input's parts.

    Args:
      predictor: The model.
      items: The input.
      parts: Where the parts are kept.
      make_part: Turns the outcomes of a chunk into its part.
      share: Says which chunks are this host's.
    """
    names: list[str] = []
    # Most bad records show while they are read, but the task may refuse others later.
    when_read, when_run = BadRecords(), BadRecords()
    reused = 0

    def chunks_to_do() -> Iterator[tuple[str, list[Item]]]:
        """Yield each chunk that needs the model, with the name of its part."""
        nonlocal reused
        for number, chunk in enumerate(in_chunks(items.stream)):
            when_read.add(len(chunk), [item.error for item in chunk if item.error])
            names.append(name := parts.name_for(number, chunk))
            if name not in parts.found and number % share.hosts == share.number:
                yield name, chunk
                continue
            progress.skip(len(chunk))
            if name in parts.found and (reused := reused + 1) == 1:
                log.info(f"Resuming with the parts that are finished in {parts.folder}.")
            if number % share.hosts == share.number:
                when_run.add(len(chunk), ())

    with contextlib.closing(Progress(items.total)) as progress:
        for name, outcomes in predict_chunks(predictor, chunks_to_do()):
            part = make_part(outcomes)
            when_run.add(len(outcomes), part.errors)
            parts.write(name, part)
            progress.advance(len(outcomes))
    if parts.found and not reused:
        log.info(f"The parts in {parts.folder} were for another model or input, and were not used.")
    return names


def _part_of(predictor: Predictor[Any], outcomes: list[Outcome]) -> Part:
    """Return the rows and the errors of a chunk."""
    rows = (to_row(predictor, *outcome) for outcome in outcomes)
    return Part(encode_rows(rows), [item.error for item, _ in outcomes if item.error])


def _join(parts: Parts, names: list[str], output: storage.Path) -> None:
    """Write the output from its parts, and then delete those."""
    _check_not_empty(len(names))
    bad_records = BadRecords()

    def contents() -> Iterator[bytes]:
        """Yield the rows of each part, and count them anew."""
        nonlocal bad_records
        bad_records = BadRecords()
        for part in parts.read(names):
            bad_records.add(part.content.count(b"\n"), part.errors)
            yield part.content

    if suffixes.is_parquet(output):
        from spanbert_jax.prediction.parquet import to_parquet

        outputs.write_file(output, to_parquet(contents), "parquet")
    else:
        outputs.write_file(output, contents(), "jsonl")
    parts.remove()
    bad_records.warn(_FATE)
    log.info(
        f"Wrote {format_count(bad_records.total - bad_records.count, 'prediction')} to {output}"
    )


def _check_not_empty(count: int) -> None:
    """Refuse an input that had no records."""
    if not count:
        raise UserError("--input is empty. Name a file with examples.")
