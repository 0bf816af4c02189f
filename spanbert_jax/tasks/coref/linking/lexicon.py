"""What lists of words say of a mention, before any learning. Any list may be empty."""

import collections
import enum
import itertools
from collections.abc import Mapping, Sequence

ENGLISH = {
    "me": "i me my mine myself",
    "you": "you your yours yourself yourselves",
    "we": "we us our ours ourselves",
    "he": "he him his himself",
    "she": "she her hers herself",
    "it": "it its itself",
    "they": "they them their theirs themselves",
    "this": "this that these those here there",
    "possessives": "my your our his her its their",
    "objects": "me him us them",
    "titles": "mr mrs miss ms dr sir lady lord",
    "male": "he him his himself mr sir lord",
    "female": "she her hers herself mrs miss ms lady",
    "plural": "we us our ours ourselves they them their theirs themselves",
    "indefinite": "a an",
    "definite": "the",
    "genitive": "'s ’s",
    "conjunctions": "and",
    "function_words": "a an the this that these those and or 's ’s",
    "after_head": "of in at on with from for to by who whom whose which that where when",
    "in_names": "the of de la van von 's ’s",
    # A verb of speech is known by where it stands, so an ending can stand for most of them.
    "speech_verbs": "said says told wrote -ed",
    "dative": "to",
    "before_hearer": "to asked told",
}
_AFTER_HEAD = frozenset([*",;:(—", "--"])
_MARKS = frozenset("'’-.\"“”")


class Kind(enum.IntEnum):
    NOUN = 0
    NAME = 1
    ME = 2
    YOU = 3
    WE = 4
    HE = 5
    SHE = 6
    IT = 7
    THEY = 8
    THIS = 9


class Gender(enum.IntEnum):
    UNKNOWN = 0
    MALE = 1
    FEMALE = 2
    PLURAL = 3


def plain(word: str) -> str:
    return word.casefold().rstrip(".") or word


class Lexicon:
    """Its methods take a phrase's `plain` words, unless they say otherwise."""

    def __init__(self, lists: Mapping[str, str]) -> None:
        self._lists = {name: frozenset(words.split()) for name, words in lists.items()}
        self.pronouns = {word: kind for kind in Kind for word in self[kind.name.lower()]}
        self.function_words = self["function_words"] | self["possessives"] | _MARKS
        self._after_head = self["after_head"] | _AFTER_HEAD

    def __getitem__(self, name: str) -> frozenset[str]:
        return self._lists.get(name, frozenset())

    def head_of(self, words: Sequence[str]) -> int:
        stop = next((n for n in range(1, len(words)) if words[n] in self._after_head), len(words))
        return next((n for n in reversed(range(stop)) if words[n] not in self.function_words), 0)

    def gender_of(self, words: Sequence[str], head: int, is_name: bool) -> Gender:
        if words[head] in self["plural"] or not self["conjunctions"].isdisjoint(words[:head][-2:]):
            return Gender.PLURAL
        word = words[0] if is_name else words[head]
        if word in self["male"]:
            return Gender.MALE
        return Gender.FEMALE if word in self["female"] else Gender.UNKNOWN

    def bare(self, words: Sequence[str]) -> str:
        """Without an article or a possessive ending."""
        words = words[1:] if words[1:] and words[0] in self["definite"] else words
        return " ".join(words[:-1] if words[1:] and words[-1] in self["genitive"] else words)

    def initials_of(self, phrase: Sequence[str], context: Sequence[str]) -> tuple[str, bool]:
        """Takes written words. Gives a name's initials or an acronym's letters, and which."""
        minor = self["definite"] | self["genitive"]
        own = [x for x in itertools.takewhile(lambda x: x != "(", phrase) if plain(x) not in minor]
        letters = own[0].replace(".", "") if len(own) == 1 else ""
        # In a headline of capitals, "US" and "IT" are likely to be pronouns.
        is_shouted = all(x.isupper() or not x.isalpha() for x in context)
        is_pronoun = is_shouted and letters.lower() in self.pronouns
        if letters[1:] and letters.isalpha() and letters.isupper() and not is_pronoun:
            return letters, True
        minor = self.function_words | self["after_head"]
        named = [x for x in own if x.isalpha() and x not in minor]
        is_name = named[1:] and all(x[0].isupper() for x in named)
        return "".join(x[0] for x in named) if is_name else "", False

    def is_speech_verb(self, word: str) -> bool:
        """Takes the word as it is written."""
        ending = f"-{word[-2:]}" if word[3:] and word.islower() else word
        return word in self["speech_verbs"] or ending in self["speech_verbs"]

    def is_name(self, phrase: Sequence[str], counts: collections.Counter[str]) -> bool:
        """Takes the words as they are written, and how often the text writes each word so."""
        own = [x for x in phrase if x.casefold() not in self["in_names"] and x not in ("-", ".")]
        if not own or not all(word[:1].isupper() for word in own):
            return False
        if own[1:] or plain(own[0]) in self["titles"]:
            return not all(plain(word) in self["titles"] for word in own)
        lists = self.pronouns, *(self[x] for x in ("no_names", "male", "female", "plural"))
        is_common = any(plain(own[0]) in each for each in lists)
        return not is_common and counts[own[0]] > counts[own[0].lower()]
