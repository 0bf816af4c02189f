"""Tokenises and packs a corpus into a store, streaming it on all cores of all hosts.

Only the text decides where a shard ends. So the store is the same however the work is divided,
and a preparation that was killed keeps the shards that it finished.
"""

import collections
import concurrent.futures
import itertools
from collections.abc import Iterator

import numpy as np

from spanbert_jax.data import store
from spanbert_jax.data.documents import Passage
from spanbert_jax.data.packing import cut_blocks, lay_out, pack
from spanbert_jax.data.phrases import find_phrases, phrase_lengths
from spanbert_jax.data.sources import Source, fingerprint
from spanbert_jax.runtime import hosts, processor, storage
from spanbert_jax.runtime.cache import folder_for
from spanbert_jax.runtime.console import log, progress_bar
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template

SHARD_CHARACTERS = 2**22
# Sources are divided between the hosts in groups of at least this size.
GROUP_BYTES = 2**26
_PASSAGES_PER_CALL = 128


def prepare_store(
    sources: list[Source], tokenizer: Tokenizer, layout: store.StoreLayout, cache: storage.Path
) -> store.TokenStore:
    """Tokenise a corpus and pack it into sequences under `cache`, and return a reader for them.

    A corpus that is already cached is reused. `layout` gives the sequences' length and extra
    fields.
    """
    key = fingerprint(
        sources, tokenizer.digest, list(layout.to_dict().values()), store.FORMAT_VERSION
    )
    folder = folder_for("corpora", cache) / hosts.on_leader(lambda: key)
    if not hosts.on_leader(lambda: store.is_complete(folder)):
        document_breaks = hosts.on_leader(lambda: _count_document_breaks(sources))
        hosts.on_all_hosts(lambda: _check_spacy_is_available(sources, layout))
        size = sum(source.size for source in sources)
        shown_size = f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size:,} bytes"
        log.info(f"Tokenising {shown_size} of text into {folder}")
        hosts.on_all_hosts(lambda: _write_shards(sources, tokenizer, layout, folder))
        vocab_size = len(tokenizer.vocabulary)
        hosts.on_leader(lambda: store.write_manifest(folder, layout, vocab_size, document_breaks))
    return store.TokenStore(folder)


def _count_document_breaks(sources: list[Source]) -> dict[str, int]:
    """Count a corpus's files by how their documents are separated, such as by blank lines.

    The keys are descriptions for the user. This opens every file, so that an unreadable one is
    found before the costly work.
    """
    with concurrent.futures.ThreadPoolExecutor(processor.usable_cores()) as pool:
        return collections.Counter(pool.map(lambda source: source.describe_documents(), sources))


def _check_spacy_is_available(sources: list[Source], layout: store.StoreLayout) -> None:
    """Raise a `UserError` if spaCy is missing but needed to find entities or noun phrases."""
    if layout.phrases:
        first_passages = (next(source.passages(layout.phrases), None) for source in sources)
        unmarked = (passage for passage in first_passages if passage and passage.phrases is None)
        find_phrases(list(itertools.islice(unmarked, 1)), layout.phrases, layout.spacy_model)


def _write_shards(
    sources: list[Source], tokenizer: Tokenizer, layout: store.StoreLayout, folder: storage.Path
) -> None:
    """Tokenise and pack this host's part of a corpus, and write it to shard files in `folder`.

    Shards that an earlier attempt finished are skipped.
    """
    finished = set(store.finished_shards(folder))
    if finished:
        log.info(f"Keeping the {len(finished):,} shards that were already finished.")

    def write(name: str, passages: list[Passage]) -> None:
        """Tokenise and pack these passages of text, and write them as the shard `name`."""
        columns = _tokenise_and_pack(passages, tokenizer, layout)
        documents = sum(passage.starts_document for passage in passages)
        store.write_shard(folder, name, columns, documents, layout, len(tokenizer.vocabulary))

    cores = processor.usable_cores()
    running: collections.deque[concurrent.futures.Future[None]] = collections.deque()
    with (
        concurrent.futures.ThreadPoolExecutor(cores) as pool,
        progress_bar(desc="Tokenising", unit=" characters", unit_scale=True, leave=False) as bar,
    ):
        for name, passages in shards_of_host(sources, hosts.index(), hosts.count(), layout.phrases):
            if name not in finished:
                running.append(pool.submit(write, name, passages))
            if len(running) > cores:  # The reader stays one shard ahead, which bounds memory.
                running.popleft().result()
            bar.update(sum(len(passage.text) for passage in passages))
        for future in running:
            future.result()


def shards_of_host(
    sources: list[Source], host: int, host_count: int, phrase_field: str | None = None
) -> Iterator[tuple[str, list[Passage]]]:
    """Divide a corpus into shards, and yield the name and texts of those that `host` tokenises.

    `phrase_field` names a field of the records that marks entities or noun phrases, if they are
    needed.

    The hosts take turns at the groups of sources. If there are fewer groups than hosts, several
    hosts form a team, and take turns at the shards of one group.
    """
    groups = list(_group_sources(sources))
    teams = min(len(groups), host_count)
    team = range(host % teams, host_count, teams)
    for group in range(host % teams, len(groups), teams):
        for number, passages in enumerate(_split_into_shards(groups[group], phrase_field)):
            if team[number % len(team)] == host:
                yield f"shard-{group:06d}-{number:06d}", passages


def _group_sources(sources: list[Source]) -> Iterator[list[Source]]:
    """Divide a corpus's files into consecutive groups, ending each once it has `GROUP_BYTES`."""
    group, size = [], 0
    for source in sources:
        group.append(source)
        size += source.size
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _split_into_shards(sources: list[Source], phrase_field: str | None) -> Iterator[list[Passage]]:
    """Read corpus files, and yield their text as lists of about `SHARD_CHARACTERS` characters.

    `phrase_field` names a field of the records that marks entities or noun phrases, if they are
    needed.
    """
    shard, size = [], 0
    for source in sources:
        for passage in source.passages(phrase_field):
            shard.append(passage)
            size += len(passage.text)
            if size >= SHARD_CHARACTERS:
                yield shard
                shard, size = [], 0
    if shard:
        yield shard


def _tokenise_and_pack(
    passages: list[Passage], tokenizer: Tokenizer, layout: store.StoreLayout
) -> dict[str, np.ndarray]:
    """Tokenise passages of text, and pack them into sequences of `layout.length` tokens.

    The result has the array `tokens`. If `layout` asks for them, it also has `phrase_lengths`, the
    length of the entity or noun phrase that starts at each token, and each sequence's `document`.
    """
    encoded, lengths = [], []
    for first in range(0, len(passages), _PASSAGES_PER_CALL):
        batch = passages[first : first + _PASSAGES_PER_CALL]
        texts = [passage.text for passage in batch]
        if layout.phrases is None:
            encoded += tokenizer.encode(texts)
            continue
        batch_phrases = find_phrases(batch, layout.phrases, layout.spacy_model)
        for phrases, tokenized in zip(
            batch_phrases, tokenizer.encode_with_offsets(texts), strict=True
        ):
            encoded.append(tokenized.ids)
            lengths.append(phrase_lengths(phrases, tokenized, tokenizer.word_starts(tokenized.ids)))

    offsets = itertools.accumulate(map(len, encoded), initial=0)
    starts = list(itertools.compress(offsets, (passage.starts_document for passage in passages)))
    tokens = np.concatenate(encoded)
    columns = {}
    word_starts = tokenizer.word_starts(tokens)
    if layout.for_pairs:
        room = Template(tokenizer.special, layout.separators).max_text_tokens(
            layout.length, texts=2
        )
        blocks = list(cut_blocks(word_starts, [0, *starts], room))
        sequences = [[block] for block in blocks]
        columns["document"] = np.searchsorted(starts, [start for start, _ in blocks], side="right")
    else:
        sequences = pack(word_starts, [0, *starts], layout.length)
    if layout.phrases:
        columns["phrase_lengths"] = lay_out(np.concatenate(lengths), sequences, layout.length)
    return {"tokens": lay_out(tokens, sequences, layout.length, tokenizer.special), **columns}
