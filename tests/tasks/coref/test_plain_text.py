import html.parser
import re

import pytest

from spanbert_jax.tasks.coref.documents import Mention, as_document
from spanbert_jax.tasks.coref.resolution import Resolution


def marked(text):
    """Parses "[1 Ann] saw [2 [1 her] dog]"."""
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
        ("他来了。她走", "他 来 了 。 / 她 走"),
        (" \n", ""),
    ],
)
def test_words_and_sentences(text, expected):
    document, offsets = as_document(text, "")
    assert [text[start:end] for start, end in offsets] == document.words
    assert "".join(document.words) == "".join(text.split())
    shown = ["/ " * (n in document.sentence_starts[1:]) + x for n, x in enumerate(document.words)]
    assert " ".join(shown) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[1 Ann] fed [2 [1 her] dog]. [2 It] bit [1 her] in [2 its] haste.",
            "Ann fed Ann's dog. Ann's dog bit Ann in Ann's dog's haste.",
        ),
        ("[1 The cat] sat, and [1 it] slept.", "The cat sat, and the cat slept."),
        ("[1 a man], [1 Bo's] hat,  [1 the man's] coat", "Bo, Bo's hat,  Bo's coat"),
        ("[1 I] hurt [1 myself] in [2 Rome]", "I hurt myself in Rome"),
        ("[1 Ann]: [1 I]'m [1 her] Aunt, let [1 her] go", "Ann: I'm Ann's Aunt, let Ann go"),
        ('[1 The boys] say "Hi" [1 their] way', 'The boys say "Hi" the boys\' way'),
        ("[1 a man with [1 his] hat]", "a man with his hat"),
    ],
)
def test_replacing(text, expected):
    assert marked(text).replaced() == expected


def test_the_page_shows_the_text_as_text():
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
    assert tags[tags.index("div") :] == ["div", "mark", "/mark", "u", "mark", "/mark", "/u", "/div"]
    assert resolution._repr_html_() in resolution.html()
