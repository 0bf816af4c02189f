"""The paper's method: each span ranks the spans before it, and the encoder is fine-tuned."""
