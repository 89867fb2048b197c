"""Write conformance files and their hashes: `PYTHONPATH=tests python -m conformance.add_files GROUP [NAME...]`.

The cases are the dictionary CASES of `cases_<GROUP>.py`. Without names, this adds every case that has no file yet.
"""

import sys

from conformance.files import CONFORMANCE_DIRECTORY, get_hash_list_path, load_cases
from conformance.package_decoder import compute_package_hash

from spec.reference_decoder.dispatch import compute_sample_hash, decode_file


def add_file(name, generate_file, hash_list_path):
    path = hash_list_path.with_name(f"{name}.svdi")
    if path.exists():
        sys.exit(f"{path.name} exists, and a conformance file never changes")
    data = generate_file()
    digest = compute_package_hash(data)
    if digest != compute_sample_hash(decode_file(data)):
        sys.exit(f"svdcodec and the reference decoder give different samples for {path.name}")
    path.write_bytes(data)
    with hash_list_path.open("a", newline="\n") as hash_list:
        print(f"{digest}  {path.name}", file=hash_list)


def add_files(group, *names):
    cases = load_cases(group)
    missing_names = [name for name in cases if not (CONFORMANCE_DIRECTORY / f"{name}.svdi").exists()]
    for name in names or missing_names:
        add_file(name, cases[name], get_hash_list_path(group))


if __name__ == "__main__":
    add_files(*sys.argv[1:])
