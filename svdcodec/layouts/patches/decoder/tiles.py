"""The patch layout's `ComponentDecoder`, `PixelDecoder` and `PreviewDecoder`."""

from collections import OrderedDict
from collections.abc import Iterator

from svdcodec.base.arrays import Array
from svdcodec.base.factors import Factors
from svdcodec.base.rect import PREVIEW_SCALE, Rect
from svdcodec.base.threads import Job, Submit
from svdcodec.format.band_transform import BandTransform
from svdcodec.format.container import SectionType, SvdiFile
from svdcodec.format.model import Model, load_model
from svdcodec.layouts.patches.decoder.buffers import FILTER_RADIUS
from svdcodec.layouts.patches.decoder.parse import parse_tile
from svdcodec.layouts.patches.decoder.pipeline import render_rect, start_precompiling
from svdcodec.layouts.patches.decoder.pixels import create_pixel_output
from svdcodec.layouts.patches.syntax.tile import Tile
lazy from svdcodec.layouts.patches.decoder import factors, preview

SCHEDULE_LENGTHS = {1: None, 2: 330, 4: 100, PREVIEW_SCALE: 30}
"""By reduction factor: the entries of the column order that are read. The rest hardly change the averages."""
MAX_CACHED_TILE_COUNT = 256
"""If two rows of tiles are more than this, each tile is parsed up to three times instead of being kept."""


class PatchDecoder:
    preview_factors = (PREVIEW_SCALE,)
    pixel_factors = (2, 4)

    def __init__(
        self, file: SvdiFile, band_transform: BandTransform, rank: int | None = None, model: Model | None = None
    ) -> None:
        """`rank` limits every matrix. `model` replaces the built-in one, to evaluate it."""
        self.file = file
        self.header = file.header
        self.quantizer = band_transform.quantizer
        self.rank = rank
        self.model = model or load_model(file.header.model)
        self._parse_jobs: OrderedDict[int, Job] = OrderedDict()
        start_precompiling()

    def parse_tile(self, tile_index: int, factor: int = 1) -> Tile:
        """With a reduction `factor`, leave out the last columns and the noise."""
        shape = (len(self.header.ranks), *self.header.get_tile_rect(tile_index).superblock_shape)
        chunks = self.file.read_chunks(SectionType.LAYER, tile_index)
        tile = parse_tile(chunks, shape, self.model, self.quantizer, self.file.is_complete, SCHEDULE_LENGTHS[factor])
        if factor > 1:
            tile.noise_levels.fill(0)
        if self.rank is not None:
            factors.truncate_rank(tile, self.rank, self.model)
        return tile

    def prepare_rect(self, rect: Rect, submit: Submit, factor: int = 1) -> dict[int, Job]:
        """Return a parsing job for each tile that `rect` needs. One decoder serves one `factor`."""
        jobs = self._parse_jobs
        tile_indices = self.header.find_tiles(rect.expand(FILTER_RADIUS))
        # Rectangles come in raster order, so none will need a tile that is more than a row before these.
        first_useful_index = tile_indices[0] - self.header.tile_column_count
        while jobs and (len(jobs) > MAX_CACHED_TILE_COUNT or next(iter(jobs)) < first_useful_index):
            jobs.popitem(last=False)
        for tile_index in tile_indices:
            if tile_index not in jobs:
                jobs[tile_index] = submit(self.parse_tile, tile_index, factor)
        return {tile_index: jobs[tile_index] for tile_index in tile_indices}

    def _wait_for_tiles(self, prepared: dict[int, Job]) -> dict[Rect, Tile]:
        return {self.header.get_tile_rect(tile_index): job.result() for tile_index, job in prepared.items()}

    def decode_components(self, rect: Rect, prepared: dict[int, Job]) -> tuple[Array, Rect]:
        tiles = self._wait_for_tiles(prepared)
        buffers, extent = render_rect(rect, self.header.rect, tiles, self.model, self.quantizer)
        return buffers.planes, extent

    def decode_pixels(
        self, rect: Rect, prepared: dict[int, Job], band_matrix: Array, output: Array, offset: int, factor: int = 1
    ) -> None:
        tiles = self._wait_for_tiles(prepared)
        pixel_output = create_pixel_output(band_matrix, output, offset, factor)
        # Averaging removes most of what restoration would change.
        quantizer = self.quantizer if factor == 1 else self.quantizer._replace(restored_component_count=0)
        render_rect(rect, self.header.rect, tiles, self.model, quantizer, pixel_output)

    def decode_preview(self, tile_index: int, factor: int) -> Array:
        tile = self.parse_tile(tile_index, factor)
        return preview.render_preview(tile, self.model, self.quantizer.quant_matrix_slopes)

    def iter_tile_factors(self, tile_index: int, component_scales: Array) -> Iterator[factors.MatrixFactors]:
        tile = self.parse_tile(tile_index)
        tile_rect = self.header.get_tile_rect(tile_index)
        slopes = self.quantizer.quant_matrix_slopes
        return factors.iter_tile_factors(tile, tile_rect, self.model, slopes, component_scales)

    def iter_factors(self, component_scales: Array, component_means: Array) -> Iterator[Factors]:
        for tile_index in range(self.header.tile_count):
            yield from (matrix.factors for matrix in self.iter_tile_factors(tile_index, component_scales))
