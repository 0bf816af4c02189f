"""TACRED and SemEval: their labels, so that a small sample still gets the whole set, and their
micro- and macro-F1, in percent. Neither rewards "no relation".
"""

import collections
import re
import statistics
from collections.abc import Collection, Sequence
from typing import Any

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.finetuning.counting import scores
from spanbert_jax.tasks.finetuning.labels import known_label

_ORGANIZATION = """alternate_names city_of_headquarters country_of_headquarters dissolved founded
founded_by member_of members number_of_employees/members parents political/religious_affiliation
shareholders stateorprovince_of_headquarters subsidiaries top_members/employees website"""
_PERSON = """age alternate_names cause_of_death charges children cities_of_residence city_of_birth
city_of_death countries_of_residence country_of_birth country_of_death date_of_birth date_of_death
employee_of origin other_family parents religion schools_attended siblings spouse
stateorprovince_of_birth stateorprovince_of_death stateorprovinces_of_residence title"""
_OBJECT_TYPES = """CAUSE_OF_DEATH CITY COUNTRY CRIMINAL_CHARGE DATE DURATION IDEOLOGY LOCATION MISC
NATIONALITY NUMBER ORGANIZATION PERSON RELIGION STATE_OR_PROVINCE TITLE URL"""
_SEMEVAL = """Cause-Effect Component-Whole Content-Container Entity-Destination Entity-Origin
Instrument-Agency Member-Collection Message-Topic Product-Producer"""

LABELS = {
    "tacred": [
        "no_relation",
        *(f"org:{name}" for name in _ORGANIZATION.split()),
        *(f"per:{name}" for name in _PERSON.split()),
    ],
    "semeval": [
        "Other",
        *(name + direction for name in _SEMEVAL.split() for direction in ("(e1,e2)", "(e2,e1)")),
    ],
}
TACRED_PLACEHOLDERS = [
    "[SUBJ-ORGANIZATION]",
    "[SUBJ-PERSON]",
    *(f"[OBJ-{name}]" for name in _OBJECT_TYPES.split()),
]


# In lower case, with only their letters and digits.
_USUAL_NEGATIVES = (
    "norelation other na none norel nil null negative neg notrelated unrelated noneoftheabove "
    "nota norelationship false o ddifalse cprfalse"
)


def negative_labels(labels: Collection[str], chosen: str | None) -> list[str]:
    """Those that mean "no relation". `chosen` is the key relation.negative_label."""
    if chosen is None:  # Which is also what the flag makes of the word None.
        return [label for label in labels if label.lower() == "none"]
    if chosen != "auto":
        if known := known_label(chosen, list(labels)):
            return [known]
        raise UserError(
            f"relation.negative_label is {chosen!r}, which is none of "
            f"{', '.join(sorted(labels))[:300]}."
        )
    plain = {label: re.sub(r"[\W_]", "", label.lower()) for label in sorted(labels)}
    found = [label for label, x in plain.items() if x in _USUAL_NEGATIVES.split()]
    if "norelation" in plain.values():  # Beside it, `negative` is a kind of relation.
        return [label for label in found if plain[label] in ("norelation", "other")]
    if len({plain[label] for label in found}) > 1:
        raise UserError(
            f"The label that means no relation could be {' or '.join(found)}. Say which, with "
            "--config.relation.negative_label."
        )
    return ["0"] if set(labels) == {"0", "1"} else found


def relation_metrics(
    gold: Sequence[str], predicted: Sequence[str], benchmark: str, negatives: Collection[str]
) -> dict[str, Any]:
    def relation(label: str) -> str:
        # SemEval pools a relation's two directions, though only the right one is correct.
        return label.partition("(")[0] if benchmark == "semeval" else label

    wanted, given = (
        collections.Counter(relation(label) for label in labels if label not in negatives)
        for labels in (gold, predicted)
    )
    pairs = list(zip(gold, predicted, strict=True))
    correct = collections.Counter(relation(a) for a, b in pairs if a == b and a not in negatives)
    table = {
        name: scores(correct[name], given[name], wanted[name]) for name in sorted(wanted | given)
    }

    overall = scores(correct.total(), given.total(), wanted.total())
    if benchmark == "semeval" and wanted:
        overall = {key: statistics.mean(table[name][key] for name in wanted) for key in overall}
    return {
        **overall,
        "accuracy": 100 * statistics.fmean(a == b for a, b in pairs),
        "by_relation": {name: {**own, "gold": wanted[name]} for name, own in table.items()},
    }
