"""Finds the keywords that give away who is in a photo, or where it was taken.

Catalogues copy each tagged face, and each level of a hierarchy such as `People|Family|Kim`, into
the plain keywords. Dropping the tags alone would leave the names there.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from dctshield.photos.metadata.packets import local_name, texts_of

# What catalogues and their users call these branches of a hierarchy, in several languages.
_PEOPLE = re.compile(
    r"people|persons?|faces?|names|who|family|friends|personen|menschen|familie|freunde|mensen"
    r"|personnes|famille|amis|personas|familia|amigos|persone|famiglia|pessoas|personer|ludzie"
    r"|osoby|люди|人物|사람"
)
_PLACES = re.compile(
    r"places?|locations?|where|orte?|plaatsen|locaties|lieux?|lugares|luoghi|locais|platser"
    r"|steder|miejsca|места|場所|地点|장소"
)
#: The fields of IPTC, Windows and Media Pro that name a person, at any depth.
_PERSON_FIELDS = {"PersonInImage", "PersonName", "PersonDisplayName", "People"}
#: The fields of Lightroom, digiKam, Windows and Media Pro whose items are paths in a hierarchy.
_PATH_FIELDS = {"hierarchicalSubject", "TagsList", "LastKeywordXMP", "CatalogSets", "subject"}
_DEEPEST = 32

_Words = frozenset[str]


class PrivateKeywords:
    """Learns the people and places from a photo's XMP. `keyword in private` then judges one."""

    def __init__(self, properties: Iterable[Element]) -> None:
        self._levels: set[_Words] = set()
        people: set[_Words] = set()
        for element in properties:
            people.update(map(_words, _tagged_people(element)))
            for path in _paths(element):
                branch, below = _private_part(path)
                self._levels.update(map(_words, below))
                if below and _PEOPLE.fullmatch(branch):
                    people.add(_words(below[-1]))
        # Two indexes, so that no keyword is compared with every name.
        self._by_word: defaultdict[str, set[_Words]] = defaultdict(set)
        self._by_rarest_word: defaultdict[str, list[_Words]] = defaultdict(list)
        for name in people:
            for word in name:
                self._by_word[word].add(name)
        for name in filter(None, people):
            self._by_rarest_word[min(name, key=lambda word: len(self._by_word[word]))].append(name)

    def __contains__(self, keyword: object) -> bool:
        path = _levels(str(keyword))
        levels = filter(None, map(_words, path))
        return bool(_private_part(path)[1]) or any(map(self._is_private, levels))

    def _is_private(self, words: _Words) -> bool:
        """For Kim Sample, this is true of `Kim`, `Sample, Kim` and `Kim Sample's party`."""
        longer = min((self._by_word.get(word, set()) for word in words), key=len)
        shorter = (name for word in words for name in self._by_rarest_word.get(word, ()))
        return (
            words in self._levels
            or any(words <= name for name in longer)
            or any(name <= words for name in shorter)
        )


def _tagged_people(element: Element) -> Iterator[str]:
    # The face regions of the Metadata Working Group and of ACDSee have a plain `Name`.
    wanted = _PERSON_FIELDS | ({"Name"} if local_name(element.tag) == "Regions" else set())
    for inner in element.iter():
        yield from (value for name, value in inner.items() if local_name(name) in wanted)
        if local_name(inner.tag) in wanted:
            yield from texts_of(inner)


def _paths(element: Element) -> Iterator[list[str]]:
    name = local_name(element.tag)
    if name in _PATH_FIELDS:
        yield from map(_levels, texts_of(element))
    elif name == "Keywords":  # The Metadata Working Group nests its hierarchy.
        yield from _nested_paths(element, [])
    elif name == "categories":  # So does ACDSee, in XML that is stored as text.
        try:
            yield from _nested_paths(fromstring(element.text or ""), [])
        except (ParseError, ValueError):
            return


def _nested_paths(element: Element, above: list[str], depth: int = 0) -> Iterator[list[str]]:
    names = [value for name, value in element.items() if local_name(name) == "Keyword"]
    names += [child.text or "" for child in element if local_name(child.tag) == "Keyword"]
    names += [element.text or ""] if element.tag == "Category" else []
    path = above + names[:1]
    if names:
        yield path
    for child in element if depth < _DEEPEST else ():
        yield from _nested_paths(child, path, depth + 1)


def _levels(keyword: str) -> list[str]:
    return keyword.split("|" if "|" in keyword else "/")


def _private_part(path: list[str]) -> tuple[str, list[str]]:
    """The first level that is a branch of people or places, and the levels below it."""
    for index, level in enumerate(path):
        branch = " ".join(word for word in _words(level) if not word.isdigit()).strip("_")
        if _PEOPLE.fullmatch(branch) or _PLACES.fullmatch(branch):
            return branch, path[index + 1 :]
    return "", []


def _words(text: str) -> _Words:
    return frozenset(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))
