import numpy as np
import pytest

import spanbert_jax
from spanbert_jax import UserError

TEXT = "Zoë  binds the name to an object."


@pytest.fixture(scope="module")
def model(pretrained):
    return spanbert_jax.load(pretrained)


def test_vectors_are_pooled_from_those_of_encode(model):
    encoded, span = model.encode(TEXT), (TEXT.index("the"), TEXT.index(" to"))
    inside = encoded.vectors[[a < span[1] and b > span[0] for a, b in encoded.offsets]]
    for found, expected in [
        (model.embed(TEXT), encoded.vectors.mean(axis=0)),
        (model.embed([TEXT], pooling="cls"), encoded.vectors[:1]),
        (model.embed(TEXT, [span]), [inside.mean(axis=0)]),
        (model.embed([TEXT], [[span]], pooling="boundaries")[0], [[*inside[0], *inside[-1]]]),
    ]:
        np.testing.assert_allclose(found, np.array(expected, np.float32), atol=1e-5, strict=True)


def test_a_long_text_is_read_to_its_end(model):
    first, second = (f"{TEXT} " * 40 + ending for ending in ("one", "two"))
    assert not np.allclose(*model.embed([first, second]))
    spans = [(0, 3), (len(first) - 3, len(first))]
    early, late = np.abs(np.subtract(*model.embed([first, second], [spans, spans]))).max(axis=1)
    assert early < 1e-5 < 0.1 < late


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spans": [(3, 5)]}, "is blank"),
        ({"spans": [(0, 99)]}, "has 33 characters"),
        ({"spans": (0, 3)}, "must be a list"),
        ({"pooling": "boundaries"}, "one of mean, max, cls"),
    ],
)
def test_wrong_arguments_are_refused(model, options, message):
    with pytest.raises(UserError, match=message):
        model.embed(TEXT, **options)


@pytest.mark.slow
def test_a_texts_vector_equals_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [TEXT, "", "So good 🙂 " * 9]
    expected = SentenceTransformer(name, device="cpu").encode(texts)
    np.testing.assert_allclose(spanbert_jax.load(name).embed(texts), expected, atol=1e-5)
