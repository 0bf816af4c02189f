"""spaCy finds the component by its name, and it annotates a Doc as the model's methods do."""

import functools
import json
import shutil

import pytest

import spanbert_jax
from tests.stored.samples import STORED
from tests.stored.test_stored import V2

pytestmark = pytest.mark.slow


@functools.cache
def loaded(sample):
    return spanbert_jax.load(V2 / sample / "export")


def pipeline(sample):
    import spacy

    nlp, folder = spacy.blank("en"), V2 / sample / "export"
    nlp.add_pipe("spanbert", config={"model": str(folder)})
    return nlp, loaded(sample)


def texts_of(name):
    return [json.loads(x)["text"] for x in (V2 / "data" / name).read_text().splitlines()[:9]]


def test_entities_fill_the_spans_and_those_that_do_not_overlap_the_ents(tmp_path):
    import spacy

    (nlp, model), texts = pipeline("entities"), [*texts_of("entities.jsonl"), ""]
    nlp.to_disk(tmp_path)
    docs = list(spacy.load(tmp_path).pipe(texts, batch_size=4))
    assert any(doc.ents for doc in docs)
    for doc, entities in zip(docs, model.tag(texts), strict=True):
        spans = doc.spans["spanbert"]
        assert [(x.start_char, x.end_char, x.label_) for x in spans] == [
            (x.start, x.end, x.label) for x in entities
        ]
        assert list(doc.ents) == spacy.util.filter_spans(spans)
        assert spans.attrs["scores"] == pytest.approx([x.score for x in entities], abs=1e-4)


def test_the_entities_of_an_earlier_component_are_kept():
    (nlp, model), text = pipeline("entities"), " ".join(texts_of("entities.jsonl"))
    ruler = nlp.add_pipe("entity_ruler", first=True)
    ruler.add_patterns([{"label": "RULE", "pattern": model.tag(text)[0].text}])
    doc = nlp(text)
    assert doc.ents[0].label_ == "RULE" != doc.spans["spanbert"][0].label_


def test_classes_fill_the_cats():
    (nlp, model), (text, *_) = pipeline("classification"), texts_of("label_sets.jsonl")
    assert nlp(text).cats == model.classify(text).probabilities


def test_each_cluster_is_a_span_group():
    (nlp, model), text = pipeline("linker"), (V2 / "data/story.txt").read_text()
    expected = [[x.text for x in cluster] for cluster in model.resolve(nlp.make_doc(text)).clusters]
    doc = nlp(text)
    assert [[span.text for span in group] for group in doc.spans.values()] == expected
    assert "coref_clusters_1" in doc.spans


@pytest.mark.parametrize("sample", ["qa", "bert", "relation"])
def test_a_model_with_nothing_to_fill_is_refused(sample):
    with pytest.raises(spanbert_jax.UserError, match="nothing to put into a Doc"):
        pipeline(sample)[0]("the name")


@pytest.mark.parametrize("kind", ["export", "onnx"])
def test_a_saved_pipeline_needs_no_other_folder_and_runs_in_several_processes(kind, tmp_path):
    import spacy

    original = shutil.copytree(STORED / "v3_final/entities" / kind, tmp_path / "original")
    nlp, texts = spacy.blank("en"), texts_of("entities.jsonl")
    nlp.add_pipe("spanbert", config={"model": str(original)})
    expected = [[(x.text, x.label_) for x in doc.ents] for doc in nlp.pipe(texts)]
    nlp.to_disk(tmp_path / "saved")
    shutil.rmtree(original)
    moved = spacy.load((tmp_path / "saved").rename(tmp_path / "moved"))
    moved.to_disk(tmp_path / "moved")  # Saving a pipeline over itself must keep its model.
    assert any(expected)
    for processes in (1, 2):
        docs = moved.pipe(texts, n_process=processes, batch_size=2)
        assert [[(x.text, x.label_) for x in doc.ents] for doc in docs] == expected
