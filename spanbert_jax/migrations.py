"""The one place that knows earlier formats: what was stored goes in, and today's form comes out.

A stored model never takes today's default for a key that decides its results. So a release that
adds such a key, or changes a default, raises `FORMAT_VERSION` and adds a step here.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from spanbert_jax.config.keys import Settings

FORMAT_VERSION = 4  # Of work directories and exports.


@dataclasses.dataclass
class Stored:
    """The settings and metadata of a run or an export."""

    settings: Settings
    metadata: dict[str, Any]
    # For a key that the run did not get from its command, the value that this command gives today.
    # When a run resumes, that value stands for the stored one.
    placeholders: Settings = dataclasses.field(default_factory=dict)
    is_finished: bool = True
    valid_digest: str | None = None  # A run without one gets it when it resumes.

    def keep(self, key: str, earlier: Any, today: Any) -> None:
        """Notes that the default of a key, which may also be a new key, was once another."""
        if self.settings.setdefault(key, earlier) == earlier:
            self.placeholders.setdefault(key, today)


def migrated(stored: Stored, version: int) -> Stored:
    for step in _STEPS[version - 1 :]:
        step(stored)
    return stored


def migrated_export(extras: dict[str, Any]) -> dict[str, Any]:
    """Takes our part of an export's config.json."""
    version, task = extras["format_version"], extras["settings"]["task"]
    if version == 1:  # Only the coreference head had no place among transformers' tensors.
        extras = extras | {"modules": [task] if task == "coref" else [], "head_digest": None}
    model = migrated(Stored(extras["settings"], extras["head"]), version)
    return extras | {"settings": model.settings, "head": model.metadata}


def _from_version_1(stored: Stored) -> None:
    stored.settings = {
        "model.architecture": "bert",
        "model.norm_epsilon": None,
        "data.weights": (),
        "train.optimizer": "adamw",
        "train.schedule": "linear",
        "train.decay_share": 0.5,
        "train.muon_adam_share": 0.6,
        "train.freeze_encoder": False,
        "train.best_metric": None,
        "train.patience": None,
        "objective.sbo_weight": 1.0,
        "objective.unigram_start": False,
        "objective.validation": "as_trained",
        "objective.losses": (),
        "coref.method": "ranking",
        "glue.unlabelled": "auto",
        "relation.negative_label": "auto",
    } | stored.settings


def _from_version_2(stored: Stored) -> None:
    """A run of version 1 that release 0.2.0 resumed has version 2, but not its metadata."""
    settings, metadata, task = stored.settings, stored.metadata, stored.settings["task"]
    settings["model.activation"] = "gelu"
    stored.valid_digest = None  # It was computed from another form of the documents.
    stored.keep("model.dropout", 0.1, None)
    stored.keep("model.attention_dropout", 0.1, None)
    # Where today's command leaves one of these open, the run's own value holds.
    recipe = ["batch_size", "steps", "epochs", "learning_rate", "head_learning_rate"]
    stored.placeholders |= {f"train.{x}": None for x in recipe if f"train.{x}" in settings}
    stored.placeholders["data.max_length"] = None
    stored.keep("train.freeze_embeddings", False, None)
    stored.keep("train.trained_heads", (), None)
    settings["train.encoder_delay"] = 0.0
    if task == "pretrain":
        settings |= {"objective.selection_weight": 0.0, "objective.question_words": True}
        settings["objective.negatives"] = None
        stored.keep("objective.validation", "as_trained", "paper")
        stored.keep("data.splits", "all", "one")
        stored.keep("data.strip_wiki_tags", metadata.pop("strips_wiki_tags", False), True)
    else:
        stored.keep("data.special_tokens", "spell", "read")
        stored.keep("train.auto", False, True)
    for key, value in [("splits", "one"), ("strip_wiki_tags", True), ("special_tokens", "read")]:
        settings.setdefault(f"data.{key}", value)
    settings.setdefault("train.auto", False)
    if task in ("coref", "relation"):
        metadata.setdefault("running_text", False)
    if task == "coref":
        _keep_coreference(stored)
    if task == "relation":
        stored.keep("relation.head", "cls", "entities")
        settings["relation.threshold"] = None
    if task == "relation" and not (metadata["running_text"] or stored.is_finished):
        _keep_negative_label(stored)
    if task == "glue" and metadata.get("benchmark", "custom") == "custom":
        _from_glue_to_classification(stored)
    for key in {"entities.threshold", "classification.threshold"} & settings.keys():
        stored.keep(key, 0.5, None)
    if settings["task"] == "classification":
        stored.keep("classification.long_texts", "cut", "windows")
    for key in [key for key in settings if key.startswith("glue.")]:
        if key != "glue.name" or settings["task"] != "glue" or settings[key] == "custom":
            del settings[key]


def _from_version_3(stored: Stored) -> None:
    """Keep the fixed length limits, the overlap with validation, and what `train.auto` implied."""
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


def _keep_coreference(stored: Stored) -> None:
    is_linker = stored.settings["coref.method"] == "linking"
    stored.metadata |= {"conventions": [], "word_lists": _WORD_LISTS if is_linker else {}}
    stored.settings |= {"linking.english": True, "linking.candidate_threshold": 0.05}
    stored.keep("linking.cue_set", 1, 2)
    stored.keep("linking.margin", 1.0, 0.0)
    stored.keep("linking.name_weight", 1e4, 3.0)  # Names were laws.
    if "train.epochs" not in stored.settings:  # An export has no recipe.
        return
    stored.keep("train.best_metric", None, "last")
    if not is_linker:
        stored.placeholders |= _LINKER_RECIPE
    elif stored.settings["train.epochs"] == 10:
        stored.placeholders["train.epochs"] = _LINKER_RECIPE["train.epochs"]


def _keep_negative_label(stored: Stored) -> None:
    """Later checkpoints must be scored by the same F1 as the run's best one so far."""
    labels = {label.lower(): label for label in stored.metadata["labels"]}
    if stored.settings["relation.negative_label"] == "auto" and "no_relation" not in labels:
        stored.settings["relation.negative_label"] = labels.get("other")
        stored.placeholders["relation.negative_label"] = "auto"


def _from_glue_to_classification(stored: Stored) -> None:
    """The task glue also took a user's own labels, one for each text, and chose by accuracy."""
    settings = stored.settings
    for name in ("text_column", "pair_column", "label_column", "regression", "unlabelled"):
        settings[f"classification.{name}"] = settings[f"glue.{name}"]
    settings["task"] = "classification"
    settings |= {"classification.class_weights": None, "classification.threshold": 0.5}
    settings |= {"classification.multi_label": None, "classification.separator": None}
    stored.metadata["multi_label"] = False
    if "train.epochs" not in settings:  # An export has no recipe.
        return
    stored.placeholders["task"] = "glue"
    if stored.metadata["labels"] and not settings["train.best_metric"]:
        settings["train.best_metric"], stored.placeholders["train.best_metric"] = "accuracy", None


# Those with which every linker of version 2 was trained.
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
# What `finetune/coref` without a size sets today, where it once set the paper's values.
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
_STEPS: tuple[Callable[[Stored], None], ...] = (_from_version_1, _from_version_2, _from_version_3)
