"""What `--help` says about the program and each command. The flags' help is in arguments.py.

The manual's reference of the commands is generated from these texts.
"""

import dataclasses
import textwrap

_WIDTH = 79


@dataclasses.dataclass(frozen=True)
class Description:
    """The help text of a command.

    Attributes:
      summary: One sentence that says what the command does.
      details: Further paragraphs.
      examples: Command lines, each under a short caption.
    """

    summary: str
    details: list[str]
    examples: dict[str, str]

    def format_introduction(self) -> str:
        """Return the summary and the details, wrapped for a terminal."""
        return "\n\n".join(
            textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False)
            for paragraph in [self.summary, *self.details]
        )

    def format_examples(self) -> str:
        """Return the examples as a shell script, with each caption as a comment."""
        scripts = []
        for caption, command in self.examples.items():
            lines = textwrap.wrap(
                command, _WIDTH - 4, subsequent_indent="  ", break_on_hyphens=False
            )
            scripts.append(f"# {caption}\n" + " \\\n".join(lines))
        return "\n\n".join(scripts)


PROGRAM = Description(
    "Pre-train text encoders with SpanBERT's span masking, fine-tune them on your own labels, and "
    "export them.",
    [
        "`spanbert COMMAND --help` describes a command and shows examples.",
        "A run's settings come from a config, which `--config` names. Change any of its keys with "
        "`--config.KEY=VALUE`.",
        "Results go to standard output, and progress messages to standard error. The exit status "
        "is 2 after a mistake in a flag, a config or a file, 130 after Ctrl-C, and 1 after any "
        "other failure.",
    ],
    {
        "Check the installation by pre-training a tiny model on built-in text": "spanbert train "
        "--config=tiny"
    },
)

COMMANDS = {
    "train": Description(
        "Pre-train or fine-tune a model.",
        [
            "The config decides what is trained. `tiny`, `base`, `large` and `modern` pre-train a "
            "new model, and `adapt` continues a published model's pre-training on your text. "
            "`finetune/TASK` fine-tunes a model on your labels, where TASK is `entities`, "
            "`extraction`, `relation`, `classification`, `qa` or `coref`.",
            "Checkpoints, logs and results go to a folder, the work directory. If a run is "
            "interrupted, repeat the command to resume it. At the end, the validation metrics are "
            "printed as JSON, and other commands accept the work directory as `--model`.",
        ],
        {
            "Pre-train a tiny model on your own text": "spanbert train --config=tiny "
            "--config.data.train=books/ --workdir=runs/books",
            "Fine-tune a published model to find entities": "spanbert train "
            "--config=finetune/entities --config.init_from=FacebookAI/roberta-base "
            "--config.data.train=labels.jsonl --workdir=runs/tagger",
        },
    ),
    "prepare": Description(
        "Tokenise a pre-training corpus ahead of time.",
        [
            "The text is tokenised, packed into sequences and stored in the cache. `train` does "
            "this by itself if needed. Do it beforehand for a large corpus, so that no accelerator "
            "has to wait for it."
        ],
        {
            "Prepare a folder of text files": "spanbert prepare --config=base "
            "--config.data.train=books/"
        },
    ),
    "inspect": Description(
        "Show how a run would read its data, without training.",
        [
            "For a pre-training config, this prints sequences with their masked spans marked. For "
            "a fine-tuning config, it prints the first examples with their labels."
        ],
        {
            "See span masking at work": "spanbert inspect --config=tiny",
            "Check that your labels are read correctly": "spanbert inspect "
            "--config=finetune/entities --config.data.train=labels.jsonl",
        },
    ),
    "plan": Description(
        "Check whether pre-training would fit in the memory of some TPUs.",
        [
            "This prints how much memory each chip of a TPU slice, which is a group of connected "
            "chips, would need, and how long a step would take. It needs no TPU.",
            "If the TPU compiler is installed (`pip install 'jax[tpu]'`), the training "
            "step is compiled, which takes a minute or two. Otherwise the figures are estimated "
            "from the sizes of the arrays.",
        ],
        {"Plan the large model on 16 chips": "spanbert plan --config=large --topology=v5e:4x4"},
    ),
    "evaluate": Description(
        "Measure a model on some data.",
        [
            "A fine-tuned model is scored against the labels in the data. For a model that is only "
            "pre-trained, give plain text: it is masked, and the model is scored on predicting the "
            "masked tokens. The metrics are printed as JSON.",
            "You can change the config keys that control how input is read, as in "
            "`--config.data.max_length=256`.",
        ],
        {"Score a tagger on a test set": "spanbert evaluate --model=runs/tagger --data=test.jsonl"},
    ),
    "predict": Description(
        "Run a model on a file, and write its predictions.",
        [
            "The input is plain text, or a file in any format that the model's task can read. The "
            "predictions are written in the input's format if possible, unless the suffix of "
            "`--output` names another. A model that is only pre-trained fills in each "
            "`[MASK]`.",
            "You can change the config keys that control reading and predicting, as in "
            "`--config.entities.threshold=0.3`.",
        ],
        {
            "Tag each line of a text file": "spanbert predict --model=runs/tagger --input=news.txt "
            "--lines --output=tagged.jsonl",
            "Put the predictions beside the correct labels, to study the errors": "spanbert "
            "predict --model=runs/tagger --input=test.jsonl --side-by-side --output=errors.csv",
        },
    ),
    "score": Description(
        "Score a file of predictions against the correct labels.",
        [
            "No model is loaded, so the predictions may come from another program. The metrics are "
            "printed as JSON.",
            "You can set the config keys that control how files are read, as in "
            "`--config.data.format=conll`.",
        ],
        {
            "Score predicted entities": "spanbert score --task=entities --gold=test.jsonl "
            "--predictions=predicted.jsonl"
        },
    ),
    "suggest": Description(
        "Pick the texts that are most worth labelling next, and pre-annotate them.",
        [
            "With a model for entities, extraction or classes, this picks texts that the "
            "model is unsure about, and that differ from each other. For the first round, give a "
            "plain encoder as `--model`, and the texts are picked for their variety alone.",
            "The model's predictions are written as suggestions, which `train` does not accept as "
            "labels until you have reviewed them. For Label Studio, the labelling config is "
            "written beside the output, with the suffix `.xml`.",
        ],
        {
            "Pick the first texts, and mark some known names in them": "spanbert suggest "
            "--model=sentence-transformers/all-MiniLM-L6-v2 --input=pile.txt --count=50 "
            "--terms=names.csv --output=round1.json",
            "Pick more with the model that was trained on those": "spanbert suggest "
            "--model=runs/tagger --input=pile.txt --count=50 --exclude=labelled.json "
            "--output=round2.json",
        },
    ),
    "distil": Description(
        "Train a small model to predict as a large one does.",
        [
            "The teacher labels a pile of texts, and the student is trained on those labels and "
            "their probabilities. Add your own labels with `--config.data.train`, and validation "
            "examples with `--config.data.valid`. Other `--config.KEY` flags change the student's "
            "training.",
            "At the end, the score, speed and size of both models are printed. If the command is "
            "interrupted, repeat it to resume.",
        ],
        {
            "Shrink a tagger": "spanbert distil --teacher=runs/tagger "
            "--student=sentence-transformers/all-MiniLM-L6-v2 --input=pile.txt "
            "--config.data.train=labelled.json --workdir=runs/small",
        },
    ),
    "convert": Description(
        "Convert labelled data to another file format.",
        [
            "The input's format is detected. If the new format cannot hold some annotations, a "
            "warning says how many were left out. The format `spanbert` can hold all of them.",
            "The input is read as entities and their relations. For the files of another task, add "
            "a flag such as `--config.task=qa`. You can also set the config keys that control how "
            "files are read, as in `--config.data.encoding=windows-1252`.",
        ],
        {
            "Turn an annotation tool's export into a CoNLL file": "spanbert convert "
            "--input=labels.jsonl --output=labels.conll --format=conll"
        },
    ),
    "export": Description(
        "Export a model for the transformers library or for ONNX Runtime.",
        [
            "The export is a folder with the weights and the tokenizer, and other commands accept "
            "it as `--model`. An ONNX export runs without JAX. Writing one needs the packages "
            "`onnx` and `onnxruntime`."
        ],
        {
            "Write a Hugging Face folder": "spanbert export --model=runs/books --output=my-encoder",
            "Write a smaller ONNX model, and check it on your own texts": "spanbert export "
            "--model=runs/tagger --output=served --format=onnx --quantize=int8 --data=news.txt "
            "--lines",
        },
    ),
    "sweep": Description(
        "Train several variants with several seeds, and compare them.",
        [
            "Give a config that describes a sweep, such as `ablations`. Or give a pre-training "
            "config, and say what to change with `--vary` or `--against`. The result is a table of "
            "the variants' scores. If a sweep is interrupted, repeat the command: finished runs "
            "are not trained again."
        ],
        {
            "Compare span masking with BERT's masking of single tokens": "spanbert sweep "
            "--config=tiny --vary=masking.scheme=spans,subword"
        },
    ),
    "compare": Description(
        "Compare two finished runs, or two models on one task.",
        [
            "For two finished runs, this prints their metrics with a 95% confidence interval for "
            "each difference, lists the settings that differ, and plots the learning curves.",
            "With `--config`, it first fine-tunes both models with several seeds. The intervals "
            "then include the variation between seeds, so they can show that one model is better.",
        ],
        {
            "Compare two runs": "spanbert compare runs/first runs/second",
            "See whether pre-training on your text has helped": "spanbert compare "
            "FacebookAI/roberta-base runs/adapted --config=finetune/entities "
            "--config.data.train=labels.jsonl",
        },
    ),
    "cache": Description(
        "Show what is cached, or delete it.",
        [
            "The cache holds tokenised corpora, compiled programs and other files that can be made "
            "again. It is `~/.cache/spanbert-jax`, unless you name another folder with "
            "`--config.cache_dir=FOLDER`."
        ],
        {
            "See how much space the cache takes": "spanbert cache",
            "Empty it": "spanbert cache --clear",
        },
    ),
}
