"""SpanBERT's pre-training: span masking, with masked language modelling and the boundary objective.

Read `objective.py` first. It masks a sequence with `spanbert_jax.masking` (section 3.1 of the
paper), encodes it, and sums the weighted losses. Each loss has one module:

- `mlm.py`: masked language modelling predicts a masked token from the output at its position.
- `sbo.py`: the span boundary objective predicts it from the two ends of its span (section 3.2).
- `nsp.py`: BERT's next-sentence prediction, which the paper removes (section 3.3).
- `selection.py`: span selection, which is not in the paper, and is used to adapt an encoder.
- `anchor.py`: a pull towards the starting model's outputs, which is not in the paper either.

`loss.py` says what a loss is given and what it returns, for these five and for a user's, and
`context.py` lets a loss build or load a second network. `inputs/` turns a corpus into sequences,
and `inference/` is what a loaded model can do without fine-tuning.
"""
