"""The loop over the bytes of ARFF rows.

It converts plain numbers itself. Any other cell is a "word", which it only locates and tells apart
from the others, so that Python looks at each distinct word once.
"""

from typing import Any

import numpy as np

from ...hierarchy.loops import loop

# A column's domain says how its words are to be read. Each list of nominal values has one of its own.
NUMBERS, LABELS, TEXT = range(3)
FINE, TOO_FEW, TOO_MANY, OPEN_QUOTE, BAD_ENTRY, BAD_INDEX, REPEATED_INDEX, BAD_WEIGHT = range(8)

_TAB, _NEWLINE, _SPACE, _OPEN, _CLOSE, _COMMENT, _MISSING, _JOIN, _COLON = b"\t\n {}%?@:"
_SINGLE, _DOUBLE, _ESCAPE, _ZERO, _NINE, _PLUS, _MINUS, _POINT, _E, _LOWER_E = b"'\"\\09+-.Ee"
_POWERS = np.array([float(f"1e{power}") for power in range(81)])
_LARGEST = float(np.finfo(np.float32).max)
_MOST_DIGITS = 18
_PROBES, _HASH_MASK = 4, 2**31 - 1
_COUNTED_AT_ONCE = 1 << 15
RECENT_WORDS = 1 << 14


@loop
def _skip_blanks(text: Any, at: int, separator: int) -> int:
    while text[at] == _SPACE or (text[at] == _TAB and separator != _TAB):
        at += 1
    return at


@loop
def _skip_empty_cells(text: Any, at: int, separator: int) -> int:
    while text[at] == _SPACE or text[at] == _TAB or text[at] == separator:
        at += 1
    return at


@loop
def _byte(text: Any, at: int) -> int:
    return text[np.uint64(at)]  # an unsigned index spares the test for counting from the end


@loop
def _digits(text: Any, at: int, whole: int) -> tuple[int, int]:
    """Append digits to `whole`, which overflows past `_MOST_DIGITS`. Return it and their end."""
    while _ZERO <= _byte(text, at) <= _NINE:
        whole = whole * 10 + (_byte(text, at) - _ZERO)
        at += 1
    return whole, at


@loop
def _number(text: Any, start: int) -> tuple[float, int]:
    """The decimal number at `start` and its end, which is `start` unless it is a plain one."""
    negative = _byte(text, start) == _MINUS
    first = start + negative
    whole, at = _digits(text, first, 0)
    digits, exponent = at - first, 0
    if _byte(text, at) == _POINT:
        whole, end = _digits(text, at + 1, whole)
        exponent = at + 1 - end
        digits, at = digits - exponent, end
    if digits == 0:
        return 0.0, start
    if digits > _MOST_DIGITS:
        whole = 0
        for place in range(first, at):
            if text[place] != _POINT and whole < 10 ** (_MOST_DIGITS - 1):
                whole = whole * 10 + (text[place] - _ZERO)
            elif text[place] != _POINT:
                exponent += 1
    if _byte(text, at) == _E or _byte(text, at) == _LOWER_E:
        first = at + 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS)
        power, end = _digits(text, first, 0)
        if not 0 < end - first < 4:
            return 0.0, start
        exponent += -power if text[at + 1] == _MINUS else power
        at = end
    value = float(whole)
    if -len(_POWERS) < exponent < 0:
        value /= _POWERS[np.uint64(-exponent)]
    elif exponent != 0:
        if not 0 < exponent < len(_POWERS) or value * _POWERS[exponent] > _LARGEST:
            return 0.0, start
        value *= _POWERS[exponent]
    return value * (1 - 2 * negative), at


@loop
def _quoted_number(text: Any, at: int) -> tuple[float, int]:
    """`_number`, which may also stand in quotes."""
    if _byte(text, at) != _SINGLE and _byte(text, at) != _DOUBLE:
        return _number(text, at)
    value, end = _number(text, at + 1)
    return (value, end + 1) if end > at + 1 and _byte(text, end) == _byte(text, at) else (0.0, at)


@loop
def _word_end(text: Any, at: int, separator: int, closer: int, joiner: int) -> tuple[int, int]:
    """Where a word ends, blanks after it included, or -1 if its quote is never closed; and its hash."""
    code, quote = 0, _byte(text, at)
    if text[at] == _SINGLE or text[at] == _DOUBLE:
        at += 1
        while _byte(text, at) != quote:
            if _byte(text, at) == _NEWLINE:
                return -1, 0
            if _byte(text, at) == _ESCAPE and _byte(text, at + 1) != _NEWLINE:
                at += 1
            code, at = (code * 33 + _byte(text, at)) & _HASH_MASK, at + 1
    while True:
        byte = _byte(text, at)
        if byte == separator or byte == _NEWLINE or byte == closer or byte == joiner:  # noqa: SIM109
            return at, code
        if byte == _COMMENT and text[at - 1] <= _SPACE:
            return at, code
        code, at = (code * 33 + byte) & _HASH_MASK, at + 1


@loop
def _recent_word(
    text: Any, start: int, stop: int, code: int, domain: int, recent: Any, words: Any, fresh: int
) -> int:
    """The number of an equal word met lately, or else `fresh`. A forgotten word merely gets two."""
    for probe in range(_PROBES):
        slot = np.uint64(((code * 0x9E3779B1 >> 18) + 7919 * domain + probe) & (RECENT_WORDS - 1))
        if recent[slot] < 0:
            break
        word = np.uint64(recent[slot])
        if words[word, 0] == domain and words[word, 3] - words[word, 2] == stop - start:
            at, shift = start, int(words[word, 2]) - start
            while at < stop and _byte(text, at) == _byte(text, at + shift):
                at += 1
            if at == stop:
                return int(recent[slot])
    recent[slot] = fresh
    return fresh


@loop
def _count(text: Any, byte: int) -> int:
    total = 0
    for start in range(0, len(text), _COUNTED_AT_ONCE):
        count = np.uint16(0)  # narrow sums fill a vector
        for at in range(start, min(start + _COUNTED_AT_ONCE, len(text))):
            count = np.uint16(count + np.uint16(_byte(text, at) == np.uint8(byte)))
        total += count.item()
    return total


@loop
def bounds(text: Any, separator: int) -> tuple[int, int, int]:
    """The most rows, cells and mentions that `scan` can find."""
    rows = _count(text, _NEWLINE)
    cells = rows + _count(text, separator)
    return rows, cells, cells + _count(text, _JOIN)


@loop
def scan(
    text: Any,
    separator: int,
    first_index: int,
    domains: Any,
    values: Any,
    columns: Any,
    row_ends: Any,
    weights: Any,
    words: Any,
    mentions: Any,
    recent: Any,
    last_row: Any,
) -> tuple[int, int, int, int, int, int, int]:
    """Scan `text`, whose lines all end in a newline, filling the arrays from `values` on.

    Args:
        first_index: The index that a sparse row gives the first column.
        domains: One for each column.
        values, columns: One for each cell. A missing value is NaN and a word's is 0.
        row_ends, weights: One for each row.
        words: (domain, column, start, stop) of each word's first mention.
        mentions: (cell, row, word) of every mention. A cell of labels has one for each label.
        recent, last_row: Scratch space, filled with -1, of `RECENT_WORDS` and of one for each column.

    Returns:
        FINE or the fault, the position reached, and the numbers of cells, rows, sparse rows, words
        and mentions.
    """
    at = cells = rows = sparse_rows = distinct = mentioned = 0
    fault = FINE
    while at < len(text) and fault == FINE:
        end = _skip_empty_cells(text, at, separator)
        if text[end] == _NEWLINE or text[end] == _COMMENT:
            while text[end] != _NEWLINE:
                end += 1
            at = end + 1
            continue
        sparse = text[end] == _OPEN
        closer = _CLOSE if sparse else _NEWLINE
        at = end + 1 if sparse else at
        column = -1
        while fault == FINE:
            column += 1
            # Nearly all the time goes here, in runs of plain numbers.
            while not sparse and column < len(domains) - 1 and domains[np.uint64(column)] == NUMBERS:
                value, end = _quoted_number(text, at)
                if end == at or _byte(text, end) != separator:
                    break
                values[np.uint64(cells)], columns[np.uint64(cells)] = value, column
                cells, column, at = cells + 1, column + 1, end + 1
            at = _skip_blanks(text, at, separator)
            if sparse:
                if text[at] == _CLOSE:
                    at += 1
                    break
                column, end = _digits(text, at, 0)
                column -= first_index
                if end == at or not (text[end] == _SPACE or text[end] == _TAB or text[end] == _COLON):
                    fault = BAD_ENTRY
                elif end - at > _MOST_DIGITS or not 0 <= column < len(domains):
                    fault = BAD_INDEX
                elif last_row[column] == rows:
                    fault = REPEATED_INDEX
                if fault != FINE:
                    break
                last_row[column] = rows
                at = _skip_blanks(text, end + 1, separator)

            domain = int(domains[column])
            value, end = _quoted_number(text, at) if domain == NUMBERS else (0.0, at)
            if end == at and text[at] == _MISSING:
                value, end = np.nan, at + 1
            elif end == at and domain != LABELS:
                value = np.nan
            if text[end] != separator:
                end = _skip_blanks(text, end, separator)
            remark = text[end] == _COMMENT and text[end - 1] <= _SPACE
            if not (text[end] == separator or text[end] == closer or remark):
                value = 0.0
                while True:
                    end, code = _word_end(text, at, separator, closer, _JOIN if domain == LABELS else closer)
                    if end < 0:
                        fault, end = OPEN_QUOTE, at
                        break
                    word = _recent_word(text, at, end, code, domain, recent, words, distinct)
                    if word == distinct:
                        words[word, 0], words[word, 1] = domain, column
                        words[word, 2], words[word, 3] = at, end
                        distinct += 1
                    mentions[mentioned, 0], mentions[mentioned, 1], mentions[mentioned, 2] = cells, rows, word
                    mentioned += 1
                    if text[end] != _JOIN:
                        break
                    at = _skip_blanks(text, end + 1, separator)
            values[cells], columns[cells] = value, column
            cells += 1
            at = end
            if not sparse and column == len(domains) - 1:
                break
            if text[at] == separator:
                at += 1
            elif fault == FINE and not (sparse and text[at] == _CLOSE):
                fault = BAD_ENTRY if sparse else TOO_FEW
        if fault != FINE:
            break

        at = _skip_empty_cells(text, at, separator)
        weight = 1.0
        if text[at] == _OPEN:
            at = _skip_blanks(text, at + 1, separator)
            weight, end = _number(text, at)
            if end == at or weight < 0 or text[_skip_blanks(text, end, separator)] != _CLOSE:
                fault = BAD_WEIGHT
                break
            at = _skip_empty_cells(text, _skip_blanks(text, end, separator) + 1, separator)
        if text[at] != _NEWLINE and text[at] != _COMMENT:
            fault = TOO_MANY
        row_ends[rows], weights[rows] = cells, weight
        rows += 1
        sparse_rows += sparse
    return fault, at, cells, rows, sparse_rows, distinct, mentioned


@loop
def spell(text: Any, words: Any, spelling: Any) -> int:
    """Copy the words to `spelling`, each with a newline. Return the number of bytes."""
    size = 0
    for word in range(len(words)):
        for at in range(words[word, 2], words[word, 3]):
            spelling[size] = text[at]
            size += 1
        spelling[size] = _NEWLINE
        size += 1
    return size


@loop
def settle(mentions: Any, words: Any, meanings: Any, values: Any) -> int:
    """Give cells their words' `meanings`. Keep only the mentions of labels and text, and count them."""
    kept = 0
    for mention in range(len(mentions)):
        cell, row, word = mentions[mention, 0], mentions[mention, 1], mentions[mention, 2]
        values[np.uint64(cell)] = meanings[np.uint64(word)]
        if words[np.uint64(word), 0] == LABELS or words[np.uint64(word), 0] == TEXT:
            mentions[kept, 0], mentions[kept, 1], mentions[kept, 2] = cell, row, word
            kept += 1
    return kept
