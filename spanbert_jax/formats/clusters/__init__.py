"""Words with clusters of mentions: CoNLL-2012, CorefUD and JSON Lines."""
