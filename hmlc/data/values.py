"""Numbers and dates as people write them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime, time
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

NOT_NUMBERS = ("", "?", "-", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A")
WHOLE_FLOAT32 = 2**24  # float32 holds every whole number up to this

_NOT_NUMBERS = {word.casefold() for word in NOT_NUMBERS}
_NUMBER = {
    point: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?"
    )
    for point, other in (".,", ",.")
}
_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_TIME_OF_DAY = re.compile(r"(.+?)(?:,?[ T](\d\d?)(:[\d:.]+) ?([AaPp][Mm])? ?(Z|UTC|[-+][\d:]+)?)?")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)


def is_missing(word: str) -> bool:
    """Tell whether a word in a column of numbers or dates stands for no value."""
    return word.casefold() in _NOT_NUMBERS


def read_number(word: str, point: str) -> float | None:
    """Return the number that a word spells with this decimal mark and any thousands marks, or None."""
    if not word.isascii():
        word = unicodedata.normalize("NFKC", word).replace("\u2212", "-")
    word = word.strip().lower()
    if _NUMBER[point].fullmatch(word):
        return float(word.translate(_PLAIN[point]))
    return math.inf if word.lstrip("+-") in ("inf", "infinity") else None


def has_decimal_comma(word: str) -> bool:
    """Tell whether a word is a number only if its comma is the decimal mark."""
    return "," in word and read_number(word, ".") is None and read_number(word, ",") is not None


def read_numbers(words: Sequence[str], decimal_comma: bool) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Return the numbers that a column's words spell, and why each other word that is not missing is none.

    "1,234" and "1.234" are read as the column's other numbers suggest, or else as the file's do.
    """
    dotted = [read_number(word, ".") for word in words]
    others = dotted
    if decimal_comma or any("," in word for word in words):
        others = [read_number(word, ",") for word in words]
    points = any(a is not None and b is None for a, b in zip(dotted, others, strict=True))
    commas = any(a is None and b is not None for a, b in zip(dotted, others, strict=True))
    numbers, faults = np.full(len(words), np.nan), {}
    for place, (word, a, b) in enumerate(zip(words, dotted, others, strict=True)):
        if a is None and b is None:
            if word.lower() in ("true", "false"):
                numbers[place] = word.lower() == "true"
            elif not is_missing(word):
                faults[place] = f"{word[:60]!r} is not a number; write ? for a missing value"
        elif a is None or b is None or a == b:
            numbers[place] = b if a is None else a
        elif points != commas or (decimal_comma and not points and "," in word):
            numbers[place] = a if points else b
        else:
            faults[place] = f"the mark in {word!r} may be for thousands or decimals; write a plain number"
    return numbers, faults


def date_formats(words: Sequence[str]) -> list[str]:
    """Return the formats that read the most of a column's first words, if that is over half of them."""
    present = [word for word in words[:50] if not is_missing(word)]
    dated = [word for word in present if re.match(r"\w{1,9}[-/. ]\w.*\d", word)]
    counts = {form: sum(read_time(word, form) is not None for word in dated) for form in _DATE_FORMATS}
    return [form for form, count in counts.items() if count == max(counts.values()) > len(present) / 2]


def read_time(word: str, form: str, parse_day: Any = datetime.strptime) -> float | None:
    """Return a date with any time of day as seconds since 1970, or None. With no zone it is UTC."""
    if not (parts := _TIME_OF_DAY.fullmatch(word)):
        return None
    day, hour, rest, half, zone = parts.groups("")
    try:
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
        clock = time.fromisoformat(f"{hours:02}{rest or ':00'}{zone.removeprefix('UTC')}")
        return datetime.combine(parse_day(day, form), clock, clock.tzinfo or UTC).timestamp()
    except ValueError:
        return None


def read_times(words: Sequence[str], form: str) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Do as `read_numbers` for dates of one format."""
    parse_day = cache(datetime.strptime)
    seconds = [read_time(word, form, parse_day) for word in words]
    faults = {
        place: f"{word[:60]!r} is not a date like the others; write ? for a missing one"
        for place, word in enumerate(words)
        if seconds[place] is None and not is_missing(word)
    }
    return np.array(seconds, np.float64), faults


def needs_float64(values: NDArray[Any]) -> bool:
    """Tell whether float32 would blur a column: its numbers are long, or lie close together far from 0."""
    if values.dtype != np.float64 or not len(values):
        return False
    sizes = np.abs(values)
    suspects = values[(sizes > WHOLE_FLOAT32) & (sizes < 2.0**63)]
    sample = np.sort(values[:1000][sizes[:1000] < 2.0**63])
    if len(sample):
        low, high = sample[len(sample) // 10], sample[-1 - len(sample) // 10]
        suspects = np.append(suspects, sample) if 0 < high - low < abs(high) / 4096 else suspects
    return bool((suspects.astype(np.float32) != suspects).any())
