"""One `Document`, and the formats that it is read from and written to. Nothing here needs JAX."""
