"""What the cells of a column of labels say: several names each, or yes and no."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Container, Sequence

from .tables import clean_name

NOT_AVAILABLE = ("N/A", "n/a", "#N/A")  # which stand for "?", and are no path
_YES, _NO = ("1", "true", "yes", "t", "y", "x"), ("0", "false", "no", "f", "n", "")
_FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
_LIST = re.compile(r"""\[\s*(['"{\[\d].*)?\]|\{\s*['"].*\}|\(\s*['"].*\)""", re.DOTALL)


def flag(cell: str) -> bool | None:
    """Return whether a cell of a label's own column says yes or no, or None if it says neither."""
    return _FLAGS.get(re.sub(r"(?<=^\d)([.,]0*)?(e\+?0+)?$", "", cell.strip().lower()))


def split_tags(
    cells: Sequence[str],
    separator: str | None = None,
    source: str = "the labels",
    known: Container[str] = (),
) -> list[list[str]]:
    """Return the names in each cell of a column. Paths stay whole, and equal cells share one list.

    Args:
        cells: Names joined by a separator, or lists as Python, JSON or Label Studio write them.
        separator: By default "@", ";", "," or a space, whichever the column plainly uses.
        source: The file and column, for messages.
        known: Names that are not to be split, unless `separator` is given.

    Raises:
        ValueError: If the cells may hold one name or several.
    """
    if separator == "":
        raise ValueError("--separator cannot be empty; for spaces write --separator ' '")
    distinct = dict.fromkeys(cells)
    names = {cell: listed for cell in distinct if (listed := _listed(cell)) is not None}
    if separator is None:
        names |= {cell: [cell] for cell in distinct if cell.strip() and cell not in names and cell in known}
    joined = [cell for cell in distinct if cell not in names]
    separator = separator or _find_separator(joined, source, known)
    names |= {cell: cell.split(separator) for cell in joined}
    cleaned = {cell: list(filter(None, map(clean_name, parts))) for cell, parts in names.items()}
    return [cleaned[cell] for cell in cells]


def _listed(cell: str) -> list[str] | None:
    """Return the names in a cell that is written as a list, or None if it is not one."""
    if not _LIST.fullmatch(cell := cell.strip()):
        return None
    if re.fullmatch(r"\[('[^'\\]*'\s+)+'[^'\\]*'\]", cell):  # NumPy prints no commas
        return cell.split("'")[1::2]
    for parse in json.loads, ast.literal_eval:
        try:
            return _names_in(parse(cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _names_in(value: object) -> list[str]:
    if isinstance(value, dict):  # Label Studio's choices, boxes and taxonomies
        names = ["/".join(path) for path in value.get("taxonomy", ())]
        listed = [part for key, part in value.items() if key == "choices" or str(key).endswith("labels")]
        if not names and not listed:
            raise ValueError("no labels")
        return names + _names_in(listed)
    if isinstance(value, list | tuple | set):
        return [name for item in value for name in _names_in(item)]
    return [] if value is None else [str(value)]


def _find_separator(cells: Collection[str], source: str, known: Container[str]) -> str:
    """Return the mark between the names of these distinct cells."""

    def ambiguous(mark: str) -> ValueError:
        example = next(cell for cell in cells if mark in cell.strip())
        return ValueError(
            f"{source}: {example[:80]!r} may be one label or several; pass --separator {mark!r} "
            "to split it, or --separator '@' to keep it whole"
        )

    def split(mark: str) -> list[list[str]]:
        return [[part.strip() for part in cell.split(mark) if part.strip()] for cell in cells if cell.strip()]

    text = "\n".join(cells)
    if "@" in text:
        return "@"
    for mark in ";,":
        if mark in text:
            # Names recur in other company. A part that is no path beside one that is has lost its path.
            rows = split(mark)
            uses = Counter(part for row in rows for part in set(row))
            recur = any(uses[part] > 1 or part in known for row in rows if len(row) > 1 for part in row)
            if not recur or any(len({">" in part for part in row}) > 1 for row in rows):
                raise ambiguous(mark)
            return mark
    if re.search(r"\|| > | / ", text) or not _are_combinations(rows := split(" ")):
        return "@"
    # Names of two or three words never have so few words among so many phrases of several lengths.
    if len(rows) < 3 * len({word for row in rows for word in row}) or len(set(map(len, rows))) < 3:
        raise ambiguous(" ")
    return " "


def _are_combinations(rows: list[list[str]]) -> bool:
    """Tell whether phrases look like sets of words: they outnumber their words, or extend lone ones."""
    phrases, alone = [row for row in rows if len(row) > 1], {row[0] for row in rows if len(row) == 1}
    uses = Counter(word for row in rows for word in set(row))
    extended = sum(not alone.isdisjoint(row) and all(uses[word] > 1 for word in row) for row in phrases)
    words = {word for row in phrases for word in row}
    return bool(phrases) and (len(phrases) >= len(words) or 3 * extended >= len(phrases))
