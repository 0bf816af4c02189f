"""The metadata that a trained coreference model saves with its weights."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefState:
    """What a coreference model learnt about its training data.

    Attributes:
        genres: The genres of the training documents. The ranker has an embedding for each.
        singletons: Whether any training corpus labels singletons.
        running_text: Whether the ranker's words get the tokens that they have within a sentence.
        conventions: The annotation conventions of the training corpora. The linker detects
            mentions separately for each.
        word_lists: The word lists that the linker was trained with, by name.
    """

    genres: list[str] = dataclasses.field(default_factory=list)
    singletons: bool = False
    running_text: bool = True
    conventions: list[str] = dataclasses.field(default_factory=list)
    word_lists: dict[str, str] = dataclasses.field(default_factory=dict)
