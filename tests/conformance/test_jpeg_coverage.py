"""The conformance files of the jpeg layout use what their names say."""

from conformance.files import CONFORMANCE_DIRECTORY
from support.containers import split_file
from support.jpegs import is_modelled, read_record

from svdcodec.layouts.jpeg.records import PartType

FILES = {path.stem.removeprefix("jpeg-"): path.read_bytes() for path in CONFORMANCE_DIRECTORY.glob("jpeg-*.svdi")}


def test_only_one_file_is_stored():
    assert [name for name, data in FILES.items() if not is_modelled(data)] == ["stored"]


def test_files_cover_the_optional_fields():
    assert read_record(FILES["tuned"]).weight_deltas
    values = b"".join(scan.values.tobytes() for scan in read_record(FILES["sampling-3x2-deviations"]).deviations)
    assert min(values) < 128 <= max(values)
    assert len(split_file(FILES["two-stripes"])[1]) == 3
    assert [chunks[0][0] for _, chunks in split_file(FILES["embedded-image"])[1][2:]] == [
        PartType.IMAGE,
        PartType.BYTES,
    ]
