"""What a trained coreference model must remember."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorefState:
    genres: list[str] = dataclasses.field(default_factory=list)
    singletons: bool = False
    running_text: bool = True  # Whether words get the pieces that they have in a sentence.
    # Those of the training corpora. The linker detects mentions by each.
    conventions: list[str] = dataclasses.field(default_factory=list)
    # The linker keeps those that it learnt with. They are None until a run has read its data.
    word_lists: dict[str, str] | None = None
