"""Upgrades format version 3, which release 0.3.0 wrote."""

from spanbert_jax.config.keys import Settings
from spanbert_jax.migrations.stored import Stored

# The evidence that a linker reads, for each value that the key `linking.cue_set` could have.
# Padding the smaller linker's weights with zeros would not do instead: some of its rules differ,
# and a resumed run would begin to train the padding.
LINKER_EVIDENCE: dict[int, Settings] = {
    1: {
        "linking.word_flags": 2,
        "linking.pair_features": 48,
        "linking.dot_products": 0,
        "linking.link_order": "start",
        "linking.min_initials": 1_000_000,  # It recognised no acronyms.
        "linking.name_strength": 1.0,
        "linking.title_strength": 0,
    },
    2: {
        "linking.word_flags": 8,
        "linking.pair_features": 55,
        "linking.dot_products": 2,
        "linking.link_order": "head",
        "linking.min_initials": 2,
        "linking.name_strength": None,
        "linking.title_strength": 1,
    },
}

# Keys that version 3 lacks, with the values that give its behaviour.
_NEW_KEYS: Settings = {
    "classification.names_as_examples": None,
    "masking.final_rate": None,
    "objective.anchor_weight": 0.0,
    "objective.mlm_weight": 1.0,
    "train.encoder_layers": None,
    "train.folds": None,
    "train.head_dropout": None,
    "train.phases": None,
    "train.sequence_length": None,
    "train.soft_labels": False,
}


def upgrade(stored: Stored) -> None:
    """Upgrade a saved model's config from format version 3 to 4, in place.

    A model keeps its fixed length limits, the validation examples that also occur in its training
    data, and the choices that `train.auto` used to imply.
    """
    task = stored.settings["task"]
    is_automatic = task != "pretrain" and stored.settings.get("train.auto", False)
    stored.keep("train.balance_lengths", is_automatic, None)
    stored.keep("train.tune_threshold", is_automatic, None)
    stored.keep("data.valid_overlap", "keep", "drop")
    if task == "qa":
        stored.keep("qa.max_question_length", 64, None)
        stored.keep("qa.max_answer_length", 30, None)
    if task == "glue":
        stored.keep("data.max_length", 128, None)
    if task == "pretrain" and stored.settings.get("modernbert.window") == 4:  # It is modern:tiny.
        stored.keep("masking.geometric_p", 0.2, 0.6)
        for key, earlier, today in ("train.steps", 1500, 1000), ("train.valid_every", 150, 100):
            if stored.settings.get(key) == earlier and stored.settings["train.epochs"] is None:
                stored.placeholders[key] = today
    _convert_cue_set(stored)
    stored.keep("model.head_layers", [], None)
    stored.keep("train.head_steps", 0, None)
    for key, value in _NEW_KEYS.items():
        stored.settings.setdefault(key, value)


def _convert_cue_set(stored: Stored) -> None:
    """Replace the obsolete key `linking.cue_set` in a saved coreference config, in place.

    That key chose one of two sets of hand-written features for linking mentions. The separate keys
    that now select the same features take its place.
    """
    cue_set = stored.settings.pop("linking.cue_set", None)
    stored.placeholders.pop("linking.cue_set", None)
    if cue_set and stored.settings["coref.method"] == "linking":
        for key, value in LINKER_EVIDENCE[cue_set].items():
            stored.keep(key, value, today=LINKER_EVIDENCE[2][key])
