"""A model card's examples run, and transformers refuses a head that it has no class for."""

import re

import numpy as np
import pytest

import spanbert_jax
from tests.harness import ROOT, run_here
from tests.stored.test_stored import V1_TASKS, V2, V2_SAMPLES

pytestmark = pytest.mark.slow

OWN_TASK = ROOT / "examples/own_task.py"


def run_card(folder):
    """Run the examples of a model card, and return what each prints."""
    card, shown = (folder / "README.md").read_text(), []
    names = {"FOLDER": str(folder), "THE_FILE_OF_ITS_TASK": OWN_TASK, "print": shown.append}
    for example in re.findall(r"```python\n(.*?)```", card, re.DOTALL):
        exec(example, dict(names))
    return shown


@pytest.mark.parametrize("sample", V2_SAMPLES)
def test_the_examples_run_and_a_missing_head_is_refused(sample, tmp_path, capsys):
    import transformers

    assert run_here("export", f"--model={V2 / sample / 'export'}", f"--output={tmp_path}") == 0
    is_missing = sample in ("entities", "linker", "ranker", "punctuation")
    for text in (capsys.readouterr().err, (tmp_path / "README.md").read_text()):
        assert ("transformers has no class for the head" in text) == is_missing
    _, from_transformers = run_card(tmp_path)
    assert from_transformers.isfinite().all()
    for head in ("TokenClassification", "SequenceClassification", "QuestionAnswering") * is_missing:
        with pytest.raises(RuntimeError, match="mismatch"):
            getattr(transformers, f"AutoModelFor{head}").from_pretrained(tmp_path)


@pytest.mark.parametrize("model", [V2 / "relation", V1_TASKS / "relation_sentencepiece"])
def test_both_examples_of_a_relation_models_card_give_the_same_probabilities(model, tmp_path):
    assert run_here("export", f"--model={model / 'export'}", f"--output={tmp_path}") == 0
    ours, logits = run_card(tmp_path)
    from_transformers = logits.detach().softmax(-1)[0].sort().values
    assert np.sort(list(ours.probabilities.values())) == pytest.approx(from_transformers, abs=1e-4)


def test_the_example_of_an_onnx_export_runs(tmp_path):
    model = V2 / "qa/export"
    assert run_here("export", f"--model={model}", f"--output={tmp_path}", "--format=onnx") == 0
    (answer,) = run_card(tmp_path)
    question, passage = re.findall(r'"(.*?)"', (tmp_path / "README.md").read_text())
    assert answer.text == spanbert_jax.load(model).answer(question, passage).text
