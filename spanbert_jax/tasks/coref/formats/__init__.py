"""CoNLL-2012, CorefUD and JSON Lines. Each module has `read` and `written`."""
