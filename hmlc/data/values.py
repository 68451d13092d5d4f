"""Numbers and dates as people write them."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

NOT_NUMBERS = ("", "?", "-", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A")
WHOLE_FLOAT32 = 2**24  # float32 holds every whole number up to this

_NOT_NUMBERS = {word.casefold() for word in NOT_NUMBERS}
_NUMBER = {
    point: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
    )
    for point, other in (".,", ",.")
}
_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_SPELT = {"true": 1.0, "false": 0.0, "inf": math.inf, "infinity": math.inf}
_TIME_OF_DAY = re.compile(r"(.+?)(?:,?[ T](\d\d?)(:[\d:.]+) ?([AaPp][Mm])? ?(Z|UTC|[-+][\d:]+)?)?")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_day = lru_cache(1 << 14)(datetime.strptime)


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
    return _SPELT.get(word.lstrip("+-"))


def decimal_mark(words: Collection[str], default: str) -> str:
    """Return "." or "," if only that decimal mark reads all the numbers among these words, or `default`."""
    dotted, commas = (set(filter(_NUMBER[point].fullmatch, words)) for point in ".,")
    return "." if dotted > commas else "," if commas > dotted else default


def usual_mark(words: Collection[str]) -> str:
    """Return a file's decimal mark where its numbers do not show it: ".", or "" if some have a comma."""
    return "" if any("," in word and read_number(word, ",") is not None for word in words) else "."


def read_numbers(words: Sequence[str], point: str) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Return the numbers that a column's words spell, and why each other word that is not missing is none.

    "1,234" and "1.234" are read as the column's other numbers show, or else by the file's `point`, if any.
    """
    marks = ".," if point != "." or any("," in word for word in words) else "."
    point = point if marks == "." else decimal_mark(words, point)
    numbers, faults = np.full(len(words), np.nan), {}
    for place, word in enumerate(words):
        readings = {mark: number for mark in marks if (number := read_number(word, mark)) is not None}
        if point in readings or len(set(readings.values())) == 1:
            numbers[place] = readings[point if point in readings else min(readings)]
        elif readings:
            faults[place] = f"the mark in {word!r} may be for thousands or decimals; write a plain number"
        elif not is_missing(word):
            faults[place] = f"{word[:60]!r} is not a number; write ? for a missing value"
    return numbers, faults


def date_formats(words: Sequence[str]) -> list[str]:
    """Return the formats that read the most of a column's first words, if that is over half of them."""
    present = [word for word in words[:50] if not is_missing(word)]
    dated = [word for word in present if re.match(r"\w{1,9}[-/. ]\w.*\d", word)]
    counts = {form: sum(read_time(word, form) is not None for word in dated) for form in _DATE_FORMATS}
    return [form for form, count in counts.items() if count == max(counts.values()) > len(present) / 2]


def read_time(word: str, form: str) -> float | None:
    """Return a date with any time of day as seconds since 1970, or None. With no zone it is UTC."""
    if not (parts := _TIME_OF_DAY.fullmatch(word)):
        return None
    day, hour, rest, half, zone = parts.groups("")
    try:
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
        clock = time.fromisoformat(f"{hours:02}{rest or ':00'}{zone.removeprefix('UTC')}")
        return datetime.combine(_day(day, form), clock, clock.tzinfo or UTC).timestamp()
    except ValueError:
        return None


def read_times(words: Sequence[str], form: str) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Do as `read_numbers` for dates of one format."""
    seconds = [read_time(word, form) for word in words]
    wrong = [place for place, word in enumerate(words) if seconds[place] is None and not is_missing(word)]
    faults = {n: f"{words[n][:60]!r} is not a date like the others; write ? for a missing one" for n in wrong}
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
