"""svdcodec and the reference decoder both give the recorded hash of every conformance file."""

import os
import subprocess
import sys

import pytest
from conformance.add_files import add_file
from conformance.files import (
    CONFORMANCE_DIRECTORY,
    REPOSITORY_ROOT,
    get_hash_list_path,
    list_groups,
    load_cases,
    read_all_hashes,
    read_hash_list,
)
from conformance.package_decoder import compute_package_hash

from spec.reference_decoder.dispatch import compute_sample_hash, decode_file

EXPECTED_HASHES = read_all_hashes()


def run_module(module_name, arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT / "tests")} | environment
    command = [sys.executable, "-m", module_name, *arguments]
    return subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=environment, text=True)


def test_every_file_has_a_hash():
    assert set(EXPECTED_HASHES) == {path.name for path in CONFORMANCE_DIRECTORY.glob("*.svdi")}


@pytest.mark.parametrize("group", list_groups())
def test_every_case_has_a_hash(group):
    assert set(read_hash_list(get_hash_list_path(group))) == {f"{name}.svdi" for name in load_cases(group)}


@pytest.mark.parametrize("name", EXPECTED_HASHES)
def test_package_matches_hash(name):
    assert compute_package_hash(CONFORMANCE_DIRECTORY / name) == EXPECTED_HASHES[name]


@pytest.mark.parametrize("name", EXPECTED_HASHES)
def test_reference_decoder_matches_hash(name):
    assert compute_sample_hash(decode_file((CONFORMANCE_DIRECTORY / name).read_bytes())) == EXPECTED_HASHES[name]


def test_reference_decoder_prints_hash_list():
    name = "metadata.svdi"
    assert run_module("spec.reference_decoder", [CONFORMANCE_DIRECTORY / name]) == f"{EXPECTED_HASHES[name]}  {name}\n"


def test_reference_decoder_does_not_import_package():
    code = "import sys, spec.reference_decoder.dispatch; sys.exit('svdcodec' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY_ROOT).returncode == 0


def test_add_file_writes_once(tmp_path):
    source_path = CONFORMANCE_DIRECTORY / "exact-bool.svdi"
    hash_list_path = tmp_path / "hashes.txt"
    add_file("copy", source_path.read_bytes, hash_list_path)
    with pytest.raises(SystemExit, match="never changes"):
        add_file("copy", bytes, hash_list_path)
    assert (tmp_path / "copy.svdi").read_bytes() == source_path.read_bytes()
    assert read_hash_list(hash_list_path) == {"copy.svdi": EXPECTED_HASHES[source_path.name]}


def test_package_matches_hashes_on_generic_cpu(tmp_path):
    paths = [CONFORMANCE_DIRECTORY / name for name in EXPECTED_HASHES]
    output = run_module("conformance.package_decoder", paths, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
    assert dict(zip(EXPECTED_HASHES, output.split(), strict=True)) == EXPECTED_HASHES
