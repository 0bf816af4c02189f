"""Upgrades format version 2, which release 0.2.0 wrote."""

from spanbert_jax.config.keys import Settings
from spanbert_jax.migrations.stored import Stored

# Today's recipes leave these keys unset and choose them from the data. A run keeps its values.
_AUTOMATIC_KEYS = (
    "train.batch_size",
    "train.steps",
    "train.epochs",
    "train.learning_rate",
    "train.head_learning_rate",
)
# The word lists with which every linker of version 2 was trained.
_WORD_LISTS = {
    "me": "i me mine my myself",
    "you": "thee thine thou thy thyself ye you your yours yourself yourselves",
    "we": "our ours ourselves us we",
    "he": "he him himself his",
    "she": "her hers herself she",
    "it": "it its itself",
    "they": "their theirs them themselves they",
    "this": "here that there these this those",
    "possessives": "her his its my our their thy your",
    "objects": "him me them us",
    "titles": "aunt capt captain col colonel count countess cousin doctor dr duchess duke "
    "father general judge king lady lord madam madame mademoiselle major master "
    "miss mlle mme monsieur mother mr mrs ms president prince princess prof "
    "professor queen rev reverend senator sir uncle",
    "male": "boy brother count duke father fellow gentleman grandfather grandson he him "
    "himself his husband king lad lord man master monsieur mr nephew papa prince "
    "sir son uncle",
    "female": "aunt countess daughter duchess girl granddaughter grandmother her hers herself "
    "lady madam madame mademoiselle maid mamma miss mistress mlle mme mother mrs ms "
    "niece princess queen she sister widow wife woman",
    "plural": "children men our ours ourselves people their theirs them themselves they us we "
    "women",
    "indefinite": "a an another any every no some",
    "definite": "the",
    "genitive": "'s ’s",
    "conjunctions": "and",
    "function_words": "'s a an and or that the these this those ’s",
    "after_head": "at by for from in near of on that to under when where which who whom whose with",
    "in_names": "'s de du la of the van von ’s",
    "no_names": "all anybody anyone dear everybody everyone many nobody none one others some "
    "somebody someone",
    "speech_verbs": "added answered answers asked asks began called continued cried cries declared "
    "demanded enquired exclaimed explained inquired insisted interrupted laughed "
    "murmured muttered observed protested rejoined remarked repeated replied "
    "replies responded resumed retorted returned said say says shouted sighed "
    "suggested tells thought told urged whispered wrote",
    "dative": "to",
    "before_hearer": "asked to told",
}
# What `finetune/coref` without an argument sets today. It used to set the paper's values.
_LINKER_RECIPE: Settings = {
    "coref.method": "linking",
    "coref.max_span_length": 24,
    "coref.dropout": 0.2,
    "data.max_length": 512,
    "train.epochs": 5,
    "train.learning_rate": 1.5e-3,
    "train.freeze_encoder": True,
    "train.warmup_share": 0.05,
    "train.weight_decay": 0.1,
    "train.adam_beta2": 0.98,
}


def upgrade(stored: Stored) -> None:
    """Upgrade a saved model's config and metadata from format version 2 to 3, in place.

    If release 0.2.0 resumed a run of version 1, that run has version 2 but its older metadata.
    """
    task = stored.settings["task"]
    _keep_shared_settings(stored)
    if task == "pretrain":
        _keep_pretraining(stored)
    else:
        _keep_finetuning(stored)
    if task == "coref":
        _keep_coreference(stored)
    if task == "relation":
        _keep_relation(stored)
    if task == "glue" and stored.metadata.get("benchmark", "custom") == "custom":
        _convert_glue_to_classification(stored)
    for key in {"entities.threshold", "classification.threshold"} & stored.settings.keys():
        stored.keep(key, 0.5, None)
    if stored.settings["task"] == "classification":
        stored.keep("classification.long_texts", "cut", "windows")
    _drop_removed_glue_keys(stored.settings)


def _keep_shared_settings(stored: Stored) -> None:
    """Pin the keys that all tasks share, such as dropout, to their values in format version 2.

    This changes the saved config in place, so that an old model or run behaves as it did.
    """
    stored.settings |= {"model.activation": "gelu", "train.encoder_delay": 0.0}
    stored.valid_digest = None  # It was computed from another form of the documents.
    stored.keep("model.dropout", 0.1, None)
    stored.keep("model.attention_dropout", 0.1, None)
    stored.keep("train.freeze_embeddings", False, None)
    stored.keep("train.trained_heads", (), None)
    stored.placeholders |= {key: None for key in _AUTOMATIC_KEYS if key in stored.settings}
    stored.placeholders["data.max_length"] = None


def _keep_pretraining(stored: Stored) -> None:
    """Upgrade a pre-training config saved in format version 2, so that it behaves as it did.

    This pins, in place, the keys for its objective, its validation and the reading of its corpus.
    """
    stored.settings |= {
        "objective.selection_weight": 0.0,
        "objective.question_words": True,
        "objective.negatives": None,
    }
    stored.keep("objective.validation", "as_trained", "paper")
    stored.keep("data.splits", "all", "one")
    stored.keep("data.strip_wiki_tags", stored.metadata.pop("strips_wiki_tags", False), True)
    stored.settings.setdefault("data.special_tokens", "read")
    stored.settings.setdefault("train.auto", False)


def _keep_finetuning(stored: Stored) -> None:
    """Upgrade a fine-tuning config saved in format version 2, so that it behaves as it did.

    No setting is chosen automatically, and "[MASK]" or the like in a text is tokenised as plain
    text.
    """
    stored.keep("data.special_tokens", "spell", "read")
    stored.keep("train.auto", False, True)
    stored.settings.setdefault("data.splits", "one")
    stored.settings.setdefault("data.strip_wiki_tags", True)


def _keep_coreference(stored: Stored) -> None:
    """Upgrade a coreference model saved in format version 2, so that it behaves as it did.

    This pins, in place, its tokenisation, its lists of pronouns and other words, its rules for
    linking mentions, and its training settings.
    """
    is_linker = stored.settings["coref.method"] == "linking"
    stored.metadata.setdefault("running_text", False)
    stored.metadata |= {"conventions": [], "word_lists": _WORD_LISTS if is_linker else {}}
    stored.settings |= {"linking.english": True, "linking.candidate_threshold": 0.05}
    stored.settings["linking.cue_set"] = 1  # The next step translates this key of version 3.
    stored.keep("linking.margin", 1.0, 0.0)
    # In version 2, mentions with the same name were always merged.
    stored.keep("linking.name_weight", 1e4, 3.0)
    if not stored.has_training_settings:
        return
    stored.keep("train.best_metric", None, "last")
    if not is_linker:
        stored.placeholders |= _LINKER_RECIPE
    elif stored.settings["train.epochs"] == 10:
        stored.placeholders["train.epochs"] = _LINKER_RECIPE["train.epochs"]


def _keep_relation(stored: Stored) -> None:
    """Upgrade a relation classifier saved in format version 2, so that it behaves as it did.

    This pins, in place, its tokenisation, its `[CLS]` head and the label that means no relation.
    """
    running_text = stored.metadata.setdefault("running_text", False)
    stored.keep("relation.head", "cls", "entities")
    stored.settings["relation.threshold"] = None
    if running_text or stored.is_finished:
        return
    # An unfinished run of version 1 must score later checkpoints by the same F1 as its best so far.
    labels = {label.lower(): label for label in stored.metadata["labels"]}
    if stored.settings["relation.negative_label"] == "auto" and "no_relation" not in labels:
        stored.settings["relation.negative_label"] = labels.get("other")
        stored.placeholders["relation.negative_label"] = "auto"


def _convert_glue_to_classification(stored: Stored) -> None:
    """Turn a `glue` model that was trained on a user's labels into a `classification` model.

    Such a model has one label for each text, and its best checkpoint was chosen by accuracy.
    """
    settings = stored.settings
    for name in ("text_column", "pair_column", "label_column", "regression", "unlabelled"):
        settings[f"classification.{name}"] = settings[f"glue.{name}"]
    settings |= {
        "task": "classification",
        "classification.class_weights": None,
        "classification.threshold": 0.5,
        "classification.multi_label": None,
        "classification.separator": None,
    }
    stored.metadata["multi_label"] = False
    if not stored.has_training_settings:
        return
    stored.placeholders["task"] = "glue"
    if stored.metadata["labels"] and not settings["train.best_metric"]:
        settings["train.best_metric"] = "accuracy"
        stored.placeholders["train.best_metric"] = None


def _drop_removed_glue_keys(settings: Settings) -> None:
    """Delete the obsolete `glue.*` keys from an old saved config, in place.

    Only `glue.name` is kept, and only if it names a task of the GLUE benchmark.
    """
    names_a_benchmark = settings["task"] == "glue" and settings.get("glue.name") != "custom"
    for key in [key for key in settings if key.startswith("glue.")]:
        if not (key == "glue.name" and names_a_benchmark):
            del settings[key]
