"""Named entity recognition: typed spans, flat or nested."""
