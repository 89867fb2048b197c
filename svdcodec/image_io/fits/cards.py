"""Editing a FITS header card by card, so that every other card keeps its bytes."""

import re
from collections.abc import Iterable

from svdcodec.base.rect import Rect

BLOCK_SIZE = 2880
CARD_SIZE = 80

_END_CARD = b"END".ljust(CARD_SIZE)
_NUMBER_CARD = re.compile(rb"([A-Z0-9_ -]{8})= +([-+]?(?:\d+\.?\d*|\.\d+)(?:[ED][-+]?\d+)?) *(/.*)?", re.IGNORECASE)
_STALE_KEYWORDS = re.compile("DATAMIN|DATAMAX")
_SIP_COEFFICIENT = re.compile(r"([AB])P?_(\d+)_(\d+)")


def split_cards(header: bytes) -> list[bytes]:
    """Return the cards before END."""
    cards = [header[start : start + CARD_SIZE] for start in range(0, len(header), CARD_SIZE)]
    return cards[: next((index for index, card in enumerate(cards) if get_keyword(card) == "END"), len(cards))]


def join_cards(cards: Iterable[bytes]) -> bytes:
    header = b"".join(card.ljust(CARD_SIZE) for card in cards) + _END_CARD
    return header + b" " * (-len(header) % BLOCK_SIZE)


def get_keyword(card: bytes) -> str:
    return card[:8].rstrip().decode("latin-1")


def parse_numbers(header: bytes) -> dict[str, float]:
    """Return the values of the numeric cards by keyword. Integers stay exact."""
    numbers: dict[str, float] = {}
    for match in filter(None, map(_NUMBER_CARD.fullmatch, split_cards(header))):
        text = match[2].upper().replace(b"D", b"E")
        numbers.setdefault(get_keyword(match[1]), int(text) if text.lstrip(b"+-").isdigit() else float(text))
    return numbers


def format_card(keyword: str, value: float | str) -> bytes:
    """A `value` that is text must be in FITS's own notation."""
    text = value.ljust(20) if isinstance(value, str) and value.startswith("'") else str(value).upper().rjust(20)
    return f"{keyword:8}= {text}".encode().ljust(CARD_SIZE)


def resample_header(header: bytes, region: Rect, scale: tuple[float, float]) -> bytes:
    """Adjust the world coordinates of axes 1 and 2 for `region`, with output pixels of the (x, y) size `scale`."""
    numbers = parse_numbers(header)
    changes = {keyword: _resample_value(keyword, value, region, scale) for keyword, value in numbers.items()}
    cards = []
    for card in split_cards(header):
        keyword = get_keyword(card)
        if changes.get(keyword) != numbers.get(keyword):
            cards.append(format_card(keyword, changes[keyword]))
        elif not _STALE_KEYWORDS.fullmatch(keyword):
            cards.append(card)
    if not any(re.match(r"CD\d", keyword) for keyword in numbers):  # CDELT defaults to 1
        axes = [axis for axis in (1, 2) if f"CRPIX{axis}" in numbers and f"CDELT{axis}" not in numbers]
        cards += [format_card(f"CDELT{axis}", float(scale[axis - 1])) for axis in axes if scale[axis - 1] != 1]
    return join_cards(cards)


def _resample_value(keyword: str, value: float, region: Rect, scale: tuple[float, float]) -> float:
    if match := re.fullmatch(r"CRPIX([12])[A-Z]?", keyword):  # the first pixel's centre is at 1
        axis = int(match[1]) - 1
        return (value - 0.5 - (region.left, region.top)[axis]) / scale[axis] + 0.5
    if match := re.fullmatch(r"(?:CD|PC)\d+_([12])[A-Z]?", keyword):
        return value * scale[int(match[1]) - 1] / _get_row_scale(keyword, scale)
    if match := re.fullmatch(r"CDELT([12])[A-Z]?", keyword):
        return value * scale[int(match[1]) - 1]
    if match := _SIP_COEFFICIENT.fullmatch(keyword):
        return value * scale[0] ** int(match[2]) * scale[1] ** int(match[3]) / scale["AB".index(match[1])]
    return value


def _get_row_scale(keyword: str, scale: tuple[float, float]) -> float:
    """Return the part of a matrix element's scaling that its row's CDELT already has."""
    return {"PC1_": scale[0], "PC2_": scale[1]}.get(keyword[:4], 1)
