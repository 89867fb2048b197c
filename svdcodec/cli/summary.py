"""The result for each file of a run, and the closing summary."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from svdcodec.base.text import format_count, format_error
from svdcodec.cli.conversion import Fidelity
from svdcodec.cli.interrupts import register_cleanup
from svdcodec.cli.messages import print_error, print_message
from svdcodec.cli.progress import ProgressBar

type Status = Fidelity | Literal["skipped", "ignored", "failed"]

_PAST_PARTICIPLES = {"encode": "encoded", "decode": "decoded", "verify": "verified"}


@dataclass(frozen=True, slots=True)
class FileResult:
    """The fields are the keys of `--json`."""

    input: Path
    status: Status
    output: Path | None = None
    input_size: int | None = None
    output_size: int | None = None
    dropped_metadata: tuple[str, ...] = ()
    error: str | None = None


class BatchSummary:
    def __init__(self, command_name: str, prints_json: bool) -> None:
        self._command_name = command_name
        self._prints_json = prints_json
        self.results: list[FileResult] = []

    def add_result(self, result: FileResult) -> None:
        self.results.append(result)
        if result.dropped_metadata:
            names = ", ".join(result.dropped_metadata)
            print_message(f"svdi: {result.output}: left out metadata that the format cannot hold: {names}")

    def add_failure(self, error: Exception, input_path: Path | None = None, output_path: Path | None = None) -> None:
        input_path = input_path or Path(getattr(error, "filename", ""))
        self.results.append(FileResult(input_path, "failed", output_path, error=format_error(error, input_path)))
        print_error(error, input_path)

    def record_job(
        self, job: Callable[[], FileResult], progress: ProgressBar, input_path: Path, output_path: Path | None = None
    ) -> None:
        """Run `job`, in any thread, and add its result or its failure."""
        try:
            result = job()
        except Exception as error:
            with progress.complete_file():
                self.add_failure(error, input_path, output_path)
        else:
            with progress.complete_file():
                self.add_result(result)

    @contextmanager
    def print_on_exit(self) -> Iterator[None]:
        """Print the summary after the block, or when a signal interrupts it."""
        with register_cleanup(self.print_summary):
            yield
        self.print_summary()

    def get_exit_status(self) -> int:
        return int(any(result.status == "failed" for result in self.results))

    def print_json(self) -> None:
        if self._prints_json:
            records = [asdict(result) for result in sorted(self.results, key=lambda result: result.input)]
            print(json.dumps(records, indent=2, default=str), flush=True)

    def print_summary(self) -> None:
        results = sorted(self.results, key=lambda result: result.input)
        completed = [result for result in results if result.input_size is not None]
        grown = [result for result in completed if self._has_grown(result)]
        for result in grown:
            reason = ", to keep every sample exactly" if result.status == "exact" else ""
            print_message(f"{result.input} grew from {result.input_size:,} to {result.output_size:,} bytes{reason}")
        status_counts = Counter(result.status for result in results)
        other_counts = {
            "grew": len(grown),
            "skipped (output exists)": status_counts["skipped"],
            "ignored (other file types)": status_counts["ignored"],
            "failed": status_counts["failed"],
        }
        clauses = [f"{count:,} {label}" for label, count in other_counts.items() if count]
        print_message("; ".join([self._describe_completed(completed), *clauses]))
        self.print_json()

    def _has_grown(self, result: FileResult) -> bool:
        return self._command_name == "encode" and (result.output_size or 0) > (result.input_size or 0)

    def _describe_completed(self, results: list[FileResult]) -> str:
        text = f"{_PAST_PARTICIPLES[self._command_name]} {format_count(len(results), 'file')}"
        if not results:
            return text
        counts = Counter(result.status for result in results)
        input_size = sum(result.input_size or 0 for result in results)
        output_size = sum(result.output_size or 0 for result in results)
        reversible = f", {counts['reversible']:,} reversible" if counts["reversible"] else ""
        text += f" ({counts['lossy']:,} lossy, {counts['exact']:,} exact{reversible}): {input_size:,}"
        if self._command_name == "verify":
            return f"{text} bytes"
        text += f" to {output_size:,} bytes"
        if self._command_name == "encode" and output_size < input_size:
            text += f", {input_size - output_size:,} saved ({1 - output_size / input_size:.1%})"
        elif self._command_name == "encode" and output_size > input_size:
            text += f", {output_size - input_size:,} more ({output_size / input_size - 1:.1%})"
        return text
