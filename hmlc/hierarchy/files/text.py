"""Hierarchies in plain text: a table under a header, or else paths, an outline or edges, by their shape."""

import re
import warnings
from collections import Counter
from itertools import pairwise

from pcanet_torch._core.progress import first_few
from pcanet_torch._io.files import PathLike
from pcanet_torch._io.tables import Row, find_separator, spelling_key, split_rows

from ..graphs import Graph, number_edges, number_paths
from ..paths import Chain, separator_of
from .columns import children_edges, is_header, path_chains, read_columns, row_edge
from .outlines import Entry, are_paths, entries, headings_as_levels, is_indented, read_outline

Lines = list[tuple[int, str]]  # those that hold anything, with their numbers

_PATH_HEADERS = ("path", "paths", "label", "labels", "hierarchy")
_LONGEST_TITLE = 20  # lines
_REMARK = re.compile(
    r"""\s*"?(
        \#+(\ .*)? | ```.* | sep=.*  # comments, Markdown's fences, Excel's hint
        | [-=_~\#|:,;\s]{4,} | \+?-[-+]{3,} | [,;\s]*  # rules and empty rows; stars or pluses may be grades
        | ([A-Z]:)?\. | \d+\ director(y|ies)(,.*)? | \(\d+\ rows?\)  # what `tree` and psql add
        | Folder\ PATH\ listing.* | Volume\ serial\ number.*
    )""",
    re.VERBOSE,
)
_ID_AND_PATH = re.compile(r"(\S+) +[-:] +(.+)")  # Google's and Shopify's taxonomies
_RCV1 = re.compile(r"parent: (\S+)\s+child: (\S+).*")
_KEYWORD_FLAGS = re.compile(r"(?m)\A.*Export Containing Keywords.*|^(?:[YN],){4}")  # Lightroom's CSV
_HEADERS = "put a header above the labels: path, parent,child, parent,children or level1,level2,…"


def read_lines(path: PathLike, text: str) -> Graph:
    """Return the labels of a text file that is neither JSON, XML nor an ontology."""
    if "Export Containing Keywords" in text.partition("\n")[0]:
        text = _KEYWORD_FLAGS.sub("", text)
    comment = re.match(r"# +(\w+([\t;,] ?\w+)+) *\n", text)
    if comment and is_header(re.split("[\t;,]", comment[1])):
        text = text[1:]  # as NumPy writes a header
    numbered = enumerate(map(str.rstrip, headings_as_levels(text).split("\n")), 1)
    lines = [(number, line) for number, line in numbered if not _REMARK.fullmatch(line)]
    if not lines:
        return Graph((), ())
    if table := _header_and_rows(path, lines):
        graph = read_columns(path, *table)
    elif _is_path_header(lines[0][1]) and not _hangs_on(lines[0][1], lines[1:]):
        graph = _read_list(_unquoted([line for line in lines if line[1] != lines[0][1]]), sure=True)
    else:
        _refuse_title(lines)
        graph = _read_headless(path, lines)
        _doubt_first_line(path, lines, graph)
    if not graph.aliases:  # where there are ids, a slip cannot move a label
        _refuse_two_spellings(lines, graph)
    return graph


def _rows(path: PathLike, lines: Lines, separator: str) -> list[Row]:
    gaps = ("\n" * (number - last) + text for (last, _), (number, text) in pairwise([(1, ""), *lines]))
    return list(split_rows(path, "".join(gaps), separator))


def _header_and_rows(path: PathLike, lines: Lines) -> tuple[list[str], list[Row]] | None:
    """Return the table, if a line names its columns. Only a title may stand above that line."""
    for at, (number, text) in enumerate(lines[:_LONGEST_TITLE]):
        for separator in "\t;,|" if re.search("[\t;,|]", text) else " ":
            cells = [cell.strip(' "') for cell in text.strip(separator).split(separator)]
            if not (sorted(cells) == ["child", "parent"] if separator == " " else is_header(cells)):
                continue
            others = {cell.strip() for _, line in lines if line != text for cell in line.split(separator)}
            plain_pair = len(cells) == 2 and "parent" not in map(str.casefold, cells)
            if (at or plain_pair or separator == "|") and others.intersection(cells) - {""}:  # labels
                return None
            title = [line for _, line in lines[:at]]
            if at and lines[at - 1][0] == number - 1 and any(separator in t.strip(separator) for t in title):
                raise ValueError(
                    f"line {number}: {text!r:.80} may be a header or labels; start the lines of a title "
                    f"with '# ', or {_HEADERS}"
                )
            if title:
                passed = first_few([f"{line!r:.60}" for line in title])
                warnings.warn(f"{path}: the header is on line {number}; passed over {passed}", stacklevel=2)
            header, *rows = _rows(path, lines[at:], separator)
            return header.cells, rows
    return None


def _read_headless(path: PathLike, lines: Lines) -> Graph:
    texts = [text.strip() for _, text in lines]
    if all(map(_RCV1.fullmatch, texts)):
        pairs = (_RCV1.findall(text)[0] for text in texts)
        return number_edges(pair for pair in pairs if pair[0] != "None")
    plain = _unquoted(lines)
    keyed = {match[1]: (n, match[2]) for n, text in plain if (match := _ID_AND_PATH.fullmatch(text.strip()))}
    if len(keyed) == len(lines) and separator_of(text for _, text in keyed.values()) == ">":
        chains = path_chains(list(keyed.values()))
        return number_paths(chains, zip(keyed, chains, strict=True))
    bare = [re.sub('"[^"]*"', "x", text).strip(",; \t") for text in texts]
    staircase = all(re.fullmatch(r'[,;]*("[^"]*"|[^,;]+)[,;]*', text) for text in texts)
    if staircase and any(text[0] in ",;" for text in texts):  # an outline in a spreadsheet
        rows = _rows(path, lines, find_separator("\n".join(texts), ";,"))
        return read_outline([Entry(line, len(cells), cells[-1]) for line, cells in rows])
    # In an outline and in paths with arrows or bars, names may hold commas.
    outline, split = entries(plain), [bool(re.search("[\t,;]", text)) for text in bare]
    nested = is_indented(outline) and not any("\t" in text for text in bare)
    nested = nested and (2 * sum(split) < len(lines) or (not split[0] and is_indented(outline[:2])))
    arrows = separator_of(texts) in (">", "|") and not all(re.search(r"\t|[,;]\S", text) for text in bare)
    if nested or arrows or not any(split):
        return _read_list(plain, sure=False)
    separators = "\t" if all("\t" in text for text in bare) else "\t;,"
    return _read_rows(_rows(path, lines, find_separator("\n".join(texts), separators)))


def _read_list(lines: Lines, sure: bool) -> Graph:
    """Return the labels of lines that are not split into cells. Under a header, `sure`, none is an edge."""
    for number, text in lines:
        if text.startswith('"') and text.count('"') == 1:
            raise ValueError(f"line {number}: the quote of {text!r:.80} is not closed on its line")
    outline = entries(lines)
    if is_indented(outline) and not are_paths(outline):
        _refuse_stray_space(lines, outline)
        return read_outline(outline)
    named = [(entry.line, entry.name.strip()) for entry in outline]
    if not sure and all(re.fullmatch(r"(\w*\d\w*) +(\w*\d\w*)", text) for _, text in named):
        return _read_rows([Row(number, text.split()) for number, text in named])  # as in ImageNet's is_a
    chains = path_chains(named)
    if not sure:
        _refuse_edges(named, chains)
    return number_paths(chains)


def _refuse_stray_space(lines: Lines, outline: list[Entry]) -> None:
    """Raise for a step of one space, unless every level of a deeper outline is such a step."""
    steps = {below.indent - above.indent: below for above, below in pairwise(outline)}
    if 1 in steps and (max(steps) > 1 or max(entry.indent for entry in outline) < 2):
        number, _, name = steps[1]
        if dict(lines)[number].startswith(" "):
            raise ValueError(
                f"line {number}: {name!r:.80} is indented by one space; remove it, or indent by a whole "
                "level of two spaces or more"
            )


def _refuse_edges(lines: Lines, chains: list[Chain]) -> None:
    """Raise if each line holds two names, between which a space, bar or arrow may stand for an edge."""
    words = [text.split() for _, text in lines]
    if {*map(len, chains)} == {1} and {*map(len, words)} == {2}:
        repeats = len({word for pair in words for word in pair}) < 2 * len(words)
        if repeats and all(first[0].isupper() == second[0].isupper() for first, second in words):
            raise ValueError(
                f"line {lines[0][0]}: {lines[0][1]!r:.80} may be a label or an edge; put a header above "
                "the labels: the line label, or parent child"
            )
    if {*map(len, chains)} == {2} and separator_of(text for _, text in lines) in (">", "|"):
        tops = {top for top, _ in chains}
        for (number, text), (top, name) in zip(lines, chains, strict=True):
            if name in tops and name != top:
                raise ValueError(f"line {number}: {text!r:.80} may be a path or an edge; {_HEADERS}")


def _read_rows(rows: list[Row]) -> Graph:
    """Return the labels of rows with no header: a parent and its child, or a parent and all its children."""
    widths, firsts = Counter(len(row.cells) for row in rows), {row.cells[0] for row in rows}
    later = {cell for row in rows for cell in row.cells[1:]}
    ragged = len(widths) > 1 or rows[0].cells[0].lower() == "root"
    if max(widths) > 2 and ragged and len(firsts) == len(rows) and firsts & later and "" not in later:
        return number_edges(children_edges(rows))
    unsure = any(re.search("[/|]| > |: ", cell) for cell in firsts | later) or 2 * widths[2] < len(rows)
    for line, cells in rows:
        if len(cells) > 2 or (len(cells) == 2 and unsure):
            raise ValueError(
                f"line {line}: {cells!r:.80} is not clearly a path or an edge; put a name that holds a comma "
                f"in quotes, or {_HEADERS}"
            )
    if len(firsts) == len(rows) >= 3 and 3 * len(later) <= 2 * widths[2]:
        raise ValueError(
            "only the second column repeats its names, so the rows may be child,parent; put the header "
            "child,parent or parent,child above them"
        )
    return number_edges(map(row_edge, rows))


def _unquoted(lines: Lines) -> Lines:
    """Return lines of one cell without the quotes and the empty cells that a spreadsheet adds."""

    def inside(match: re.Match[str]) -> str:
        return match[1] + match[2].replace('""', '"')

    return [(n, re.sub(r'^(\s*)"((?:[^"]|"")*)"$', inside, text.rstrip(",; \t"))) for n, text in lines]


def _is_path_header(text: str) -> bool:
    return text.strip('",; \t').casefold() in _PATH_HEADERS


def _hangs_on(text: str, below: Lines) -> bool:
    """Return whether the next line is indented under this one, or some line starts with it or names it."""
    name = text.strip('",; \t')
    outline = entries([(0, text), *below[:1]])
    pattern = re.compile(rf'(^|[\t,;]| - )[\s"]*{re.escape(name)}[\s"]*(-?[/\\|>\t,;]|$)')
    named = (line for _, line in below if line != text and name in line)
    return outline[-1].indent > outline[0].indent or any(map(pattern.search, named))


def _refuse_title(lines: Lines) -> None:
    """Raise for phrases that nothing hangs on, above the first gap or a header: they may be a title."""
    for at, (number, text) in enumerate(lines[1:_LONGEST_TITLE], 1):
        header = _is_path_header(text)
        if header or number > lines[at - 1][0] + 1:
            title = [line for _, line in lines[:at]]
            phrases = all(re.search(r"\w[,:]? +\w", line) for line in title)
            linked = is_indented(entries(lines[:at])) or re.search(
                r"[/\\|>] ?[^\d ]|\t\S|[,;][^ ,;]", title[0]
            )
            if phrases and not linked and not any(_hangs_on(line, lines[at:]) for line in title):
                raise ValueError(
                    f"line {lines[0][0]}: {title[0]!r:.80} may be a title or a label; start a title's lines "
                    f"with '# ', or {_HEADERS}"
                )
            return


def _doubt_first_line(path: PathLike, lines: Lines, graph: Graph) -> None:
    """Warn if the first line alone is joined to no other, as a title or an unknown header would be."""
    sizes: Counter[int] = Counter()
    tops: list[int] = []
    for label, parents in enumerate(graph.parents):
        tops.append(tops[parents[0]] if parents else label)
        sizes.update({tops[label], *(tops[parent] for parent in parents)})
    own = 1 if graph.paths else len(re.findall("[^\t,;]+", lines[0][1]))
    others = max if own > 1 or " " in lines[0][1] else min  # one word among other loners is no title
    if len(lines) > 2 and len(sizes) > 1 and sizes.pop(0) == own < others(sizes.values()):
        warnings.warn(
            f"{path}, line {lines[0][0]}: {lines[0][1]!r:.80} is read as labels joined to no others; "
            "if it is a title or a header, start it with '# '",
            stacklevel=2,
        )


def _refuse_two_spellings(lines: Lines, graph: Graph) -> None:
    """Raise for a slip in a parent's name, which would cut a branch in two.

    Short codes may differ in case on purpose. So may names by a full stop or the form of a character,
    where each label has a place of its own.
    """
    names, parents = graph.names, graph.parents
    inner = {parent for above in parents for parent in above}
    first: dict[str, int] = {}
    for label, name in enumerate(names):
        other = first.setdefault(spelling_key(name), label)
        bare = name.rpartition("/")[2]
        if other != label and {other, label} & inner and len(bare) > 2:
            placed = parents[label] and parents[other] and parents[label] != parents[other]
            if not placed or name.casefold() == names[other].casefold():
                number = next((number for number, text in lines if bare in text), lines[0][0])
                raise ValueError(
                    f"line {number}: {name!r} is also written {names[other]!r}; spell it one way"
                )
