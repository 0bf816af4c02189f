"""With fixed seeds, every kind of run begins with the losses that it had in release 0.3.0."""

import json

import pytest

from tests.stored.record import first_losses
from tests.stored.samples import STORED

SAMPLES = STORED / "v3_final"
RECORDED = json.loads((SAMPLES / "first_losses.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_the_first_losses_equal_the_recorded_ones(name, tmp_path, monkeypatch):
    """The runs use dropout and float32, so only rounding differs between processors."""
    monkeypatch.chdir(SAMPLES)
    expected = [pytest.approx(step, rel=1e-4) for step in RECORDED[name]]
    assert first_losses(name, tmp_path / "run") == expected
