"""Reads the files of text classification and of GLUE, and writes and reads their predictions."""

import functools
from collections.abc import Callable, Iterable, Sequence

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data import records, tables
from spanbert_jax.document import CorpusInfo, Document, Documents
from spanbert_jax.formats import native, writing
from spanbert_jax.formats.answers import read_answers, write_answers
from spanbert_jax.formats.base import Kind, Source
from spanbert_jax.formats.detection import detect_format
from spanbert_jax.formats.files import DataFile
from spanbert_jax.formats.labels import columns
from spanbert_jax.formats.labels.cells import LabelReader, LabelScheme, join_label_columns
from spanbert_jax.formats.labels.columns import Survey
from spanbert_jax.formats.labels.exports import is_export
from spanbert_jax.formats.labels.glue import BENCHMARKS, official_label
from spanbert_jax.formats.labels.lines import LabelledFiles, predicted_labels
from spanbert_jax.formats.labels.rows import Rows, read_rows
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.formats.report import METADATA_FIELDS, Report
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_MAX_SURVEYED_LABELS = 10_000


class TextFiles(LabelledFiles):
    """The files of the classification task."""

    kind = Kind.LABELS
    state: LabelScheme

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return the unlabelled document of one text or of a pair of texts."""
        pair = texts[1] if len(texts) > 1 else None
        return Document(id=location, location=location, text=texts[0], pair=pair)

    def is_header(self, line: str) -> bool:
        """Return whether a file that starts with this line is a table, rather than plain text."""
        return super().is_header(line) or columns.is_header(line, self.config.classification)

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file is plain text, or a table that is no export and no part of GLUE."""
        if self._is_plain_text(source):
            return True
        if not source.container or self.state.benchmark not in (None, "custom"):
            return False
        fields = source.sample_fields
        if is_export(fields) or native.FORMAT.matches(source):
            return False
        return self.state.benchmark == "custom" or not columns.identify_benchmark(
            _survey_of(fields)
        )

    def text_fields(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the columns of the text and of any second text, as training would choose them."""
        spelling = {name.strip().lower(): name for name in names}
        if self.config.data.text_field != DataConfig.text_field:
            return (self.config.data.text_field,)
        options, count = self.config.classification, self.state.texts
        texts, _ = columns.custom_columns(_survey_of(names), options, count)
        return tuple(spelling[name] for name in texts)

    def parse(self, file: DataFile) -> list[Document]:
        """Read a text classification file or TFDS split, and return a document for each row."""
        source = Source(file.path, self.config, file.needs_labels)
        found = None if file.is_tfds else detect_format(source, Kind.LABELS)
        if found is native.FORMAT:
            return self.with_only_labels(self.read_file(file))
        self.format_titles.add(found.title if found else "TFDS")
        table = _Table(file, source)
        survey = table.survey()
        return [] if survey is None else self._read_table(table, survey)

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Raise an error if predicted labels cannot be written to `path` as a table or JSON."""
        is_honoured = tables.is_table(path) or writing.asks_for_json(path)
        outputs.check_file(path, None if is_honoured else "tsv")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write each document's id and predicted label."""
        write_answers(path, ((document.id, document.label) for document in predicted))

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Return each gold document with its predicted label."""
        rows, benchmark = read_answers(path), BENCHMARKS.get(gold[0].corpus.benchmark)
        for line, _, answer in rows:
            if benchmark and benchmark.labels and not known_label(answer, benchmark.labels):
                raise UserError(
                    f"{path}, line {line}: {answer!r} is not a label. Use one of "
                    f"{', '.join(benchmark.labels)}."
                )
        return predicted_labels(path, (row[1:] for row in rows), gold)

    def _read_table(self, table: "_Table", survey: Survey) -> list[Document]:
        """Choose a table's text and label columns from its `survey`, and read its documents."""
        options, scheme = self.config.classification, self.state
        # A model from elsewhere may be one of GLUE's, unless the user says how to read the file.
        is_imported = scheme.is_known and scheme.benchmark is None and not scheme.multi_label
        is_described = options.text_column or options.pair_column or options.label_column
        if is_imported and not is_described and (name := columns.identify_benchmark(survey)):
            return table.benchmark_documents(survey, name)
        texts, label = columns.custom_columns(survey, options, scheme.texts)
        read_label = LabelReader(survey, label, options, scheme, table.has_semicolons)
        unused = [name for name in survey.columns if name not in (*texts, label, survey.id_column)]
        documents = table.documents(survey, texts, label, read_label, "custom", unused)
        if unused := [name for name in unused if name not in METADATA_FIELDS]:
            counts = (sum(name in document.metadata for document in documents) for name in unused)
            listing = ", ".join(
                f"{name} ({count:,} of {len(documents):,} rows)"
                for name, count in sorted(zip(unused[:30], counts, strict=False))
            )
            log.warning(
                f"{survey.name}: using {' and '.join(texts)} as the text, and ignoring {listing}. "
                "To choose other columns, set classification.text_column, pair_column or "
                "label_column."
            )
        return documents


class GlueFiles(TextFiles):
    """The files of GLUE, whose columns and labels are fixed."""

    def _read_table(self, table: "_Table", survey: Survey) -> list[Document]:
        """Read a table as a file of the GLUE task that is configured, or that its columns show."""
        named = self.state.benchmark if self.config.glue.name == "auto" else self.config.glue.name
        if (name := named or columns.identify_benchmark(survey)) is None:
            raise UserError(
                f"{survey.name} is not one of GLUE's files. For your own labels, use "
                "finetune/classification; or else name the task, as in finetune/glue:rte."
            )
        return table.benchmark_documents(survey, name)


def _survey_of(names: Iterable[str]) -> Survey:
    """Return the survey of unlabelled records whose fields have these names."""
    row = {name.strip().lower(): "" for name in names}
    return Survey("--input", False, list(row), row, {})


class _Table:
    """A file of rows, which is streamed twice: to survey its columns, and to read its documents."""

    def __init__(self, file: DataFile, source: Source) -> None:
        """Prepare to read the rows of the classification file `file` through `source`."""
        self._file, self._source, self._options = file, source, source.config.classification

    def survey(self) -> Survey | None:
        """Scan the file for its column names and the distinct values of likely label columns.

        The result is None if the file has no rows.
        """
        first_row = None
        is_label: dict[str, bool] = {}
        values: dict[str, set[str]] = {}
        for _, row in self._rows(Report()):
            first_row = first_row or row
            for name, cell in row.items():
                if name not in is_label:
                    is_label[name] = columns.may_be_label(name, self._options)
                if is_label[name] and len(values.setdefault(name, set())) < _MAX_SURVEYED_LABELS:
                    values[name].add(cell.strip())
        if first_row is None:
            return None
        file, names = self._file, list(filter(None, is_label))
        tfds_path = str(file.path) if file.is_tfds else None
        return Survey(file.name, file.needs_labels, names, first_row, values, tfds_path)

    def has_semicolons(self) -> bool:
        """Return whether semicolons separate the columns."""
        if self._file.is_tfds or self._source.is_binary or self._source.container in records.JSON:
            return False
        return tables.separator_of(self._source.file) == ";"

    def benchmark_documents(self, survey: Survey, name: str) -> list[Document]:
        """Return the documents of a file of the GLUE task `name`."""
        texts, label = columns.benchmark_columns(survey, name)
        return self.documents(
            survey, texts, label, functools.partial(official_label, name), name, []
        )

    def documents(
        self,
        survey: Survey,
        texts: tuple[str, ...],
        label: str | None,
        read_label: Callable[[str | None, str], str | None],
        benchmark: str,
        metadata: list[str],
    ) -> list[Document]:
        """Read each row of a classification table as a document with its text and label.

        Args:
          survey: The result of the first pass.
          texts: The columns of the text and of any second text.
          label: The column of the label, if there is one.
          read_label: Returns the label that a cell means, given the cell and its location.
          benchmark: The name of the GLUE task, or "custom".
          metadata: The columns to keep as metadata.
        """
        id_column, corpus, report, documents = survey.id_column, CorpusInfo(benchmark), Report(), []
        required = {*texts, id_column} - {None}
        for number, (location, row) in enumerate(self._rows(report)):
            if missing := required - row.keys():
                raise UserError(
                    f"{location}: no field {min(map(str, missing))!r}. Its fields are "
                    f"{', '.join(row)}. Add the missing one."
                )
            text, pair = row[texts[0]], row[texts[1]] if len(texts) > 1 else None
            if not text.strip() and not (pair or "").strip():
                report.add(location, "a row without text is used as it is")
            documents.append(
                Document(
                    id=row[id_column].strip() if id_column else str(number),
                    location=location,
                    text=text,
                    pair=pair,
                    label=read_label(row.get(label or "", "").strip() or None, location),
                    metadata={name: row[name] for name in metadata if row.get(name)},
                    corpus=corpus,
                )
            )
        report.log()
        return documents

    def _rows(self, report: Report) -> Rows:
        """Stream (location, cells by column) for each row, with any 0/1 label columns merged."""
        rows = (
            self._tfds_rows()
            if self._file.is_tfds
            else read_rows(self._source, self._options, report)
        )
        names = (self._options.label_column or "").lower()
        if "," not in names:
            return rows
        return ((location, join_label_columns(row, names, location)) for location, row in rows)

    def _tfds_rows(self) -> Rows:
        """Return the rows of a TFDS split in their original order, which TFDS has shuffled."""
        rows = [
            (location, {name: str(values[0]) for name, values in features.items() if values})
            for location, features in self._file.tfds_records()
        ]
        return iter(sorted(rows, key=lambda item: int(item[1].get("idx", 0))))
