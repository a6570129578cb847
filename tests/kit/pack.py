"""Building the folder that travels to the machine with the card, and opening it there."""

import json
import lzma
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / ".gpu"
MAX_BYTES = 55 << 20
# tests/venv downloads it.
WHEELS = ROOT / ".venv/xgboost/cuda"
# The name in the kit of each cargo target, by its kind and name.
PROGRAMS = {("bin", "arrowwood"): "arrowwood", ("test", "engine"): "tests", ("bench", "cuda"): "benchmark"}


def build_programs(*cargo_command: str) -> dict[str, Path]:
    """Runs cargo, and returns the programs that it built by their names in the kit."""
    command = [*cargo_command, "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    found = {}
    for artifact in map(json.loads, lines):
        if artifact.get("executable"):
            kind = artifact["target"]["kind"][0]
            name = PROGRAMS.get((kind, artifact["target"]["name"]))
            # The command is also built as a test of itself.
            if name and not (kind == "bin" and artifact["profile"]["test"]):
                found[name] = Path(artifact["executable"])
    return found


def keep_one_architecture(library: Path, arch: int) -> None:
    """Leaves only the code for sm_`arch` in a CUDA library. The rest becomes zeros, which compress to nothing."""
    image = bytearray(library.read_bytes())
    start, end = find_section(image, b".nv_fatbin")
    # The section is a run of containers. Each has a header, and then an entry for each architecture.
    while start < end:
        magic, _, header_bytes, body_bytes = struct.unpack_from("<IHHQ", image, start)
        if magic != 0xBA55ED50:
            raise ValueError(f"{library} has no container of GPU code at byte {start}")
        body, kept = start + header_bytes, bytearray()
        entry = body
        while entry < body + body_bytes:
            _, _, entry_header_bytes, payload_bytes = struct.unpack_from("<HHIQ", image, entry)
            after = entry + entry_header_bytes + payload_bytes
            if struct.unpack_from("<I", image, entry + 28)[0] == arch:
                kept += image[entry:after]
            entry = after
        if not kept:
            raise ValueError(f"XGBoost has no code for sm_{arch}; choose another `--arch`")
        struct.pack_into("<Q", image, start + 8, len(kept))
        image[body : body + body_bytes] = kept.ljust(body_bytes, b"\0")
        start = body + body_bytes
    library.write_bytes(image)


def find_section(image: bytearray, name: bytes) -> tuple[int, int]:
    """The first and the last offset of a section in a 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", image, 0x28)
    size, count, of_names = struct.unpack_from("<HHH", image, 0x3A)
    sections = [struct.unpack_from("<I20xQQ", image, table + at * size) for at in range(count)]
    for name_offset, offset, length in sections:
        if image.startswith(name + b"\0", sections[of_names][1] + name_offset):
            return offset, offset + length
    raise ValueError(f"there is no section {name.decode()}")


def add_the_rest(folder: Path, arch: int) -> None:
    """Adds the stand-in, the generator and XGBoost to a folder that is to be packed."""
    (folder / "stand-in").mkdir()
    subprocess.run([ROOT / "tests/shim/build", folder / "stand-in/libcuda.so"], check=True)
    shutil.copy(ROOT / "tests/kit/generate.py", folder)
    with zipfile.ZipFile(wheel()) as archive:
        archive.extractall(folder / "xgboost")
    keep_one_architecture(folder / "xgboost/xgboost/lib/libxgboost.so", arch)


def wheel() -> Path:
    return next(WHEELS.glob("xgboost-*.whl"))


def compress(entry: Path, kit: Path) -> None:
    with (
        lzma.open(kit / f"{entry.name}.tar.xz", "wb") as file,
        tarfile.open(fileobj=file, mode="w", dereference=True) as archive,
    ):
        archive.add(entry, entry.name)


def fresh_kit() -> Path:
    subprocess.run([ROOT / "tests/venv"], check=True)
    shutil.rmtree(KIT, ignore_errors=True)
    KIT.mkdir()
    return KIT


def report_size() -> int:
    size = sum(file.stat().st_size for file in KIT.iterdir())
    print(f"{KIT.name} takes {size / (1 << 20):.1f} of {MAX_BYTES >> 20} MiB")
    return int(size > MAX_BYTES)


def pack(arch: int) -> int:
    kit = fresh_kit()
    # Line tables would be stripped anyway.
    os.environ["CARGO_PROFILE_RELEASE_DEBUG"] = "0"
    targets = ["--bin", "arrowwood", "--test", "engine", "--bench", "cuda"]
    programs = build_programs("cargo", "build", "--locked", "--release", *targets)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        for own_name, program in programs.items():
            subprocess.run(["strip", "-o", folder / own_name, program], check=True)
        try:
            add_the_rest(folder, arch)
        except ValueError as error:
            sys.exit(f"error: {error}")
        list(pool.map(lambda entry: compress(entry, kit), folder.iterdir()))
    return report_size()


def pack_plain_xgboost() -> int:
    """The whole wheel leaves no room for our own programs."""
    kit = fresh_kit()
    shutil.copy(wheel(), kit / "xgboost.whl")
    compress(ROOT / "tests/kit/generate.py", kit)
    return report_size()


def unpack(kit: Path, folder: Path) -> None:
    """Opens each entry of `kit` into `folder`. One that is not packed is linked."""

    def one(entry: Path) -> None:
        if entry.name.endswith(".tar.xz"):
            with tarfile.open(entry) as archive:
                archive.extractall(folder, filter="data")
        elif entry.suffix == ".whl":
            with zipfile.ZipFile(entry) as zipped:
                zipped.extractall(folder / entry.stem)
        else:
            (folder / entry.name).symlink_to(entry)

    with ThreadPoolExecutor() as pool:
        list(pool.map(one, kit.iterdir()))
