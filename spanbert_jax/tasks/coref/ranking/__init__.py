"""The paper's coreference model: each span ranks the spans before it as its antecedents.

Its encoder is fine-tuned. `segments` builds the inputs, `model` has the network and its losses,
`inference` turns its choices into clusters, and `task` ties the parts together.
"""
