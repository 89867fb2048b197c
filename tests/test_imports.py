"""What may import what."""

import subprocess
import sys

from support.images import make_photo, make_screenshot

from svdcodec import encode


def list_loaded_modules(code, *arguments):
    program = f"import sys, svdcodec; {code}; print(*sys.modules)"
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    ).stdout.split()


def test_decoding_loads_no_encoder(tmp_path):
    (tmp_path / "a.svdi").write_bytes(encode(make_photo(64, 64), max_error=2, layout="patches"))
    loaded = list_loaded_modules("svdcodec.decode(sys.argv[1])", tmp_path / "a.svdi")
    assert "svdcodec.residual.decoder" in loaded
    assert not [
        name for name in loaded if name.startswith(("svdcodec.encoder", "svdcodec.training", "svdcodec.analysis"))
    ]


def test_an_exact_file_of_effort_0_needs_no_numba(tmp_path):
    (tmp_path / "a.svdi").write_bytes(encode(make_screenshot(), effort=0))
    assert "numba" not in list_loaded_modules("svdcodec.decode(sys.argv[1])", tmp_path / "a.svdi")
