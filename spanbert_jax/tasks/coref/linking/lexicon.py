"""Word lists, and the rules that use them to analyse a mention before any learning.

Every list may be empty, so that the linker also works for languages other than English.
"""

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
    # A speech verb is recognised mainly by its position, so the ending "-ed" covers most of them.
    "speech_verbs": "said says told wrote -ed",
    "dative": "to",
    "before_hearer": "to asked told",
}
_PUNCTUATION_AFTER_HEAD = frozenset([*",;:(—", "--"])
_PUNCTUATION_IN_MENTIONS = frozenset("'’-.\"“”")


class Kind(enum.IntEnum):
    """The kind of a mention. Every value above `NAME` is a class of pronouns."""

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
    """The gender or number that a mention's words show."""

    UNKNOWN = 0
    MALE = 1
    FEMALE = 2
    PLURAL = 3


def normalize(word: str) -> str:
    """Return a word in lower case and without trailing full stops, so that "Mr." becomes "mr"."""
    return word.casefold().rstrip(".") or word


class Lexicon:
    """Analyses mentions with named word lists, such as those in `ENGLISH`.

    A parameter called `normalized` takes words that went through `normalize`. One called `written`
    takes them as the text has them.
    """

    def __init__(self, lists: Mapping[str, str]) -> None:
        """Store named word lists, such as "titles". Each is a string of space-separated words."""
        self._lists = {name: frozenset(words.split()) for name, words in lists.items()}
        self.pronouns = {word: kind for kind in Kind for word in self[kind.name.lower()]}
        self.function_words = (
            self["function_words"] | self["possessives"] | _PUNCTUATION_IN_MENTIONS
        )
        self._after_head = self["after_head"] | _PUNCTUATION_AFTER_HEAD

    def __getitem__(self, name: str) -> frozenset[str]:
        """Return the words of the list with this name, or an empty set if there is no such list."""
        return self._lists.get(name, frozenset())

    def find_head(self, normalized: Sequence[str]) -> int:
        """Return the index of a mention's head word, such as "man" in "the old man of the sea".

        The head is the last content word before the first preposition, relative pronoun or comma.
        """
        count = len(normalized)
        stop = next((n for n in range(1, count) if normalized[n] in self._after_head), count)
        content = (n for n in reversed(range(stop)) if normalized[n] not in self.function_words)
        return next(content, 0)

    def find_gender(self, normalized: Sequence[str], head: int, is_name: bool) -> Gender:
        """Return whether a mention is male, female, plural or unknown, by word lists.

        `normalized` holds its words in lower case, and `head` is the index of its head word. That
        word decides, except that a name's gender comes from its first word, such as "Mrs".
        """
        is_coordinated = not self["conjunctions"].isdisjoint(normalized[:head][-2:])
        if normalized[head] in self["plural"] or is_coordinated:
            return Gender.PLURAL
        word = normalized[0] if is_name else normalized[head]
        if word in self["male"]:
            return Gender.MALE
        return Gender.FEMALE if word in self["female"] else Gender.UNKNOWN

    def base_form(self, normalized: Sequence[str]) -> str:
        """Return a mention as one string, without a definite article or a possessive ending."""
        if len(normalized) > 1 and normalized[0] in self["definite"]:
            normalized = normalized[1:]
        if len(normalized) > 1 and normalized[-1] in self["genitive"]:
            normalized = normalized[:-1]
        return " ".join(normalized)

    def find_initials(
        self, written: Sequence[str], context: Sequence[str], min_letters: int
    ) -> tuple[str, bool]:
        """Find the letters of an acronym, or the initials of a name of several words.

        Args:
            written: The mention's words.
            context: The mention's words together with a few words to each side.
            min_letters: The smallest number of letters that counts as an acronym or as initials.

        Returns:
            The letters, and whether the mention is itself an acronym. "U.S." gives `("US", True)`,
            "the United States" gives `("US", False)`, and "the country" gives `("", False)`.
        """
        ignored = self["definite"] | self["genitive"]
        before_bracket = itertools.takewhile(lambda word: word != "(", written)
        words = [word for word in before_bracket if normalize(word) not in ignored]
        letters = words[0].replace(".", "") if len(words) == 1 else ""
        # In a headline in capitals, "US" and "IT" are likely to be pronouns.
        is_headline = all(word.isupper() or not word.isalpha() for word in context)
        is_pronoun = is_headline and letters.lower() in self.pronouns
        is_acronym = letters.isalpha() and letters.isupper() and not is_pronoun
        if is_acronym and len(letters) >= min_letters:
            return letters, True
        ignored = self.function_words | self["after_head"]
        initials = [word[0] for word in words if word.isalpha() and word not in ignored]
        if len(initials) >= min_letters and all(letter.isupper() for letter in initials):
            return "".join(initials), False
        return "", False

    def is_speech_verb(self, written: str) -> bool:
        """Return whether a word may be a verb of speech, such as "said" or "replied"."""
        ending = f"-{written[-2:]}" if len(written) > 3 and written.islower() else written
        return written in self["speech_verbs"] or ending in self["speech_verbs"]

    def is_name(self, written: Sequence[str], counts: collections.Counter[str]) -> bool:
        """Return whether a mention is a proper name.

        Args:
            written: The mention's words.
            counts: How often the text has each word, case-sensitively. A single word is a name
                only if it occurs more often with its capital than in lower case.
        """
        words = [
            word
            for word in written
            if word.casefold() not in self["in_names"] and word not in ("-", ".")
        ]
        if not words or not all(word[:1].isupper() for word in words):
            return False
        first = normalize(words[0])
        if len(words) > 1 or first in self["titles"]:
            return not all(normalize(word) in self["titles"] for word in words)
        is_common_word = first in self.pronouns or any(
            first in self[name] for name in ("no_names", "male", "female", "plural")
        )
        return not is_common_word and counts[words[0]] > counts[words[0].lower()]
