"""The conformance files, their hash lists and the case modules that generated them."""

import importlib
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
CONFORMANCE_DIRECTORY = REPOSITORY_ROOT / "spec" / "conformance"


def list_groups():
    """Return the name of each module `cases_<group>.py`."""
    return sorted(path.stem.removeprefix("cases_") for path in Path(__file__).parent.glob("cases_*.py"))


def load_cases(group):
    """Return the group's dictionary from a file's stem to a function that returns its bytes."""
    return importlib.import_module(f"conformance.cases_{group}").CASES


def get_hash_list_path(group):
    return CONFORMANCE_DIRECTORY / ("hashes.txt" if group == "format1" else f"hashes-{group}.txt")


def read_hash_list(path):
    """Return a dictionary from file name to hash."""
    return {name: digest for digest, name in map(str.split, path.read_text().splitlines())}


def read_all_hashes():
    paths = sorted(CONFORMANCE_DIRECTORY.glob("hashes*.txt"))
    return {name: digest for path in paths for name, digest in read_hash_list(path).items()}
