"""The linker: a coreference model that detects mentions and links each to a whole cluster.

It reads word vectors from a frozen encoder (`vectors`), detects mentions (`detection`), describes
them with rule-based cues (`cues`, `pairs`), and assigns them to clusters one at a time
(`programs`). `model` has the neural network, and `task` ties the parts together.
"""
