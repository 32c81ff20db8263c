"""BERT's tokenizer, from a GGUF file's vocabulary.

llama.cpp's own keeps only the first letter of a Korean syllable, drops the vowel signs of Indian scripts and splits
overlong words. The `tokenizers` library needs a tokenizer.json, which a GGUF file does not bring.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from inferstack_serving.engines.encoders.bert_characters import ACCENTS, CHINESE, PUNCTUATION, REMOVED, SPACES

ARRAYS = ("tokenizer.ggml.tokens", "tokenizer.ggml.token_type")
# Our converter's: the id at which a second copy of the vocabulary starts, for the tokens of a pair's second text.
SECOND_SEGMENT = "inferstack.second_segment"
_SPLITS_CHINESE = "inferstack.splits_chinese"
_CONTROL, _ADDED, _UNUSED = 3, 4, 5
# In a GGUF file it marks the pieces that start a word.
_START = "\u2581"
_LONGEST_WORD = 100
# No word crosses its end, so that a long text is read no further than it is needed.
_STRETCH = re.compile(r".{1,4096}[^ \n]*", re.DOTALL)


class WordPiece:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        stated = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        self.second_segment: int = metadata.get(SECOND_SEGMENT, 0)
        tokens: list[str] = stated["tokens"][: self.second_segment or None]
        kinds: list[int] = stated.get("token_type") or [1] * len(tokens)
        self.first: int = stated.get("cls_token_id", stated.get("bos_token_id", 101))
        self.separator: int = stated.get("seperator_token_id", stated.get("eos_token_id", 102))
        self._unknown: int = stated.get("unknown_token_id", 100)
        self._ids = {token: index for index, token in enumerate(tokens) if kinds[index] != _UNUSED}
        # Older files do not say, but only a cased vocabulary has capitals in many words.
        capitalised = sum(token[:1] == _START and token[1:2].isupper() for token in tokens)
        self._lowercases: bool = stated.get("normalizer.lowercase", capitalised < len(tokens) / 100)
        self._strips_accents: bool = stated.get("normalizer.strip_accents", self._lowercases)
        self._removed, self._accents = re.compile(f"[{REMOVED}]"), re.compile(f"[{ACCENTS}]")
        alone = PUNCTUATION + (CHINESE if metadata.get(_SPLITS_CHINESE, True) else "")
        self._words = re.compile(f"[{alone}]|[^{alone}{SPACES}]+")
        special = {self.first, self.separator, self._unknown}
        self._special = {it: index for it, index in self._ids.items() if kinds[index] == _CONTROL or index in special}
        added = ((it, index) for it, index in self._ids.items() if kinds[index] == _ADDED)
        self._added = {self._normalized(it.removeprefix(_START)): index for it, index in added}
        self._special_pattern, self._added_pattern = _any_of(self._special), _any_of(self._added)

    def ids(self, text: str) -> Iterator[int]:
        """Without the tokens around a text."""
        return _around(text, self._special_pattern, self._special, self._of_text)

    def _of_text(self, text: str) -> Iterator[int]:
        for stretch in _STRETCH.finditer(text):
            yield from _around(self._normalized(stretch[0]), self._added_pattern, self._added, self._of_words)

    def _normalized(self, text: str) -> str:
        text = self._removed.sub("", text)
        if self._strips_accents:
            text = self._accents.sub("", unicodedata.normalize("NFD", text))
        return lowered(text) if self._lowercases else text

    def _of_words(self, text: str) -> Iterator[int]:
        for word in self._words.findall(text):
            if len(word) <= _LONGEST_WORD and (whole := self._ids.get(_START + word)) is not None:
                yield whole
            else:
                yield from self._pieces(word) or [self._unknown]

    def _pieces(self, word: str) -> list[int]:
        """The longest that fit, one after the other. Empty for a word that has an unknown part."""
        if len(word) > _LONGEST_WORD:
            return []
        found: list[int] = []
        start = 0
        while start < len(word):
            for end in range(len(word), start, -1):
                piece = word[start:end] if start else _START + word[:end]
                # Within a word, that mark is a character like any other.
                if piece in self._ids and not (start and piece[0] == _START and len(piece) > 1):
                    break
            else:
                return []
            found.append(self._ids[piece])
            start = end
        return found


def lowered(text: str) -> str:
    """Letter by letter, as `tokenizers` does: a word's last sigma gets no form of its own."""
    return text.replace("\N{GREEK CAPITAL LETTER SIGMA}", "\N{GREEK SMALL LETTER SIGMA}").lower()


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(filter(None, tokens), key=len, reverse=True))) or "(?!)")


def _around(
    text: str, pattern: re.Pattern[str], ids: Mapping[str, int], between: Callable[[str], Iterator[int]]
) -> Iterator[int]:
    start = 0
    for whole in pattern.finditer(text):
        yield from between(text[start : whole.start()])
        yield ids[whole[0]]
        start = whole.end()
    yield from between(text[start:])
