"""Each optional extra works in an environment that has no other."""

import importlib.metadata
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.harness import ROOT
from tests.stored.samples import STORED

pytestmark = pytest.mark.slow

CONLLU = "1\tAnn\t_\t_\t_\t_\t_\t_\t_\tname=B-PER\n2\tleft\t_\t_\t_\t_\t_\t_\t_\tname=O\n\n"
PROGRAMS = {
    "beam": f"""
from spanbert_jax.beam import ModelHandler
handler = ModelHandler("{STORED}/v2/entities/export")
(result,) = handler.run_inference(["the name not 2 of"], handler.load_model())
assert result.inference["entities"]
""",
    "conllu": f"""
open("a.conllu", "w").write({CONLLU!r})
main(["convert", "--input=a.conllu", "--output=a.jsonl", "--format=doccano"])
assert "PER" in open("a.jsonl").read()
""",
    "onnx": f"""
main(["export", "--model={STORED}/v2/entities/export", "--output=served", "--format=onnx"])
assert spanbert_jax.load("served").tag("the name not 2 of")
""",
    "spacy": f"""
import spacy
nlp = spacy.blank("en")
nlp.add_pipe("spanbert", config={{"model": "{STORED}/v2/entities/export"}})
assert nlp("the name not 2 of").ents
""",
    "torch": f"""
import os, shutil, safetensors.torch, torch
shutil.copytree("{STORED}/v2/bert/export", "pickled")
torch.save(safetensors.torch.load_file("pickled/model.safetensors"), "pickled/pytorch_model.bin")
os.remove("pickled/model.safetensors")
assert spanbert_jax.load("pickled").encode("the name").tokens
""",
}
# These need an accelerator's libraries, or are for developing the project.
OTHER_EXTRAS = {"cuda", "tpu", "test", "dev", "docs"}


def required_distributions(name, extras, found):
    """Adds a distribution and all that pip would install for it to `found`."""
    for extra in {"", *extras} - found.setdefault(canonicalize_name(name), set()):
        found[canonicalize_name(name)].add(extra)
        for requirement in map(Requirement, importlib.metadata.requires(name) or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                required_distributions(requirement.name, requirement.extras, found)
    return found


def test_every_extra_has_a_program():
    declared = importlib.metadata.metadata("spanbert-jax").get_all("Provides-Extra")
    assert set(declared) == PROGRAMS.keys() | OTHER_EXTRAS


@pytest.mark.parametrize("extra", PROGRAMS)
def test_an_extra_works_when_it_is_the_only_one_installed(extra, tmp_path):
    packages = tmp_path / "packages"
    packages.mkdir()
    for name in required_distributions("spanbert-jax", [extra], {}):
        distribution = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).is_symlink():
                (packages / top).symlink_to(distribution.locate_file(top))
    program = f"import sys; sys.path += {[str(packages), str(ROOT)]}\n"
    program += "import spanbert_jax; from spanbert_jax.cli.main import main\n" + PROGRAMS[extra]
    # With -S and -E, Python sees no installed package but those that were linked above.
    done = subprocess.run(
        [sys.executable, "-S", "-E", "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
