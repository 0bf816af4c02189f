"""What span masking and SBO buy: BERT-tiny, continued on novels in three ways at equal compute.

A fourth variant is `adapt`, as it comes. The novels and their labels are a clone of LitBank, in
./litbank or where sweeps/spans:FOLDER says.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
SQUAD = "hf://datasets/rajpurkar/squad/plain_text"

# The masking scheme, SBO, and the steps. At this size a step with SBO costs 1.57 times the FLOPs.
VARIANTS = {
    "subword": ("subword", False, 1_880),
    "spans": ("spans", False, 1_880),
    "spans_sbo": ("spans", True, 1_200),
}
RECIPE = {
    "batch_size": 32,
    "learning_rate": 7e-4,
    "head_learning_rate": 5e-3,  # SBO's head is new, and learns little at the encoder's.
    "schedule": "wsd",
    "warmup_share": 0.05,
    "weight_decay": 0.0,
    "adam_beta2": 0.98,
}


def get_config(litbank: str = "litbank") -> ConfigDict:
    """Return the sweep, given the folder that holds a clone of LitBank."""
    sweep = ConfigDict()
    # The two other variants with the paper's objectives each differ from the control in one thing.
    sweep.seeds, sweep.control = [0, 1, 2], "spans"
    sweep.pretrain = {"init_from": BERT_TINY, "data": {"train": f"{litbank}/original"}}
    sweep.variants = ConfigDict({"untouched": BERT_TINY}, sort_keys=False)
    for name, (scheme, sbo, steps) in VARIANTS.items():
        sweep.variants[name] = {
            "masking": {"scheme": scheme},
            "objective": {"sbo": sbo},
            "data": {"max_length": 128},
            "model": {"dropout": 0.0, "attention_dropout": 0.0},
            "train": RECIPE | {"steps": steps, "valid_every": steps},
        }
    sweep.variants.adapt = load_config("adapt")

    sweep.tasks = tasks = ConfigDict(sort_keys=False)
    tasks.probe_entities = load_config("finetune/probe:entities")
    tasks.probe_coref = load_config("finetune/probe:coref")
    tasks.probe_coref.data.train = f"{litbank}/coref/conll"

    tasks.entities = entities = load_config("finetune/entities:paper")
    tasks.probe_entities.data.train = entities.data.train = f"{litbank}/entities/tsv"
    entities.train.epochs, entities.train.learning_rate = 3, 5e-4

    tasks.squad = squad = load_config("finetune/qa:paper")
    squad.data.train, squad.data.valid = f"{SQUAD}/train-*", f"{SQUAD}/validation-*"
    squad.data.max_length = 160
    squad.train.epochs, squad.train.batch_size, squad.train.learning_rate = 2, 16, 2e-4
    return sweep
