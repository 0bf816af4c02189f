"""The formats of coreference corpora, which group mentions into clusters."""
