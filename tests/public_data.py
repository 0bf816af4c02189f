"""The beginnings of the test data, laid out as the sources that the manual names have them."""

import csv
import json
import re
import subprocess

from tests.saving import save_records


def write_litbank(real_data, folder, lines=100):
    """A repository of three novels. The first is one that the examples validate on."""
    for source, target in {
        "text/books/train": "original",
        "entities/litbank/train": "entities/tsv",
        "coref/litbank/train": "coref/conll",
    }.items():
        (folder / target).mkdir(parents=True)
        for number in (932, 105, 1342):
            (path,) = real_data.glob(f"{source}/{number}_*")
            kept = path.read_bytes().splitlines(keepends=True)
            kept = kept[:lines] if target == "original" else kept
            (folder / target / path.name).write_bytes(b"".join(kept))
    _commit(folder)


def write_biomedical(real_data, folder, sentences=150):
    (target := folder / "data/BC5CDR-IOB").mkdir(parents=True)
    for path in (real_data / "entities/bc5cdr").glob("*.tsv"):
        (target / path.name).write_text("\n\n".join(path.read_text().split("\n\n")[:sentences]))
    _commit(folder)


def write_gum(real_data, folder):
    """One document of each genre."""
    (target := folder / "coref/ontogum/conll").mkdir(parents=True)
    for path in sorted(real_data.glob("coref/ontogum*/dev/*"))[::2]:
        (target / path.name).write_bytes(path.read_bytes())
    _commit(folder)


def write_gap(real_data, folder, lines=20):
    folder.mkdir(parents=True)
    for path in real_data.glob("coref/gap/*.tsv"):
        (folder / path.name).write_bytes(b"".join(path.read_bytes().splitlines(True)[:lines]))
    _commit(folder)


def _commit(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


def write_hub_datasets(real_data, folder, count=60):
    def save(place, split, records, **labels):
        features = {key: {"_type": "ClassLabel", "names": x} for key, x in labels.items()}
        save_records(folder / place / f"{split}-00000-of-00001.parquet", records[:count], features)

    for name, split in {"train": "train", "dev": "validation", "test": "test"}.items():
        if name != "test":
            questions = _questions(real_data / f"qa/squad1/{name}.json")
            save("rajpurkar/squad/plain_text", split, questions)
        sentences = [
            {"sentence": x["sentence"], "label": int(x.get("label", -1)), "idx": n}
            for n, x in _rows(real_data / f"glue/SST-2/{name}.tsv")
        ]
        save("nyu-mll/glue/sst2", split, sentences, label=["negative", "positive"])
        pairs = [
            {key: x[key] for key in ("sentence1", "sentence2")}
            | {"label": float(x.get("score", -1)), "idx": n}
            for n, x in _rows(real_data / f"glue/STS-B/{name}.tsv")
        ]
        save("nyu-mll/glue/stsb", split, pairs)

    text = (real_data / "relation/semeval2010_task8/TRAIN_FILE.TXT").read_text()
    found = re.findall(r'^\d+\t"(.*)"\n(.*)', text, re.MULTILINE)
    names = sorted({name for _, name in found})
    relations = [{"sentence": x, "relation": names.index(name)} for x, name in found]
    save("SemEvalWorkshop/sem_eval_2010_task_8/data", "train", relations, relation=names)


def _questions(path):
    article = json.loads(path.read_text())["data"][0]
    return [
        {
            "id": entry["id"],
            "title": article["title"],
            "context": paragraph["context"],
            "question": entry["question"],
            "answers": {
                key: [answer[key] for answer in entry["answers"]]
                for key in ("text", "answer_start")
            },
        }
        for paragraph in article["paragraphs"]
        for entry in paragraph["qas"][:2]
    ]


def _rows(path):
    lines = path.read_text().splitlines()
    return enumerate(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
