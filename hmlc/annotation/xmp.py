"""Keywords as photo managers keep them: read from XMP and IPTC, and merged into XMP sidecars."""

import errno
import mmap
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.dom import minidom
from xml.dom.minidom import Document, Element
from xml.parsers.expat import ExpatError

from PIL import IptcImagePlugin

from pcanet_torch._io.files import PathLike, atomic_write
from pcanet_torch._io.images import open_header
from pcanet_torch._io.images.sources import IMAGE_SUFFIXES
from pcanet_torch._io.tables import clean_name

from ..hierarchy.hierarchy import Hierarchy
from ..hierarchy.paths import Chain, separator_of, split_path


class _Property(NamedTuple):
    """One of XMP's lists of keywords, and what stands between the levels of its entries."""

    prefix: str
    name: str
    namespace: str
    separator: str


_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_SUBJECT = _Property("dc", "subject", "http://purl.org/dc/elements/1.1/", "|")
_LIGHTROOM = _Property("lr", "hierarchicalSubject", "http://ns.adobe.com/lightroom/1.0/", "|")
_DIGIKAM = _Property("digiKam", "TagsList", "http://www.digikam.org/ns/1.0/", "/")
_IPTC_KEYWORDS = (2, 25)
_IPTC_BYTES = 64  # at which IPTC cuts a keyword off
_SCANNED = ("PNG", "GIF", "JPEG2000", "PSD")  # whose XMP Pillow does not find, or only ahead of the pixels
_PACKET_END = b"</x:xmpmeta>"
_INTERNAL = ("darktable", "_Digikam_Internal_Tags_")  # below these, programs keep notes for themselves
_NEW_SIDECAR = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{_RDF}">
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()
# minidom writes an attribute's tabs and line breaks as they are, and a parser then reads them as spaces.
# They travel as Unicode's noncharacters, and are written as references.
_HIDE = str.maketrans("\t\n", "\ufdd0\ufdd1")
_REFER = str.maketrans({"\ufdd0": "&#9;", "\ufdd1": "&#10;", "\r": "&#13;"})


def sidecar_names(photo: PathLike) -> list[str]:
    """Return the paths that a photo's sidecar may have: darktable's and digiKam's, then Adobe's."""
    stems = os.fspath(photo), os.path.splitext(photo)[0]
    return [stem + suffix for stem in stems for suffix in (".xmp", ".XMP")]


def read_keywords(photo: PathLike) -> list[Chain]:
    """Return the keywords in a photo and in its sidecars, each split into its levels.

    A lone name that one of the paths holds too is not repeated.

    Raises:
        ValueError: If a sidecar is damaged, or if there is none and the photo or its XMP is.
    """
    sidecars = list(filter(os.path.exists, sidecar_names(photo)))
    packets = [_parsed(Path(path).read_bytes(), path) for path in sidecars]
    iptc: list[str] = []
    try:
        embedded, iptc = _embedded(photo)
        packets += [_parsed(embedded, "its metadata")] if embedded else []
    except Exception as error:  # parsers report damage with exceptions of many types
        if not sidecars and not iptc:
            raise ValueError(f"{photo}: {error}") from error
    # digiKam's list cannot tell a slash in a name from one between levels, so the others go first.
    tags: dict[str, Chain] = {}
    for kind in _LIGHTROOM, _SUBJECT, _DIGIKAM:
        for packet in packets:
            for path in (_path(entry, kind.separator) for entry in _entries(packet, kind)):
                tags.setdefault("/".join(path), path)
    names = {name.casefold() for path in tags.values() for name in path}
    for entry in iptc:
        if len(entry.encode()) < _IPTC_BYTES - 3 or not any(
            name.startswith(entry.casefold()) for name in names
        ):
            tags.setdefault(entry, _path(entry, "|"))
    implied = {name.casefold() for path in tags.values() if len(path) > 1 for name in path}
    paths = (path for path in tags.values() if path and path[0] not in _INTERNAL)
    return [path for path in dict.fromkeys(paths) if len(path) > 1 or path[0].casefold() not in implied]


def write_xmp(photo: PathLike, labels: Iterable[str], hierarchy: Hierarchy | None = None) -> Path | None:
    """Add keywords to a photo's XMP sidecar. The photo is not touched, and the sidecar keeps all it had.

    The sidecar is the "photo.jpg.xmp" or "photo.xmp" that is there, or else a new "photo.jpg.xmp". A
    "photo.xmp" that another photo shares is left alone. Names go to `dc:subject`, and paths to
    `lr:hierarchicalSubject` and to digiKam's list if the sidecar has one.

    Args:
        photo: The photo's path.
        labels: Names, or paths such as "Plants/Oak" or "Plants|Oak".
        hierarchy: Where to look the labels' paths up. In a graph, a path follows each label's first parent.

    Returns:
        The sidecar, or None if there was nothing to add and so nothing was written.

    Raises:
        ValueError: If the sidecar is damaged. It stays as it was.
        OSError: If the sidecar or its folder is read-only.

    Example:
        >>> write_xmp("oak.jpg", ["Plants/Oak"]).name
        'oak.jpg.xmp'
        >>> write_xmp("oak.jpg", ["Plants/Oak"]) is None
        True
    """
    given = [labels] if isinstance(labels, str) else list(labels)
    paths = [
        hierarchy._chains[hierarchy.index(name)] if hierarchy else split_path(name, separator_of([name]))
        for name in given
    ]
    if bad := [
        name for name in given if re.search("[\0-\x08\x0e-\x1b\ufffe\uffff]", name) or not name.strip()
    ]:
        raise ValueError(f"{photo}: {bad[0]!r} cannot be a keyword")
    if not paths:
        return None
    sidecar = _own_sidecar(photo)
    exists = os.path.lexists(sidecar)
    packet = _parsed(sidecar.read_bytes() if exists else _NEW_SIDECAR, sidecar)
    lists = {_SUBJECT: [path[-1] for path in paths]}
    # Managers prefer these lists to `dc:subject`, so starting one needlessly would hide the keywords there.
    if _holders(packet, _LIGHTROOM) or not _holders(packet, _SUBJECT) or max(map(len, paths)) > 1:
        lists[_LIGHTROOM] = ["|".join(path) for path in paths]
    if _holders(packet, _DIGIKAM):
        lists[_DIGIKAM] = ["/".join(path) for path in paths]
    if not sum(_merge(packet, kind, entries) for kind, entries in lists.items()):
        return None
    if exists and not (os.access(sidecar, os.W_OK) and sidecar.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "it is read-only", os.fspath(sidecar))
    with atomic_write(sidecar) as temporary:
        temporary.write_bytes(_serialised(packet))
    return sidecar


def _own_sidecar(photo: PathLike) -> Path:
    """Return the sidecar to write to, which must not give a namesake such as "photo.png" these tags too."""
    names, stem = sidecar_names(photo), os.path.splitext(photo)[0]
    found = next(filter(os.path.lexists, names), names[0])
    if os.path.splitext(found)[0] == stem:
        namesakes = (stem + ending for suffix in IMAGE_SUFFIXES for ending in (suffix, suffix.upper()))
        if len({os.stat(name).st_ino for name in namesakes if os.path.exists(name)}) > 1:
            return Path(names[0])
    return Path(found)


def _path(entry: str, separator: str) -> Chain:
    return tuple(filter(None, split_path(entry, separator)))


def _embedded(photo: PathLike) -> tuple[bytes, list[str]]:
    """Return a photo's XMP packet and its IPTC keywords, without decoding its pixels."""
    with open(photo, "rb") as file:
        image = open_header(file)
        packet = image.info.get("xmp") or b""
        found: bytes | list[bytes] = []
        if not packet and image.format in _SCANNED:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if (start := content.find(b"<x:xmpmeta")) >= 0:
                    packet = content[start : content.find(_PACKET_END, start) + len(_PACKET_END)]
        with suppress(Exception):  # damaged IPTC counts as absent, as damaged EXIF does
            found = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS) or []
            if profile := image.info.get("Raw profile type iptc"):  # a PNG's, in hex below a heading
                records = bytes.fromhex(profile.split("\n", 3)[3])
                found = [record[1 : 1 + record[0]] for record in records.split(b"\x1c\x02\x19\0")[1:]]
    entries = [_iptc_text(entry) for entry in ([found] if isinstance(found, bytes) else found) if entry]
    return packet.encode() if isinstance(packet, str) else packet, entries


def _iptc_text(entry: bytes) -> str:
    """Decode a keyword: UTF-8 from today's programs, whose marker is often missing, or else Windows Latin."""
    try:
        return entry.strip(b"\0").decode()
    except UnicodeDecodeError:
        return entry.strip(b"\0").decode("cp1252", "replace")


def _parsed(content: bytes, source: PathLike) -> Document:
    try:  # padding is cut off, except in UTF-16
        packet = minidom.parseString(content if b"\0" in content[:4] else content.strip(b" \t\r\n\0"))
        if packet.getElementsByTagNameNS(_RDF, "RDF"):
            return packet
    except (ExpatError, LookupError, ValueError, RecursionError) as error:
        raise ValueError(f"{source}: damaged XMP ({error})") from None
    raise ValueError(f"{source}: not XMP, as it has no rdf:RDF element")


def _children(parent: Element, namespace: str, *names: str) -> list[Element]:
    elements = (node for node in parent.childNodes if isinstance(node, Element))
    return [node for node in elements if node.namespaceURI == namespace and node.localName in names]


def _descriptions(packet: Document) -> list[Element]:
    """Return what describes the photo itself. Deeper ones describe the files that it was made from."""
    return _children(packet.getElementsByTagNameNS(_RDF, "RDF")[0], _RDF, "Description")


def _holders(packet: Document, kind: _Property) -> list[Element]:
    """Return the arrays of a property, first rewriting as an array any that is one bare value."""
    arrays = []
    for description in _descriptions(packet):
        if value := description.getAttributeNS(kind.namespace, kind.name):
            description.removeAttributeNS(kind.namespace, kind.name)
            _append(description, kind.namespace, f"{kind.prefix}:{kind.name}", value)
        for element in _children(description, kind.namespace, kind.name):
            if not _children(element, _RDF, "Bag", "Seq", "Alt"):
                value, element.childNodes[:] = _text(element), []
                bag = _append(element, _RDF, "rdf:Bag")
                if value:
                    _append(bag, _RDF, "rdf:li", value)
            arrays += _children(element, _RDF, "Bag", "Seq", "Alt")
    return arrays


def _entries(packet: Document, kind: _Property) -> list[str]:
    return [_text(item) for array in _holders(packet, kind) for item in _children(array, _RDF, "li")]


def _text(element: Element) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text)).strip()


def _merge(packet: Document, kind: _Property, entries: Sequence[str]) -> int:
    """Add the entries that a list lacks in any letter case, and return their number."""
    there = {clean_name(entry).casefold() for entry in _entries(packet, kind)}
    new = [entry for entry in dict.fromkeys(entries) if entry.casefold() not in there]
    if not _holders(packet, kind):
        if not _descriptions(packet):
            description = _append(packet.getElementsByTagNameNS(_RDF, "RDF")[0], _RDF, "rdf:Description")
            description.setAttributeNS(_RDF, "rdf:about", "")
        _append(_descriptions(packet)[0], kind.namespace, f"{kind.prefix}:{kind.name}")
    array = _holders(packet, kind)[0]
    for entry in new:
        _append(array, _RDF, "rdf:li", entry)
    return len(new)


def _append(parent: Element, namespace: str, name: str, text: str = "") -> Element:
    """Add an element on a line of its own, declaring its prefix unless an ancestor does."""
    packet, declaration = parent.ownerDocument, f"xmlns:{name.partition(':')[0]}"
    assert packet is not None
    ancestors = [parent]
    while isinstance(above := ancestors[-1].parentNode, Element):
        ancestors.append(above)
    element = packet.createElementNS(namespace, name)
    if next(filter(None, (node.getAttribute(declaration) for node in ancestors)), None) != namespace:
        element.setAttribute(declaration, namespace)
    if text:
        element.appendChild(packet.createTextNode(text))
    if not isinstance(parent.lastChild, minidom.Text):
        parent.appendChild(packet.createTextNode("\n" + " " * (len(ancestors) - 1)))
    for node in packet.createTextNode("\n" + " " * len(ancestors)), element:
        parent.insertBefore(node, parent.lastChild)
    return element


def _serialised(packet: Document) -> bytes:
    for element in packet.getElementsByTagName("*"):
        for attribute in element.attributes.values():
            attribute.value = attribute.value.translate(_HIDE)
    declaration = ['<?xml version="1.0" encoding="UTF-8"?>'] if packet.version else []
    return (
        "\n".join([*declaration, *(node.toxml() for node in packet.childNodes), ""])
        .translate(_REFER)
        .encode()
    )
