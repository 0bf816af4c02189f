"""The formats of texts with typed spans, which may also have relations and clusters."""
