"""Scores a model in float32, in our int8 export, and in ONNX Runtime's own dynamic quantisation.

    python -m benchmarks.int8 --model=runs/entities --calibration=train.txt --dev=dev.txt

The export is calibrated and checked on the first file, and all three are scored on the second.
"""

import argparse
import tempfile

from onnxruntime.quantization import quantize_dynamic

from spanbert_jax import trained
from spanbert_jax.api import open_model
from spanbert_jax.cli.main import main as spanbert


def score(model: str, dev: str) -> float:
    """Return a model's accuracy on a file, or its F1 if it finds entities."""
    metrics = trained.evaluate(trained.open_for_input(open_model(model), dev), dev)
    return metrics.get("accuracy", metrics.get("f1"))


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--calibration", "--dev"):
        parser.add_argument(name, required=True)
    options = parser.parse_args()
    export = ["export", f"--model={options.model}", "--format=onnx"]
    with tempfile.TemporaryDirectory() as folder:
        spanbert(
            [*export, f"--output={folder}/ours", "--quantize=int8", f"--data={options.calibration}"]
        )
        spanbert([*export, f"--output={folder}/plain"])
        scores = {"float32": score(f"{folder}/plain", options.dev)}
        scores["our int8"] = score(f"{folder}/ours", options.dev)
        # With all eight bits, its sums would overflow on a processor without VNNI.
        graph = f"{folder}/plain/heads.onnx"
        quantize_dynamic(graph, graph, ["MatMul"], per_channel=True, reduce_range=True)
        scores["ONNX Runtime's int8"] = score(f"{folder}/plain", options.dev)
    print(", ".join(f"{name} {value:.2f}" for name, value in scores.items()))


if __name__ == "__main__":
    main()
