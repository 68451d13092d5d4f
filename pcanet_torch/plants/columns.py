"""Tables of plant photos, under our column names and those of PlantCLEF, Pl@ntNet, iNaturalist and GBIF."""

import re
from pathlib import Path

from .._core.progress import first_few
from .._io.files import PathLike
from .._io.labelled import Summary
from .._io.photo_tables import OBSERVATION_COLUMNS, find_photos, open_photo_table
from .._io.tables import Table, clean_name
from .._io.tags import NOT_AVAILABLE
from .photos import Photo

# For each fact, the first of its headers that a table has.
_HEADERS = {
    "species": "species taxon_species_name scientific_name species_name latin_name taxon_name taxon "
    "class_name",
    "genus": "genus taxon_genus_name genus_id",
    "family": "family taxon_family_name family_id",
    "organ": "organ organ_id content plant_part",
    "observation": OBSERVATION_COLUMNS,
    "author": "author author_id photographer recorded_by user_login",
    "class_id": "class_id species_id species_key",
    "epithet": "specific_epithet",
    "rank": "taxon_rank rank",
}
_OTHER_LABELS = ("label", "labels", "category", "class", "taxon_id")  # where no species has a name or an id
_INATURALIST = ("observed_on", "quality_grade", "species_guess")  # whose `id` is the observation's
_HIGHER_RANKS = ("kingdom", "phylum", "class", "order", "family", "tribe", "genus", "section", "complex")


def read_plant_table(
    path: Path, root: PathLike | None, summary: Summary | None = None
) -> list[tuple[str, Photo]]:
    """Return each row's place and photo. With a `summary` to fill, only those of a known species."""
    table, image = open_photo_table(path, " ".join(_HEADERS.values()).split(), root)
    columns = _fact_columns(table)
    naming = [columns[fact] for fact in ("species", "epithet", "class_id") if fact in columns]
    if summary is not None and not naming:
        raise ValueError(
            f"{path}: no column called 'species' among {first_few(list(map(repr, table.header)))}; "
            "give that header to the species' names"
        )
    # GBIF and iNaturalist leave the species empty, or name a genus or family, for a plant not known further.
    unknown = r"\?|" if "rank" in columns or table.column("taxon_species_name") is not None else r"\?"
    if table.column(*_INATURALIST) is not None:
        unknown = r"\?|[A-Z][a-z]+|"
    entries = []
    for row, file in zip(table.rows, find_photos(table, image, root), strict=True):
        facts = {fact: clean_name(row.cells[column]) for fact, column in columns.items()}
        for code in facts.keys() & {"observation", "class_id"}:  # pandas writes 7.0 in a column with a gap
            facts[code] = facts[code].removesuffix(".0")
        rank, epithet = facts.pop("rank", "").lower(), facts.pop("epithet", "")
        if epithet and "species" not in facts:
            facts["species"] = f"{facts.get('genus', '')} {epithet}".strip()
        vague = naming and (
            row.cells[naming[0]] in NOT_AVAILABLE or re.fullmatch(unknown, row.cells[naming[0]])
        )
        if summary is not None and (vague or rank.endswith(_HIGHER_RANKS)):
            summary.unlabelled += 1
        else:
            entries.append((table.where(row), Photo(file, **facts)))
    if summary is not None:
        if not entries:
            raise ValueError(f"{path}: no row names a species")
        used = {image, *columns.values()}
        summary.origins = [f"column {table.header[naming[0]]!r}"]
        summary.columns = [name for column, name in enumerate(table.header) if column not in used]
    return entries


def _fact_columns(table: Table) -> dict[str, int]:
    found = {fact: table.column(*headers.split()) for fact, headers in _HEADERS.items()}
    if found["species"] is found["class_id"] is found["epithet"] is None:
        found["species"] = table.column(*_OTHER_LABELS)
    if found["observation"] is None and table.column(*_INATURALIST) is not None:
        found["observation"] = table.column("id")
    return {fact: column for fact, column in found.items() if column is not None}
