"""`truncate`: lower a file's ranks."""

from dataclasses import replace

from svdcodec.base.options import check_integer
from svdcodec.base.threads import resolve_thread_count
from svdcodec.format.container import (
    FileSource,
    Sections,
    SectionType,
    SvdiFile,
    open_svdi,
    serialize_file,
    translate_memory_error,
)
from svdcodec.format.header import MAX_PIXELS
from svdcodec.layouts.interface import CodedLayers, TruncationRequest
from svdcodec.layouts.registry import get_component_layout


def _read_complete_sections(file: SvdiFile) -> Sections:
    return [
        (section.section_type, [file.read_chunk(section, index) for index in range(len(section.lengths))])
        for section in file.sections
        if section.end <= file.size
    ]


@translate_memory_error()
def truncate(source: FileSource, size: int, *, max_pixels: int = MAX_PIXELS, threads: int | None = None) -> bytes:
    """Return a valid file of at most `size` bytes, with lower ranks.

    No pixel is computed: the remaining factors are those of `source`, which may itself be incomplete. The metadata,
    the alpha and the masks stay whole. `max_pixels` refuses a larger image whose coefficients must be coded again.
    """
    check_integer("size", size, 0)
    check_integer("max_pixels", max_pixels, 1)
    with open_svdi(source) as file:
        header = file.header
        layout = get_component_layout(header)
        file.check_first_layer()
        sections = _read_complete_sections(file)
        if file.is_complete and file.size <= size:
            return serialize_file(header, sections)
        layer_type = header.layout_spec.payload_type
        kept_sections = [section for section in sections if section[0] not in (layer_type, SectionType.RESIDUAL)]
        layers = [section for section in sections if section[0] == layer_type]

        def serialize_layers(coded_layers: CodedLayers) -> bytes:
            truncated_header = replace(header, fidelity="lossy", is_truncated=True, ranks=coded_layers.ranks)
            return serialize_file(truncated_header, kept_sections + coded_layers.sections)

        if len(layers) == len(file.find_sections(layer_type)):
            data = serialize_layers(CodedLayers(header.ranks, layers))
            if len(data) <= size:
                return data
        request = TruncationRequest(file, layers, size, serialize_layers, max_pixels, resolve_thread_count(threads))
        data = layout.truncate_layers(request)
    if len(data) > size:
        raise ValueError(f"the file cannot be truncated to {size:,} bytes: the smallest size is {len(data):,}")
    return data
