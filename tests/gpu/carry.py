"""`tests/gpu.sh pack`: gather this environment's dependencies in carry/, for a machine with no network."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
CARRY = ROOT / "carry"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
REQUIRED = {canonicalize_name(r.name): r for r in map(Requirement, PYPROJECT["project"]["dependencies"])}
ASSUMED = ("torch", "torchvision", "timm", "numba", "numpy")  # on the other machine, with all that they need
FOR_THE_STEPS = ("detectron2", "pytest", "hypothesis")
LIMIT = 58 * 2**20  # with the source, under 64 MiB


@cache
def installed_version(name):
    return next((found.version for found in metadata.distributions(name=name)), None)


def with_dependencies(names):
    """The installed ones of `names`, and of all that they require."""
    seen, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in seen and installed_version(name):
            seen.add(name)
            requirements = map(Requirement, metadata.requires(name) or ())
            waiting += [r.name for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]
    return seen


def needed(assumed=ASSUMED):
    """The packages that a machine with the `assumed` ones may lack, or have in too old a version."""
    versioned = {name for name, requirement in REQUIRED.items() if requirement.specifier} - set(assumed)
    return with_dependencies([*REQUIRED, *FOR_THE_STEPS]) - (with_dependencies(assumed) - versioned)


def assumed_to_fit(sizes):
    """ASSUMED, and as many of the largest packages as must stay behind. `sizes` are in bytes, by package."""
    assumed = list(ASSUMED)
    while sum(sizes[name] for name in needed(assumed)) > LIMIT:
        assumed.append(max(needed(assumed), key=sizes.get))
    return assumed


def zip_detectron2(folder):
    """It has no wheel. Its compiled operators fit only one build of torch, and we call none of them."""
    source = Path(find_spec("detectron2").origin).parent
    path = folder / f"detectron2-{installed_version('detectron2')}.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in source.rglob("*.py"):
            archive.write(file, file.relative_to(source.parent))
        if "detectron2/_C.py" not in archive.namelist():
            archive.writestr("detectron2/_C.py", "")


def archives(folder):
    return sorted([*folder.glob("*.whl"), *folder.glob("detectron2-*.zip")])


def package_of(archive):
    return canonicalize_name(archive.name.partition("-")[0])


def fetch_wheels(names, folder, python):
    """The installed version of each package, for the `python` version of the other machine."""

    def pip(*arguments, packages):
        pins = [f"{name}=={installed_version(name)}" for name in sorted(packages)]
        subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", *pins], check=True)

    pip("wheel", "--wheel-dir", folder, packages=names)  # some are published only as source
    compiled = [wheel for wheel in folder.glob("*.whl") if not wheel.name.endswith("-none-any.whl")]
    for wheel in compiled:
        wheel.unlink()
    target = ["--python-version", python, "--only-binary=:all:"]
    pip("download", "--dest", folder, *target, packages=map(package_of, compiled))


def pack(python):
    if archives(CARRY):
        sys.exit(f"{CARRY} already holds packages. Move or delete them, and pack again")
    with tempfile.TemporaryDirectory() as temporary:
        fetch_wheels(needed() - {"detectron2"}, Path(temporary), python)
        zip_detectron2(Path(temporary))
        files = {package_of(archive): archive for archive in archives(Path(temporary))}
        assumed = assumed_to_fit({name: file.stat().st_size for name, file in files.items()})
        CARRY.mkdir(exist_ok=True)
        for name in needed(assumed):
            shutil.copy(files[name], CARRY)
    sizes = [archive.stat().st_size for archive in archives(CARRY)]
    print(f"{CARRY} has {len(sizes)} packages in {sum(sizes) / 2**20:.0f} MiB.")
    print(f"The other machine needs Python {python} with {', '.join(assumed)}")


def unpack(site, carry=CARRY):
    """Put into `site` this project, and the carried packages that this Python lacks. Returns their names."""
    for name, home in PYPROJECT["tool"]["setuptools"]["package-dir"].items():
        (site / name).symlink_to(ROOT / home)
    names = []
    for archive in archives(carry):
        name = package_of(archive)
        version = installed_version(name)
        if not version or (name in REQUIRED and not REQUIRED[name].specifier.contains(version, True)):
            with zipfile.ZipFile(archive) as content:
                content.extractall(site)
            names.append(name)
    return names


if __name__ == "__main__":
    parser = argparse.ArgumentParser("tests/gpu.sh pack", description=__doc__)
    parser.add_argument("python", nargs="?", default="3.12", help="the other machine's version of Python")
    pack(parser.parse_args().python)
