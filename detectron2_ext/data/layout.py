"""Telling images from other files, and listing a folder."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectron2_ext.data.our_output import is_drawn, is_export, predicted_files, run_files

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif", ".avif"),
)
# Pictures and videos that are not read. A folder's are named to the user.
UNREAD_KINDS = {
    "camera RAW": ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mef .mos .mrw .nef .nrw "
    ".orf .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f",
    "video": ".3g2 .3gp .asf .avi .avifs .flv .h264 .h265 .heics .hevc .insv .m2ts .m4v .mjpeg .mjpg .mkv "
    ".mov .mp4 .mpeg .mpg .mts .mxf .ogv .seq .ts .vob .webm .wmv",
    "other picture": ".apng .bpg .czi .dcm .dds .dib .dicom .emf .eps .exr .fit .fits .hdr .ico .insp .j2k "
    ".jif .jp2 .jpe .jpf .jpx .jxl .jxr .lif .mpo .nd2 .ndpi .nii .nii.gz .pam .pbm .pcx .pdf .pfm .pjpeg "
    ".pnm .psb .psd .qoi .svg .svs .tga .wdp .wmf .xcf",
}
UNREAD_SUFFIXES = {kind: tuple(suffixes.split()) for kind, suffixes in UNREAD_KINDS.items()}
SYSTEM_FOLDERS = (
    ".",
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
)  # how their names start


class Contents(NamedTuple):
    """What a folder holds at any depth, by sorted relative names. Hidden files are left out.

    Attributes:
        folder: Its absolute path.
        files: All files but our commands' output.
        images: Those of the files that are images.
        ours: The folders in which such output was passed over.
    """

    folder: Path
    files: list[str]
    images: list[str]
    ours: list[str]


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unread_kind(name: str) -> str | None:
    """The key in UNREAD_KINDS of a file that is like a picture but is not read."""
    name = name.lower()
    return next((kind for kind, suffixes in UNREAD_SUFFIXES.items() if name.endswith(suffixes)), None)


def stem(name: str) -> str:
    """An image's name without its suffix. Its folders stay."""
    return name.rpartition(".")[0] if is_image(name) else name


def image_ids(names: Sequence[str]) -> list[str]:
    """Each name's stem, or the whole name where stems would clash, as for a.jpg beside a.JPG."""
    uses = Counter([*names, *map(stem, names)])
    return [stem(name) if uses[stem(name)] == 1 else name for name in names]


def scan(folder: Path) -> Contents:
    names, ours = [], set()
    written: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        prefix = "" if parent == str(folder) else f"{Path(parent).relative_to(folder).as_posix()}/"
        if prefix and is_export(files):
            ours.add(prefix[:-1])
            folders.clear()
            continue
        written.update(prefix + name for name in run_files(parent, files))
        if ".cpe-predict" in folders:
            written.update(prefix + name for name in predicted_files(parent))
        here = Path(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith(SYSTEM_FOLDERS)
            and not here.is_relative_to(os.path.realpath(os.path.join(parent, name)))  # a link back up
        ]
        for name in (prefix + name for name in files if not name.startswith(".")):
            if name in written or is_drawn(folder, name):
                ours.add(name.partition("/")[0])
            else:
                names.append(name)
    names.sort()
    return Contents(folder, names, list(filter(is_image, names)), sorted(ours))


def files_under(folder: Path) -> list[str]:
    return scan(folder).files


def images_by_stem(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in scan(folder).images:
        names[stem(name)].append(name)
    return dict(names)
