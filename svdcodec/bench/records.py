"""Results as CSV and JSON."""

import csv
import io
import json
from collections.abc import Callable, Sequence

from svdcodec.bench.results import ImageResult, RatioRow, RdPoint

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def serialize_records(results: Sequence[ImageResult]) -> dict[str, bytes]:
    """Return the files' contents by name."""
    return {
        "results.csv": _serialize_csv(results, RatioRow._fields, lambda result: result.rows),
        "curves.csv": _serialize_csv(results, RdPoint._fields, lambda result: result.points),
        "results.json": _serialize_json(results),
    }


def _serialize_csv(
    results: Sequence[ImageResult], columns: Sequence[str], get_rows: Callable[[ImageResult], Sequence[tuple]]
) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", "kind", *columns])
    for result in results:
        # A spreadsheet would evaluate such a name as a formula.
        name = "'" + result.name if result.name.lstrip().startswith(_FORMULA_PREFIXES) else result.name
        writer.writerows([name, result.kind, *row] for row in get_rows(result))
    return text.getvalue().encode()


def _serialize_json(results: Sequence[ImageResult]) -> bytes:
    records = [
        {
            "image": result.name,
            "kind": result.kind,
            "pixels": result.pixel_count,
            "notes": result.notes,
            "figures": [row._asdict() for row in result.rows],
            "points": [point._asdict() for point in result.points],
        }
        for result in results
    ]
    return json.dumps(records, indent=1).encode()
