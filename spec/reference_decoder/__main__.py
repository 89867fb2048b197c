"""Print the hash of each file's samples: `python -m spec.reference_decoder FILE...`."""

import sys
from pathlib import Path

from spec.reference_decoder.dispatch import compute_sample_hash, decode_file

for path in map(Path, sys.argv[1:]):
    print(f"{compute_sample_hash(decode_file(path.read_bytes()))}  {path.name}")
