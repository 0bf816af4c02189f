"""The commands that take a pile of unlabelled text: `suggest` and `distil`."""

import argparse
import dataclasses
import json

from spanbert_jax.api import open_model
from spanbert_jax.cli.models import open_model_from_flags, with_input_settings
from spanbert_jax.data.record_stream import STANDARD_STREAM
from spanbert_jax.formats import review
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.labelling import suggesting
from spanbert_jax.labelling.known_names import Terms, read_class_names
from spanbert_jax.labelling.pile import with_pile_layout
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError


def suggest(arguments: argparse.Namespace) -> None:
    """Run `spanbert suggest`: write the texts that are most worth labelling next."""
    request = suggesting.Request(arguments.input, arguments.count, arguments.exclude)
    output = storage.as_path(arguments.output)
    tool = arguments.format or ("label_studio" if output.suffix.lower() == ".json" else "jsonl")
    # Opening a model can be slow, so mistakes in the other flags are reported first.
    terms = Terms(arguments.terms) if arguments.terms else None
    classes = read_class_names(arguments.labels) if arguments.labels else []
    review.check_output(output, tool, is_for_classes=bool(classes))
    if request.pile != STANDARD_STREAM:
        files_of(request.pile)
    for name in request.exclude:
        files_of(name, key="--exclude")

    model = open_model_from_flags(arguments)
    model = dataclasses.replace(model, config=with_pile_layout(model.config, request.pile))
    if model.config.is_pretraining:
        log.info(f"{model.name} is a plain encoder, so the texts are chosen for their variety.")
        suggestions = suggesting.suggest_by_variety(model, request, terms, classes)
    elif terms or classes:
        raise UserError(
            f"--terms and --labels are for a plain encoder, but {model.name} is fine-tuned and "
            "makes its own suggestions. Leave the flag out."
        )
    else:
        review.check_output(output, tool, is_for_classes=suggesting.classifies(model))
        suggestions = suggesting.suggest_by_doubt(model, request)
    review.write(output, tool, suggestions)
    log.info(f"Wrote {format_count(len(suggestions.documents), 'text')} to {output}")
    if tool == "label_studio":
        log.info(f"The labelling config for Label Studio is {review.config_path(output)}")


def distil(arguments: argparse.Namespace) -> None:
    """Run `spanbert distil`: train a student on a teacher's labels, and compare the two."""
    from spanbert_jax.labelling import distilling  # `suggest` runs an ONNX export without JAX.
    from spanbert_jax.training.workdir import Workdir

    if arguments.input == STANDARD_STREAM:
        raise UserError(
            "distil reads the pile more than once. Save it, and give its path as --input."
        )
    files_of(arguments.input)
    teacher = with_input_settings(open_model(arguments.teacher), arguments, {})
    overrides = {"data.document_break": "line"} if arguments.lines else {}
    config = distilling.student_config(teacher, arguments.student, overrides | arguments.overrides)
    result = distilling.distil(teacher, config, arguments.input, Workdir(arguments.workdir))
    for role in ("teacher", "student"):
        score, rate, parameters = result[role].values()
        size = f", {parameters / 1e6:,.1f}M parameters" if parameters else ""
        log.info(
            f"The {role}: {result['metric']} {score:.1f} on {result['scored_on']}, {rate:,.0f} "
            f"texts a second{size}."
        )
    print(json.dumps(result))
