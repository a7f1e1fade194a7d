"""Finding image files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from detectron2_ext.utils.errors import InputError, join_truncated

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# Pictures and videos that are not read. A folder's are named to the user.
UNREAD_KINDS = {
    "HEIC": ".heic .heif .hif .heics",
    "AVIF": ".avif .avifs",
    "camera RAW": ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mef .mos .mrw .nef .nrw "
    ".orf .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f",
    "video": ".3g2 .3gp .asf .avi .flv .h264 .h265 .hevc .insv .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg "
    ".mpg .mts .mxf .ogv .seq .ts .vob .webm .wmv",
    "other picture": ".apng .bpg .czi .dcm .dds .dib .dicom .emf .eps .exr .fit .fits .hdr .ico .insp .j2k "
    ".jif .jp2 .jpe .jpf .jpx .jxl .jxr .lif .mpo .nd2 .ndpi .nii .nii.gz .pam .pbm .pcx .pdf .pfm .pjpeg "
    ".pnm .psb .psd .qoi .svg .svs .tga .wdp .wmf .xcf",
}
IMAGE_FOLDERS = ("images", "JPEGImages", "data")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unread_kind(name: str) -> str | None:
    """The key in UNREAD_KINDS of a file that is like a picture but is not read."""
    name = name.lower()
    return next((kind for kind, ends in UNREAD_KINDS.items() if name.endswith(tuple(ends.split()))), None)


def stem(name: str) -> str:
    """An image's name without its suffix. Its folders stay."""
    return name.rpartition(".")[0] if is_image(name) else name


def image_ids(names: Sequence[str]) -> list[str]:
    """Each name's stem, or the whole name where stems would clash, as for a.jpg beside a.JPG."""
    uses = Counter([*names, *map(stem, names)])
    return [stem(name) if uses[stem(name)] == 1 else name for name in names]


def files_under(folder: Path) -> list[str]:
    """The sorted relative names of the files at any depth, hidden ones left out."""
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = os.path.realpath(parent)
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX", "@eaDir"))
            and not Path(here).is_relative_to(os.path.realpath(os.path.join(parent, name)))  # a link back up
        ]
        prefix = "" if parent == str(folder) else f"{Path(parent).relative_to(folder).as_posix()}/"
        names += [prefix + name for name in files if not name.startswith(".")]
    return sorted(names)


def images_by_stem(folder: Path) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in filter(is_image, files_under(folder)):
        found[stem(name)].append(name)
    return dict(found)


def find_image_folder(file: Path, names: Sequence[str]) -> Path:
    """The folder to which the image names in an annotation file are relative.

    When none holds them it is the likeliest one: scoring needs no images, and inspect_images names them.
    """
    sample = names[:: len(names) // 20 + 1]

    def held(folder: Path) -> int:
        endings = ("", *SUFFIXES, ".JPG", ".JPEG", ".PNG")
        return sum(
            any(os.path.isfile(folder / (name + end)) for end in (("",) if is_image(name) else endings))
            for name in sample
        )

    # instances_minival2014.json goes with val2014, and train_labels.csv with train.
    split = re.search(r"(train|test|val(?:id(?:ation)?)?)(?:-dev)?(\d{4})?(?![a-z])", file.stem)
    splits = ["".join(split.groups(""))] if split else []
    own = [pattern.format(s) for s in (*splits, file.stem) for pattern in ("{}", "images/{}", "{}/images")]
    bases = (file.parent, file.parent.parent)
    usual = [base / sub for base in bases for sub in (*own, "", *IMAGE_FOLDERS)]
    if held(best := max(usual, key=held)):
        return best
    others = sorted(folder for folder in file.parent.iterdir() if os.path.isdir(folder) and held(folder))
    if len(others) > 1:
        raise InputError(
            f"{file}: its images could be in {join_truncated(others)}. Name the folder: {file}::FOLDER"
        )
    if others:
        return others[0]
    return file.parent.parent / own[0] if file.parent.name == "annotations" else file.parent
