"""Writes a dataset with TFDS's own tools, in either of its file formats."""

import contextlib
import http.server
import io
import threading
import zipfile
from unittest import mock

import numpy as np
import tensorflow_datasets as tfds
from tensorboard.summary.writer.record_writer import RecordWriter

TEXTS = [f"Article {number} is about Zürich." for number in range(30)]

# Otherwise TFDS would look for the data set's metadata online.
tfds.core.utils.gcs_utils._is_gcs_disabled = True


class ExampleArticles(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"title": tfds.features.Text(), "text": tfds.features.Text()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _):
        return {
            "train": self._generate_examples(TEXTS),
            "validation": self._generate_examples(TEXTS[:3]),
        }

    def _generate_examples(self, texts):
        for number, text in enumerate(texts):
            yield number, {"title": "A title", "text": text}


def prepare(data_dir, file_format):
    builder = ExampleArticles(data_dir=data_dir, file_format="array_record")
    builder.download_and_prepare()
    if file_format == "tfrecord":
        _convert_to_tfrecord(builder.data_path)


def _convert_to_tfrecord(folder):
    """TFDS needs TensorFlow to write TFRecord, so TensorBoard's writer frames the records."""
    from array_record.python.array_record_module import ArrayRecordReader

    for path in folder.glob("*.array_record-*"):
        with open(str(path).replace(".array_record", ".tfrecord"), "wb") as file:
            for record in ArrayRecordReader(str(path)).read_all():
                RecordWriter(file).write(record)
        path.unlink()
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))


def prepare_questions(data_dir, record):
    """Write a data set of one record, with the features of tfds:squad."""
    text = tfds.features.Text()
    answers = tfds.features.Sequence({"text": text, "answer_start": np.int32})

    class ExampleQuestions(ExampleArticles):
        def _info(self):
            features = {"id": text, "context": text, "question": text, "answers": answers}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _generate_examples(self, _):
            yield 0, record

    ExampleQuestions(data_dir=data_dir, file_format="array_record").download_and_prepare()


@contextlib.contextmanager
def glue_download(name, files):
    """Serve a zip of `files` on loopback, as the download of TFDS's own builder for the task."""
    from tensorflow_datasets.text import glue

    archive, config = io.BytesIO(), glue.Glue.builder_configs[name]
    with zipfile.ZipFile(archive, "w") as zipped:
        for file_name, content in files.items():
            zipped.writestr(f"{config.data_dir}/{file_name}", content)

    class Download(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(archive.getvalue())

    with http.server.HTTPServer(("127.0.0.1", 0), Download) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with mock.patch.object(config, "data_url", f"http://127.0.0.1:{server.server_port}/a.zip"):
            yield
        server.shutdown()
