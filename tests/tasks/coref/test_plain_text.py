import dataclasses
import html.parser
import re

import pytest

from spanbert_jax import UserError
from spanbert_jax.formats.clusters.mentions import document_of_text
from spanbert_jax.tasks.coref.passages import to_documents
from spanbert_jax.tasks.coref.replacing import Mention
from spanbert_jax.tasks.coref.resolution import Resolution
from spanbert_jax.tasks.coref.words import split_text, with_predictions


def marked(text):
    """Return the resolution that markup such as "[1 Ann] saw [2 [1 her] dog]" describes."""
    plain, clusters, opened = "", {}, []
    for part in re.split(r"(\[\d |\])", text):
        if part.startswith("["):
            opened.append((part[1], len(plain)))
        elif part == "]":
            name, start = opened.pop()
            clusters.setdefault(name, []).append(Mention(plain[start:], start, len(plain)))
        else:
            plain += part
    return Resolution(plain, [clusters[name] for name in sorted(clusters)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Mr. O'Neil  didn’t pay $3.50. He\nleft!",
            "Mr. O ' Neil did n’t pay $ 3.50 . / He left !",
        ),
        ('"Stop!" she said. "Why?" No', '" Stop ! " she said . " / Why ? " / No'),
        (
            "Zoe\u0308's café👩🏽\u200d🔬 James' _U.S._",
            "Zoe\u0308 's café 👩🏽\u200d🔬 James ' _ U.S. _",
        ),
        ("CHAPTER I\n \nit was I. Then", "CHAPTER I / it was I . / Then"),
        ("MR. Ben\xadnet, e.g. Bo", "MR. Ben\xadnet , e.g. Bo"),
        ("to Mrs. B. She met J. Doe", "to Mrs. B. / She met J. Doe"),
        ("他来了。她走", "他 来 了 。 / 她 走"),
        (" \n", ""),
    ],
)
def test_plain_text_is_split_into_words_and_sentences(text, expected):
    document = document_of_text(text, "")
    assert "".join(document.word_texts) == "".join(text.split())
    later_sentences = document.words.sentence_starts[1:]
    shown = ["/ " * (a in later_sentences) + text[a:b] for a, b in document.word_offsets]
    assert " ".join(shown) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[1 Ann] fed [2 [1 her] dog]. [2 It] bit [1 her] in [2 its] haste.",
            "Ann fed Ann's dog. Ann's dog bit Ann in Ann's dog's haste.",
        ),
        ("[1 The cat] sat, and [1 it] slept.", "The cat sat, and the cat slept."),
        ("[1 a man] in [1 Bo's] hat and  [1 the man's] coat", "a man in Bo's hat and  Bo's coat"),
        (
            "[1 Acme Corp.] made [2 a battery]. [1 The firm] will ship [2 it], says [1 it].",
            "Acme Corp. made a battery. Acme Corp. will ship the battery, says Acme Corp.",
        ),
        (
            "[1 Big Blue Machines] won. [1 BBM] grew.",
            "Big Blue Machines won. Big Blue Machines grew.",
        ),
        ("[1 Al] ran. [1 He] fell, so [1 she] held [1 him].", "Al ran. Al fell, so she held Al."),
        ("[1 I] hurt [1 myself] in [2 Rome]", "I hurt myself in Rome"),
        ("[1 Ann]: [1 I]'m [1 her] Aunt, let [1 her] go", "Ann: I'm Ann's Aunt, let Ann go"),
        ('[1 The boys] say "Hi" [1 their] way', 'The boys say "Hi" the boys\' way'),
        ("[1 a man with [1 his] hat]", "a man with his hat"),
        (
            "[1 Its chief, Dana Ruiz,] said [1 she] won.",
            "Its chief, Dana Ruiz, said Dana Ruiz won.",
        ),
        ("[1 The chief,] Dana, said [1 she] won.", "The chief, Dana, said the chief won."),
        ("[1 Ann] left. [1 She] is [1 the boss].", "Ann left. Ann is the boss."),
    ],
)
def test_mentions_are_replaced_by_their_clusters_names(text, expected):
    assert marked(text).replaced() == expected


@pytest.mark.parametrize(
    "text",
    [
        '[1 Tom] said, "[1 I] love [2 Mary]." "[1 You] love [2 me]?"',
        "[1 Tom] hurt [1 himself].",
        "[1 Tom] loves [2 Mary]. [1 She] smiled at [1 him].",
        "[1 Acme] says [1 they] are sorry. [1 The workers] are too.",
        "[1 The chief], [1 Dana Ruiz], spoke. [2 Bo Long] ([2 Long]) did not.",
        "[1 Mr. Darcy] met [1 Miss Darcy].",
        "[1 John Smith] had [2 a son], also called [2 John Smith]. Then [1 he] left.",
        "[1 Bo] left. Al missed [1 [1 his] father].",
        "[1 Paris] is big. We went [1 there], to the [1 Paris] office.",
        "Prices [1 increased]. [1 It] hurt.",
    ],
)
def test_a_mention_stays_where_a_name_would_be_wrong(text):
    assert marked(text).replaced() == marked(text).text


def test_two_people_of_one_name_stay_apart():
    text = (
        "[1 John Smith Sr.] founded [3 the bank]. [2 [1 His] son], also called [2 John Smith], "
        "sold [3 it]. [2 Smith] later said [2 he] missed [1 [2 his] father] a lot."
    )
    resolution = marked(text)
    beginning = (
        "John Smith Sr. founded the bank. John Smith Sr.'s son, also called John Smith, sold the "
        "bank. "
    )
    ending = "John Smith later said John Smith missed John Smith's father a lot."
    assert resolution.replaced() == beginning + ending
    son = resolution.clusters[1]
    son[2] = dataclasses.replace(son[2], confidence=0.6)
    assert resolution.replaced() == f"{beginning}Smith later said he missed his father a lot."


def test_the_page_escapes_html_in_the_text():
    resolution = marked('[1 <script>"Ann"</script>]  &amp; [2 [1 her] <b>dog]\n')
    tags, shown = [], []

    class Reader(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)

        def handle_endtag(self, tag):
            tags.append(f"/{tag}")

        def handle_data(self, data):
            if "div" in tags and "/div" not in tags:
                shown.append(data)

    Reader().feed(resolution.html())
    assert "".join(shown) == resolution.text
    assert " ".join(tags[tags.index("section") :]) == (
        "section nav button /button /nav style /style div mark /mark u mark /mark /u /div /section"
    )
    assert resolution._repr_html_() in resolution.html()


def test_a_doubtful_mention_is_left_alone():
    resolution = marked("[1 Ann] left. [1 She] took [1 her] hat.")
    (cluster,) = resolution.clusters
    cluster[1] = dataclasses.replace(cluster[1], confidence=0.4)
    assert resolution.replaced() == "Ann left. She took Ann's hat."
    assert resolution.replaced(min_confidence=0) == "Ann left. Ann took Ann's hat."


def test_sentences_of_words_are_read_with_their_speakers():
    sentences = [["I", "ca", "n't", "."], [], ["Why", "?"]]
    (document,), is_single = to_documents(sentences, ["Ann", "", ["Bo", "Cy"]])
    found = Resolution.from_document(with_predictions(document, [[(1, 3)]], {(1, 3): 1.0}))
    assert (is_single, found.text, found.clusters[0][0].text) == (True, "I can't. Why?", "can't")
    assert split_text(document).sentence_edges == [0, 4, 6]
    assert document.words.speakers == ["Ann"] * 4 + ["Bo", "Cy"]
    several, is_single = to_documents(iter(["a b", sentences]), None)
    assert (is_single, [x.word_texts for x in several]) == (
        False,
        [["a", "b"], document.word_texts],
    )


@pytest.mark.parametrize(
    ("texts", "speakers", "message"),
    [
        ({"text": "a"}, None, "Text 0 is dict"),
        (b"a", None, "Text 0 is bytes"),
        (["a", None], None, "Text 1 is NoneType"),
        ([["a", 1]], None, "lists of strings"),
        ("a", ["Ann"], "speakers go with sentences"),
        ([["a"], ["b"]], ["Ann"], "each of its 2 sentences"),
        ([["a"]], [["Ann", "Bo"]], "a name for each word"),
        (["a", "b"], ["Ann"], "each of the 2 texts"),
    ],
)
def test_wrong_input_is_refused(texts, speakers, message):
    with pytest.raises(UserError, match=message):
        to_documents(texts, speakers)


@pytest.mark.slow
def test_a_spacy_doc_keeps_its_own_offsets_and_indices():
    import spacy

    nlp = spacy.blank("en")
    text = "Ann  left.\n\nShe ran."
    assert to_documents(nlp(text), None)[0][0].words.sentence_starts == [0, 12]
    nlp.add_pipe("sentencizer")
    (document,), is_single = to_documents(doc := nlp(text), ["A", "B"])
    assert (is_single, document.words.speakers) == (True, list("AAABBB"))
    assert split_text(document).paragraph_starts == {3}
    ((mention,),) = Resolution.from_document(
        with_predictions(document, [[(3, 5)]], {(3, 5): 1})
    ).clusters
    assert doc[slice(*mention.words)].text == text[mention.start : mention.end] == "She ran"
