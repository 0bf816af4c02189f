"""The paper's ablations: large, 1.2M steps.

ablations.py:NAME is one row, for `spanbert train`. Without a name it is all seven, for
`spanbert sweep`, fine-tuned on those of the paper's tasks whose data you name.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError, load_config

# For each ablation: the masking scheme, whether to use two sequences with NSP, and whether to use
# SBO.
ROWS = {
    "subword": ("subword", True, False),
    "whole_word": ("whole_word", True, False),
    "named_entity": ("named_entity", True, False),
    "noun_phrase": ("noun_phrase", True, False),
    "spans": ("spans", True, False),
    "spans_1seq": ("spans", False, False),
    "spans_1seq_sbo": ("spans", False, True),
}
TASKS = {
    "squad": "finetune/qa:paper",
    "newsqa": "finetune/qa:paper",
    "triviaqa": "finetune/qa:paper",
    "coref": "finetune/coref:large",
    "mnli": "finetune/glue:mnli:paper",
    "qnli": "finetune/glue:qnli:paper",
}


def get_config(name: str | None = None) -> ConfigDict:
    """Return the config of one ablation, or without a name the sweep over all of them."""
    if name is None:
        sweep = ConfigDict()
        sweep.seeds = [0]
        sweep.variants, sweep.tasks = ConfigDict(sort_keys=False), ConfigDict(sort_keys=False)
        for row in ROWS:
            sweep.variants[row] = get_config(row)
        for task, recipe in TASKS.items():
            sweep.tasks[task] = load_config(recipe)
        return sweep
    if name not in ROWS:
        raise UserError(f"There is no ablation {name!r}. Choose one of {', '.join(ROWS)}.")
    config = load_config("large")
    config.masking.scheme, config.objective.nsp, config.objective.sbo = ROWS[name]
    config.train.steps = 1_200_000
    return config
