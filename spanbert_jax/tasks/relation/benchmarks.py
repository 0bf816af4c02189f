"""TACRED and SemEval: their labels, so that a small sample still gets the whole set, and their
micro- and macro-F1, in percent. Neither rewards "no relation".
"""

import collections
import statistics
from collections.abc import Sequence
from typing import Any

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


_NO_RELATION = ("no_relation", "other")


def relation_metrics(
    gold: Sequence[str], predicted: Sequence[str], benchmark: str
) -> dict[str, Any]:
    def relation(label: str) -> str:
        # SemEval pools a relation's two directions, though only the right one is correct.
        return label.partition("(")[0] if benchmark == "semeval" else label

    wanted, given = (
        collections.Counter(
            relation(label) for label in labels if label.lower() not in _NO_RELATION
        )
        for labels in (gold, predicted)
    )
    pairs = list(zip(gold, predicted, strict=True))
    correct = collections.Counter(
        relation(a) for a, b in pairs if a == b and a.lower() not in _NO_RELATION
    )
    table = {
        name: _scores(correct[name], given[name], wanted[name]) for name in sorted(wanted | given)
    }

    overall = _scores(correct.total(), given.total(), wanted.total())
    if benchmark == "semeval" and wanted:
        overall = {key: statistics.mean(table[name][key] for name in wanted) for key in overall}
    return {
        **overall,
        "accuracy": 100 * statistics.fmean(a == b for a, b in pairs),
        "by_relation": {name: {**scores, "gold": wanted[name]} for name, scores in table.items()},
    }


def _scores(correct: int, predicted: int, gold: int) -> dict[str, float]:
    return {
        "f1": 200 * correct / max(predicted + gold, 1),
        "precision": 100 * correct / max(predicted, 1),
        "recall": 100 * correct / max(gold, 1),
    }
