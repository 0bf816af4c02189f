"""Tasks that a very small model learns in seconds."""

import csv
import json
import random

WORDS = [
    "the",
    "name",
    "value",
    "class",
    "object",
    "is",
    "of",
    "in",
    "and",
    "function",
    "to",
    "for",
]


def filler(rng, min_words=2, max_words=8):
    return " ".join(rng.choices(WORDS, k=rng.randint(min_words, max_words)))


def write_questions(path, count, seed):
    """The answer is the passage's one number. A quarter of the passages have none."""
    rng, paragraphs = random.Random(seed), []
    for number in range(count):
        before = filler(rng, 1, 60) + "  "
        answer = str(rng.randint(0, 3)) if number % 4 else ""
        answers = [{"text": answer, "answer_start": len(before)}] if answer else []
        entry = {"id": f"q{number}", "question": "the value", "answers": answers}
        paragraphs.append({"context": f"{before}{answer} {filler(rng)}", "qas": [entry]})
    path.write_text(json.dumps({"version": "v2.0", "data": [{"paragraphs": paragraphs}]}))
    return path


def write_labelled_csv(path, count, seed):
    rng = random.Random(seed)
    with open(path, "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["Review", "Label"])
        for _ in range(count):
            word, label = rng.choice([("not", "=bad"), ("if", "fine, maybe"), ("with", "good")])
            rows.writerow([f'{filler(rng)}, "{word}"\n{filler(rng)}', label])
    return path


def write_semeval(path, count, seed):
    """The word between the entities gives the direction."""
    rng, records = random.Random(seed), []
    for number in range(count):
        first, second = rng.choice(["12", "21"])
        word = "not" if first == "2" else "with"
        text = f"<e{first}>name</e{first}> {word} <e{second}>value</e{second}> {filler(rng)}"
        records.append(f'{number}\t"{text}"\r\nOwns(e{first},e{second})\r\nComment:\r\n')
    path.write_text("\r\n".join(records))
    return path


STORY = (
    "The name is in a class, and it is not the object. The value is of a function, and that is "
    "not the type. "
) * 2


def write_story(path):
    """The name is "it", and the value "that". Each class is a singleton."""
    words = STORY.replace(",", " ,").replace(".", " .").split()

    def phrases(*last_words):
        ends = [n for n, word in enumerate(words) if word in last_words]
        return [[n - (words[n] not in ("it", "that")), n] for n in ends]

    clusters = [
        phrases("name", "it"),
        phrases("value", "that"),
        *([phrase] for phrase in phrases("class")),
    ]
    path.write_text(json.dumps({"sentences": [words], "clusters": clusters}))
    return path


def write_entities(path, count, seed):
    """A number is a NUMBER. With "not" before it, it also lies within a DENIAL."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        text, spans = filler(rng), []
        for _ in range(rng.randint(1, 6)):
            start, denial = len(text) + 1, "not " * rng.randint(0, 1)
            text += f" {denial}{rng.randint(0, 3)}"
            end = len(text)
            spans += [[end - 1, end, "NUMBER"]] + [[start, end, "DENIAL"]] * bool(denial)
            text += f" {filler(rng)}"
        lines.append(json.dumps({"text": text, "label": spans}))
    path.write_text("\n".join(lines))
    return path


def write_label_sets(path, count, seed):
    """A text has the label NOT if it contains that word, and likewise WITH."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        words = [word for word in ("not", "with") if rng.random() < 0.5]
        text, labels = (
            " ".join([*words, rng.choice(["name", "the name"])]),
            [word.upper() for word in words],
        )
        lines.append(json.dumps({"text": text, "labels": labels}))
    path.write_text("\n".join(lines))
    return path
