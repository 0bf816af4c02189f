"""The labels of TACRED and SemEval, so that a model trained on a sample has them all."""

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
