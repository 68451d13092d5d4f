"""LifeCLEF's layout: one XML file beside each image."""

import os
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from .._io.images import ImageSource, is_image_name
from .._io.tables import clean_name
from .photos import Photo

_XML_TAGS = {
    "species": "species",
    "genus": "genus",
    "family": "family",
    "content": "organ",
    "observationid": "observation",
    "author": "author",
    "classid": "class_id",
}


def read_lifeclef(files: list[Path]) -> list[tuple[str, Photo]]:
    """The photos that XML files describe, or none if the XML here is of another kind."""
    images = defaultdict(list)
    for file in files:
        if is_image_name(file.name):
            images[file.with_suffix("")].append(file)
    notes = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".xml"}
    if not any(_read_xml(notes[stem]) for stem in notes if stem in images):
        return []
    if bare := [images[stem][0] for stem in images if stem not in notes]:
        raise ValueError(
            f"{bare[0]} has no XML file beside it ({len(bare)} in all): add it or move the image"
        )
    return [
        (str(note), Photo(image, **facts))
        for stem, note in notes.items()
        if (facts := _read_xml(note)) or stem in images
        for image in images.get(stem, [note.with_suffix(".jpg")])
    ]


def facts_beside(image: ImageSource) -> dict[str, str]:
    """The fields of `Photo` that an image's XML file gives, if it has one."""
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
    facts: dict[str, str] = {}
    for element in root:
        if name := _XML_TAGS.get(element.tag.rpartition("}")[2].lower()):
            value = clean_name("".join(element.itertext()))
            if facts.setdefault(name, value) != value:
                raise ValueError(f"{path}: {element.tag} is both {facts[name]!r} and {value!r}")
    return facts
