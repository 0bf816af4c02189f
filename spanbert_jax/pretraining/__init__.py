"""Pre-training with span masking and the span boundary objective."""
