"""A loaded model's `answer` method, and what the commands show of question answering."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.plain_text import write_predictions
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import Text, pair_texts, unwrap_if_single
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Comparison
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.qa.decoding import Answer, decode_answer, ranked_answers
from spanbert_jax.tasks.qa.features import QaState
from spanbert_jax.tasks.qa.metrics import match_scores


def answer(
    predictor: Predictor[QaState],
    questions: Text,
    contexts: Text,
    *,
    top_k: int | None = None,
    threshold: float | None = None,
) -> Any:
    """Return the answer to each question in its passage, or with `top_k` a list of answers."""
    documents = [
        Document(id=str(number), location=f"Question {number}", question=question, text=passage)
        for number, (question, passage) in enumerate(pair_texts(questions, contexts))
    ]
    results: list[Any] = []
    for answers in _best_answers(predictor, documents, 1 if top_k is None else top_k):
        likely = [found for found in answers if found.score >= (threshold or 0)]
        likely = likely or [Answer("", 0, 0, 1 - answers[0].score)]
        results.append(likely[0] if top_k is None else likely)
    return unwrap_if_single(results, questions, contexts)


def predict_files(
    predictor: Predictor[QaState], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Write SQuAD's predictions file or, with `--top-k`, a record of answers for each question."""
    questions = read_input(predictor, source)
    if "top-k" not in flags:
        predict_in_input_format(predictor, questions, output)
        return
    all_answers = _best_answers(predictor, questions, flags["top-k"])
    records = (
        {"id": question.id, "question": question.question, "answers": list(map(vars, answers))}
        for question, answers in zip(questions, all_answers, strict=True)
    )
    write_predictions(output, records, len(questions))


def to_row(prediction: Prediction, context: Context[QaState]) -> dict[str, Any]:
    """Return a question's best answer as the fields of a row, after the two that `score` reads."""
    best = ranked_answers(prediction, context.state.null_threshold)[0]
    return {"index": prediction.document.id, "prediction": best.text} | best.to_dict()


def compare_answers(gold: Document, predicted: Document, _: Context[Any]) -> Iterator[Comparison]:
    """Yield one row that sets a question's gold answers beside the predicted answer."""
    ((text, probability),) = predicted.scores.items()
    is_correct = None if gold.answers is None else bool(match_scores(text, gold.answers)[0])
    gold_answers = gold.answers and list(dict.fromkeys(gold.answers))
    inputs = {"question": gold.question, "context": gold.text}
    yield Comparison(inputs, gold_answers, text, probability, is_correct)


def compare_given_answers(
    first: Document, second: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Yield whether two models' answers to a question match, unless both decline to answer."""
    if any([*(first.answers or ()), *(second.answers or ())]):
        yield from compare_answers(first, second, context)


def trivial_answers(gold: Documents) -> dict[str, list[Document]]:
    """Return the predictions of two baselines that ignore the question."""
    return {
        "answering with the whole passage": [doc.replace(answers=(doc.text,)) for doc in gold],
        "never answering": [doc.replace(answers=()) for doc in gold],
    }


def _best_answers(
    predictor: Predictor[QaState], questions: Documents, count: int
) -> Iterator[list[Answer]]:
    """Yield up to `count` answers for each question, best first."""
    if not (isinstance(count, int | np.integer) and count >= 1):
        raise UserError(f"top_k must be a whole number of at least 1, not {count!r}.")
    context = predictor.context

    def decode(question: Document, windows: Any, outputs: Iterator[Any]) -> Prediction:
        """Decode one question as the task does, but keep the `count` best answer spans."""
        return decode_answer(question, windows, list(outputs), context, count)

    predictions = predictor.stream(questions, len(questions), decode)
    return (ranked_answers(p, context.state.null_threshold)[:count] for p in predictions)


INTERFACE = Interface(
    methods={"answer": answer},
    predict_files=predict_files,
    to_row=to_row,
    compare=compare_answers,
    decisions=compare_given_answers,
    baselines=trivial_answers,
)
