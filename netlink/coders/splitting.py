"""How text is brought into one spelling and cut into tokens. Saved vocabularies rely on it, so it must not change."""

from __future__ import annotations

import re
import unicodedata
from functools import cache
from itertools import chain, groupby

_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S")
_INVISIBLE = re.compile("[\u00ad\u200e\u200f\u2060\ufeff]")  # soft hyphen, direction and order marks, word joiner
_UNSPACED = "\u0e01-\u0eff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"  # Thai, Lao, kana and ideographs
_JOINING = "\u200c\u200d\U0001f3fb-\U0001f3ff"  # joiners and skin tones


def composed(text: str) -> str:
    """Write an accented letter as one character, however it was typed."""
    return unicodedata.normalize("NFC", text)


def is_composed(alphabet: str) -> bool:
    return composed(alphabet) == alphabet and not any(map(unicodedata.combining, alphabet))


def folded(text: str, ignore_case: bool) -> str:
    """Drop the differences that a reader does not see as another word.

    >>> folded("Don\u2019t \ufb01sh", ignore_case=True)
    "don't fish"
    """
    if text.isascii():
        return text.lower() if ignore_case else text
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("\u2019", "'").replace("\u200b", " ")
    return composed(text.casefold()) if ignore_case else text


def tokens(text: str, pattern: str | None = None) -> list[str]:
    """Words, and each other sign by itself. In scripts that are written without spaces, each character is a token.

    >>> tokens("don't pay £5, 你好")
    ["don't", 'pay', '£', '5', ',', '你', '好']
    """
    if pattern is not None:
        return [match[0] for match in re.finditer(pattern, text) if match[0]]
    return (_ASCII_TOKEN if text.isascii() else _any_token()).findall(text)


@cache
def _any_token() -> re.Pattern[str]:
    """To Python, accents and vowel signs are no part of a word, so its word pattern would cut Hindi into letters."""
    codes = chain(range(0x300, 0x20000), range(0xE0100, 0xE01F0))
    runs = groupby(map(chr, codes), lambda character: unicodedata.category(character)[0] == "M")
    marks = "".join(f"{run[0]}-{run[-1]}" for run in (list(run) for is_mark, run in runs if is_mark)) + _JOINING
    letter = rf"[^\W{_UNSPACED}]"
    return re.compile(rf"{letter}+(?:[{marks}]+{letter}*|'{letter}+)*|\S[{marks}]*")
