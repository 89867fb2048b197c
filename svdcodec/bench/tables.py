"""Results summarized as tables of text, for the terminal and the page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from svdcodec.bench.picture_peers import PERCEPTUALLY_TUNED_PEERS, PSNR_TUNED_PEERS
from svdcodec.bench.results import EXPERIMENTS, Experiment, ImageResult, RatioRow

LEGEND = (
    "Each ratio is svdi's size or time over the other codec's: below 1, svdi is smaller or faster.\n"
    "In brackets are the codec's own figures. Times are on one thread: for lossy photos at like sizes,\n"
    "and for measurements and volumes at the 1% bound.\n"
    "svdi is tuned for PSNR at equal PSNR, and for the eye at equal SSIM and SSIMULACRA 2.\n"
    "* marks a codec that is tuned the other way, which favours svdi: that ratio is not like for like."
)
_MAIN_PEERS = ("AVIF", "AVIF-psnr", "SPERR", "JPEG-XL", "PNG", "pcodec", "zstd", "JPEG", "source file")
"""A file-by-file table shows the first of these that is like for like."""
_UNLIKE_PEERS = {
    "equal PSNR": PERCEPTUALLY_TUNED_PEERS,
    "equal SSIM": PSNR_TUNED_PEERS,
    "equal SSIMULACRA 2": PSNR_TUNED_PEERS,
}


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The first row holds the headings."""

    def __str__(self) -> str:
        name_width, *cell_widths = (max(map(len, column)) for column in zip(*self.rows, strict=True))
        lines = [
            "  ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths, strict=True)])
            for name, *cells in self.rows
        ]
        return "\n".join([self.title, *lines])


class Summary(NamedTuple):
    """One experiment, over the images of one kind that took part in it."""

    title: str
    experiment: Experiment
    results: list[ImageResult]

    def group_rows(self) -> dict[tuple[str, str], list[RatioRow]]:
        """Return the experiment's rows by (measure, codec), in the order of its measures."""
        groups = defaultdict(list)
        for measure in self.experiment.size_measures + self.experiment.time_measures:
            for result in self.results:
                for row in result.rows:
                    if row.measure == measure:
                        groups[measure, row.codec].append(row)
        return dict(groups)


def iter_summaries(results: Sequence[ImageResult]) -> Iterator[Summary]:
    for kind, experiments in EXPERIMENTS.items():
        for experiment in experiments:
            title = f"{kind.capitalize()}, {experiment.title}" if experiment.title else kind.capitalize()
            members = [
                result
                for result in results
                if result.kind == kind and Summary(title, experiment, [result]).group_rows()
            ]
            if members:
                yield Summary(title, experiment, members)


def iter_tables(results: Sequence[ImageResult]) -> Iterator[Table]:
    for summary in iter_summaries(results):
        yield _build_codec_table(summary)
        if len(summary.results) > 1 and (columns := _choose_file_columns(summary)):
            yield _build_file_table(summary, columns)


def _build_codec_table(summary: Summary) -> Table:
    groups = summary.group_rows()
    measures = list(dict.fromkeys(measure for measure, _ in groups))
    rows = [
        [codec, *(_format_cell(groups.get((measure, codec), []), summary) for measure in measures)]
        for codec in dict.fromkeys(codec for _, codec in groups)
    ]
    image_count = len(summary.results)
    subtitle = summary.results[0].name if image_count == 1 else f"geometric means of {image_count} images"
    return Table(f"{summary.title}: {subtitle}", [["codec", *measures], *rows])


def _choose_file_columns(summary: Summary) -> list[tuple[str, str]]:
    groups = summary.group_rows()
    columns = []
    for measure in dict.fromkeys(measure for measure, _ in groups):
        peers = [peer for peer in _MAIN_PEERS if (measure, peer) in groups and is_like_for_like(measure, peer)]
        if peers:
            columns.append((measure, peers[0]))
    return columns


def _build_file_table(summary: Summary, columns: list[tuple[str, str]]) -> Table:
    rows = [["file", *(f"{measure}: {codec}" for measure, codec in columns)]]
    for result in summary.results:
        file_summary = summary._replace(results=[result])
        groups = file_summary.group_rows()
        rows.append([result.name, *(_format_cell(groups.get(column, []), file_summary) for column in columns)])
    return Table(f"{summary.title}, file by file", rows)


def is_like_for_like(measure: str, codec_name: str) -> bool:
    return codec_name not in _UNLIKE_PEERS.get(measure, ())


def _format_cell(rows: Sequence[RatioRow], summary: Summary) -> str:
    if not rows:
        return "-"
    text = f"{geometric_mean(row.ratio for row in rows):.3f}"
    if not is_like_for_like(rows[0].measure, rows[0].codec):
        text = f"*{text}"
    if values := [row.value for row in rows if row.value]:
        value = geometric_mean(values)
        is_time = rows[0].measure in summary.experiment.time_measures
        text += f" ({value * 1000:,.2f} ms)" if is_time else f" ({value:,.0f} B)"
    if len(rows) < len(summary.results):
        text += f" [{len(rows)} of {len(summary.results)}]"
    return text


def list_notes(results: Sequence[ImageResult]) -> list[str]:
    return [f"{result.name}: {note}" for result in results for note in result.notes]
