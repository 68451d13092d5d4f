"""LifeCLEF's and ImageCLEF's layout: one XML file beside each image."""

import os
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from .._core.progress import first_few
from .._io.images import ImageSource, is_image_name
from .._io.labelled import Summary
from .._io.tables import clean_name
from .photos import Photo

_XML_TAGS = {
    "species": "species",
    "genus": "genus",
    "family": "family",
    "content": "organ",
    "observationid": "observation",
    "individualplantid": "observation",
    "author": "author",
    "classid": "class_id",
}


def read_lifeclef(files: list[Path], summary: Summary) -> list[tuple[str, Photo]]:
    """Return the place and photo of each image that XML describes, or none if the XML is of another kind."""
    images = defaultdict(list)
    for file in files:
        if is_image_name(file.name):
            images[file.with_suffix("")].append(file)
    notes = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".xml"}
    if not any(_read_xml(notes[stem]) for stem in notes if stem in images):
        return []
    if bare := [images[stem][0] for stem in images if stem not in notes]:
        others = f", nor {first_few(bare[1:], most=9)}" * (len(bare) > 1)
        raise ValueError(f"{bare[0]} has no XML file beside it{others}: add it or move the image")
    entries = [
        (str(note), Photo(image, **facts))
        for stem, note in notes.items()
        if (facts := _read_xml(note)) or stem in images
        for image in images.get(stem, [note.with_suffix(".jpg")])
    ]
    used = {where for where, _ in entries}
    summary.origins = ["their XML files"]
    summary.files = [file for file in files if not is_image_name(file.name) and str(file) not in used]
    return entries


def facts_beside(image: ImageSource) -> dict[str, str]:
    """Return the fields of `Photo` that an image's XML file gives, if it has one."""
    if isinstance(image, str | os.PathLike):
        for suffix in (".xml", ".XML"):
            if os.path.isfile(note := os.path.splitext(image)[0] + suffix):
                return _read_xml(Path(note))
    return {}


def _read_xml(path: Path) -> dict[str, str]:
    content = path.read_bytes()
    blank_lines = content[: len(content) - len(content.lstrip())].count(b"\n")
    try:
        root = ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + blank_lines
        raise ValueError(f"{path}, line {line}: not valid UTF-8 XML: {ErrorString(error.code)}") from None
    except (LookupError, ValueError) as error:
        raise ValueError(f"{path}, line 1: {error}; save the file as UTF-8") from None
    facts = _facts(path, root)
    for taxon in (element for element in root if _tag(element) == "taxon"):
        # ImageCLEF's nested names may end in their authors', and its species is the epithet alone.
        ranks = _facts(path, taxon)
        ranks |= {rank: ranks[rank].partition(" ")[0] for rank in ("genus", "family") if rank in ranks}
        genus, species = ranks.get("genus", ""), ranks.get("species", "")
        if genus and facts.get("class_id", "").startswith(f"{genus} "):
            ranks["species"] = facts["class_id"]
        elif species and not species.startswith(f"{genus} "):
            ranks["species"] = f"{genus} {species}".strip()
        facts = ranks | facts
    return facts


def _facts(path: Path, parent: ElementTree.Element) -> dict[str, str]:
    facts: dict[str, str] = {}
    tags = set(map(_tag, parent))
    for element in parent:
        if _tag(element) == "individualplantid" and "observationid" in tags:
            continue
        if name := _XML_TAGS.get(_tag(element)):
            value = clean_name("".join(element.itertext()))
            if facts.setdefault(name, value) != value:
                raise ValueError(f"{path}: {element.tag} is both {facts[name]!r} and {value!r}")
    return facts


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2].lower()
