"""Keywords that Lightroom, digiKam and the like store in a photo, or in an .xmp file beside it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from detectron2_ext.data.decoding import ImageError, open_image
from detectron2_ext.data.entries import Label, Listing, listed_entries
from detectron2_ext.data.layout import Contents, stem
from detectron2_ext.data.parsing import class_name, naming
from detectron2_ext.data.tags import TagPath, leaves, species_branch
from detectron2_ext.utils.progress import parallel

# XMP's lists of keywords, each with the mark between a keyword's levels.
PROPERTIES = {
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject": "|",
    "{http://www.digikam.org/ns/1.0/}TagsList": "/",
    "{http://purl.org/dc/elements/1.1/}subject": "|",
}
ITEM = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
IPTC_KEYWORDS = (2, 25)
TOOL_ROOTS = ("darktable", "_Digikam_Internal_Tags_")  # what these programs note for themselves


def keywords_of(contents: Contents, images: Sequence[str]) -> list[list[TagPath]]:
    """The keywords of some of a folder's images. A sidecar is newer than its photo, so it wins."""
    sidecars = {name[:-4]: name for name in contents.files if name.lower().endswith(".xmp")}

    def read(name: str) -> list[TagPath]:
        sidecar = sidecars.get(name) or sidecars.get(stem(name))
        with naming(contents.folder / (sidecar or name)):
            paths = _from_xmp((contents.folder / sidecar).read_bytes()) if sidecar else []
            paths = paths or _embedded(contents.folder / name)
            paths = [tuple(class_name(level) for level in path if level.strip()) for path in paths]
        return [path for path in paths if path and path[0] not in TOOL_ROOTS]

    return list(parallel(read, images, "Reading keywords"))


def read_keywords(contents: Contents) -> Listing:
    """A photo without keywords is background."""
    paths, notes = species_branch(keywords_of(contents, contents.images))
    labels = {name: list(map(Label, leaves(each))) for name, each in zip(contents.images, paths, strict=True)}
    note = f"The tags are the keywords stored with {sum(map(bool, paths))} of the {len(paths)} photos."
    return Listing(listed_entries(contents.folder, labels), notes=[note, *notes])


def _embedded(path: Path) -> list[TagPath]:
    """From XMP, or else from the older places. A file that cannot be opened is named when it is inspected."""
    with suppress(ImageError), open_image(path) as image:
        return _from_xmp(image.info.get("xmp") or b"") or [
            tuple(text.split("|")) for text in _older_keywords(image)
        ]
    return []


def _from_xmp(packet: bytes | str) -> list[TagPath]:
    try:
        root = ElementTree.fromstring(packet.strip(b"\0 \r\n") if isinstance(packet, bytes) else packet)
    except (ElementTree.ParseError, ValueError, LookupError):
        return []
    lists = [
        [(item.text or "").split(mark) for element in root.iter(tag) for item in element.iter(ITEM)]
        for tag, mark in PROPERTIES.items()
    ]
    # The lists repeat each other, and the flat one adds each keyword's ancestors and synonyms.
    return [tuple(path) for path in next(filter(None, lists), [])]


def _older_keywords(image: Image.Image) -> Collection[str]:
    """IPTC's keywords, or those that Windows Explorer writes."""
    if image.format not in ("JPEG", "MPO", "TIFF"):
        return ()
    if values := (IptcImagePlugin.getiptcinfo(cast(ImageFile.ImageFile, image)) or {}).get(IPTC_KEYWORDS):
        values = values if isinstance(values, list) else [values]
        try:
            return [value.decode() for value in values if value]
        except UnicodeDecodeError:  # IPTC's default
            return [value.decode("latin-1") for value in values if value]
    packed = image.getexif().get(ExifTags.Base.XPKeywords, b"")
    return (
        bytes(packed).decode("utf-16-le", "replace").strip("\0").split(";")
        if isinstance(packed, bytes)
        else ()
    )
