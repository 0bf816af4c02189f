"""What English words say of a mention, before any learning."""

import collections
import enum
from collections.abc import Sequence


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


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PRONOUNS = {
    word: kind
    for kind, words in {
        Kind.ME: "i me my mine myself",
        Kind.YOU: "you your yours yourself yourselves thou thee thy thine thyself ye",
        Kind.WE: "we us our ours ourselves",
        Kind.HE: "he him his himself",
        Kind.SHE: "she her hers herself",
        Kind.IT: "it its itself",
        Kind.THEY: "they them their theirs themselves",
        Kind.THIS: "this that these those here there",
    }.items()
    for word in words.split()
}
POSSESSIVES = _set("my your thy our his her its their")
TITLES = _set(
    "mr mrs miss ms dr doctor sir lady lord madame madam mme mlle mademoiselle monsieur master "
    "captain capt colonel col major general professor prof rev reverend president judge senator "
    "king queen prince princess count countess duke duchess aunt uncle father mother cousin"
)
_MALE = _set(
    "he him his himself mr sir lord monsieur master king prince count duke man boy gentleman lad "
    "fellow father papa husband son brother uncle nephew grandfather grandson"
)
_FEMALE = _set(
    "she her hers herself mrs miss ms lady madame madam mme mlle mademoiselle mistress queen "
    "princess countess duchess woman girl maid mother mamma wife widow daughter sister aunt niece "
    "grandmother granddaughter"
)
_PLURAL = _set(
    "we us our ours ourselves they them their theirs themselves men women children people"
)
# A phrase's head comes before any of these.
_AFTER_HEAD = _set(
    ", ; : ( -- — of in at on with from for to by under near who whom whose which that where when"
)
FUNCTION_WORDS = _set("a an the this that these those and or 's ’s ' ’ - . \" “ ”") | POSSESSIVES
_IN_NAMES = _set("the of de la du van von - . 's ’s")
_NO_NAMES = _set(
    "one nobody somebody everybody anybody someone everyone anyone none all some many others dear"
)
SPEECH_VERBS = _set(
    "said says say asked asks replied replies answered answers cried cries exclaimed returned "
    "continued added observed remarked whispered murmured muttered shouted called repeated "
    "demanded inquired enquired began declared explained protested responded rejoined resumed "
    "suggested thought told tells insisted interrupted retorted sighed laughed urged wrote"
)


def plain(word: str) -> str:
    return word.casefold().rstrip(".") or word


def head_of(words: Sequence[str]) -> int:
    """Takes a phrase's `plain` words."""
    stop = next((n for n in range(1, len(words)) if words[n] in _AFTER_HEAD), len(words))
    return next((n for n in reversed(range(stop)) if words[n] not in FUNCTION_WORDS), 0)


def gender_of(words: Sequence[str], head: int, is_name: bool) -> Gender:
    if words[head] in _PLURAL or "and" in words[:head][-2:]:
        return Gender.PLURAL
    word = words[0] if is_name else words[head]
    return Gender.MALE if word in _MALE else Gender.FEMALE if word in _FEMALE else Gender.UNKNOWN


class Names:
    """Tells proper names by how a document writes their words."""

    def __init__(self, words: Sequence[str]) -> None:
        self._counts = collections.Counter(words)

    def __contains__(self, phrase: Sequence[str]) -> bool:
        own = [word for word in phrase if word.casefold() not in _IN_NAMES]
        if not own or not all(word[:1].isupper() for word in own):
            return False
        if own[1:] or plain(own[0]) in TITLES:
            return not all(plain(word) in TITLES for word in own)
        is_common = any(plain(own[0]) in x for x in (PRONOUNS, _NO_NAMES, _MALE, _FEMALE, _PLURAL))
        return not is_common and self._counts[own[0]] > self._counts[own[0].lower()]
