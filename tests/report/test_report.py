"""The report and its plots."""

import io
import re
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from support.images import compute_psnr, make_field, make_photo, make_screenshot

import svdcodec
from svdcodec import report
from svdcodec.base.image_data import FrameSequence
from svdcodec.base.raster import create_raster
from svdcodec.report.axis_plots import compute_axis_spectra
from svdcodec.report.preview import render_preview


def serialize_png(image, **options):
    image.save(stream := io.BytesIO(), "PNG", **options)
    return stream.getvalue()


def make_samples_with_markers():
    samples = make_field((20, 24), "f4")
    samples[3, :3] = np.nan, np.inf, -3.4e38
    return samples


def make_volume():
    return make_field((20, 24, 6), "f4").transpose(2, 0, 1)


def serialize_rotated_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = io.BytesIO()
    Image.fromarray(make_photo(24, 40)).save(file, "JPEG", exif=exif)
    return file.getvalue()


def test_singular_values_and_their_fractions_are_numpys():
    pixels = make_photo(60, 80)
    sigma = np.linalg.svd((pixels - pixels.mean((0, 1))).transpose(2, 0, 1), compute_uv=False)
    lines = report.plot_singular_values(Image.fromarray(pixels)).axes[0].lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], sigma)
    analysis = report.Subject(pixels)
    for power in (1, 2):
        rank = analysis.find_rank(0.8, power)
        total = (sigma**power).sum()
        assert (sigma[:, : rank - 1] ** power).sum() < 0.8 * total <= (sigma[:, :rank] ** power).sum()


def test_the_first_piece_is_numpys():
    grey = make_photo(60, 80)[..., 1]
    u, _, vt = np.linalg.svd(grey - grey.mean())
    shown = report.plot_pieces(grey).axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, np.outer(u[:, 0], vt[0]), atol=1e-5)


def test_each_rank_is_a_real_file():
    pixels = make_photo(24, 40)
    sweep = report.Subject(pixels).rank_sweep
    assert [point.rank for point in sweep] == [1, 2, 3, 5, 10, 20, 24]
    data = svdcodec.encode(pixels, rank=5)
    assert sweep[3][:4] == (5, 3 * 5 * 65, len(data), pytest.approx(compute_psnr(pixels, svdcodec.decode(data))))


def test_the_patch_map_agrees_with_the_factors():
    data = svdcodec.encode(make_photo(100, 1024 * 7), quality=80, effort=0)
    assert svdcodec.info(data).tile[0] < 1024 * 7
    sizes, counts = (axes.images[0].get_array() for axes in report.plot_patches(data).axes[:2])
    expected = np.zeros((16, 128 * 7, 2), int)
    for matrix in svdcodec.factors(data):
        for (y, x), count in zip(matrix.positions // 8, matrix.ranks * (matrix.channel == 0), strict=True):
            if count:
                expected[y : y + matrix.size // 8, x : x + matrix.size // 8] = matrix.size, count
    assert set(np.unique(sizes)) <= {8, 16, 32}
    np.testing.assert_array_equal(np.dstack([sizes * (counts > 0), counts]), expected[:13])


def test_the_spectrum_along_each_axis_is_numpys():
    volume = make_volume()
    spectra = compute_axis_spectra(report.Subject(volume, axes="zyx"))
    assert [spectrum.letter for spectrum in spectra] == ["z", "y", "x"]
    for axis, spectrum in enumerate(spectra):
        unfolding = np.moveaxis(volume - volume.mean(dtype=float), axis, -1).reshape(-1, volume.shape[axis])
        _, sigma, vt = np.linalg.svd(unfolding, full_matrices=False)
        np.testing.assert_allclose(spectrum.sigma, sigma, rtol=1e-6)
        assert abs(spectrum.vt[0] @ vt[0]) == pytest.approx(1)


def test_a_files_axes_show_its_transforms_and_its_stored_vectors():
    data = svdcodec.encode(make_field((48, 48, 32), "f4").transpose(2, 0, 1), axes="zyx", max_error=2)
    transforms = svdcodec.info(data).axis_transforms
    spectra = compute_axis_spectra(report.Subject(data))
    assert tuple(spectrum.transform for spectrum in spectra) == transforms
    assert transforms[0] == "svd"
    assert [spectrum.is_stored for spectrum in spectra] == [transform == "svd" for transform in transforms]


def test_pictures_are_upright_and_show_invalid_samples_as_transparent():
    pixels = make_photo(10, 20)
    exif = Image.Exif()
    exif[0x0112] = 6
    analysis = report.Subject(serialize_png(Image.fromarray(pixels), exif=exif))
    np.testing.assert_array_equal(
        render_preview(analysis, analysis.raster.samples).convert("RGB"), np.rot90(pixels, -1)
    )
    alpha = np.asarray(
        render_preview(report.Subject(make_samples_with_markers()), make_samples_with_markers()[..., None])
    )[..., 3]
    assert np.argwhere(alpha < 255).tolist() == [[3, 0], [3, 1], [3, 2]]


def test_a_min_is_white_tiff_is_not_shown_as_a_negative(tmp_path):
    samples = make_photo(10, 20)[..., 0]
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="miniswhite")
    analysis = report.Subject(tmp_path / "a.tif")
    np.testing.assert_array_equal(render_preview(analysis, analysis.raster.samples).convert("L"), 255 - samples)


def test_a_large_image_is_downsampled():
    analysis = report.Subject(np.zeros((2000, 3000), np.uint8))
    assert (analysis.reduction, analysis.raster.samples.shape) == (2, (1000, 1500, 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("make", "expected_text"),
    [
        (lambda: svdcodec.encode(make_photo(40, 48), quality=80, layout="patches"), "<strong>Built in:</strong>"),
        (
            lambda: svdcodec.encode(np.dstack([make_photo(20, 24), make_photo(20, 24)[..., 0]]), rank=2),
            "rgb with alpha",
        ),
        (lambda: svdcodec.encode(make_screenshot(20, 24), lossless=True), "without factors"),
        (lambda: svdcodec.encode(make_samples_with_markers()), "float32"),
        (lambda: svdcodec.encode(np.full((4, 4), np.nan)), "float64"),
        (lambda: svdcodec.encode(make_field((6, 8, 200), "u2")), "200 bands"),
        (lambda: serialize_png(Image.fromarray(make_photo(20, 24)).quantize(8)), "palette"),
        (lambda: serialize_png(Image.new("1", (1, 1))), "1 × 1"),
        (lambda: svdcodec.encode_jpeg(serialize_rotated_jpeg()), "<li>24 × 40</li>"),
        (lambda: svdcodec.encode(make_volume(), axes="zyx", max_error=0.1), "plane 3,"),
        (lambda: svdcodec.encode(make_volume().astype("c8"), axes="zyx"), "zyx: 6 × 20 × 24"),
        (lambda: svdcodec.encode(FrameSequence([create_raster(make_photo(n, 9)) for n in (7, 8)])), "2 frames"),
        (lambda: svdcodec.encode(np.arange(50) ** 2), "<li>50 × 1</li>"),
    ],
    ids=[
        "patches",
        "alpha",
        "exact",
        "markers",
        "nan",
        "bands",
        "palette",
        "1x1",
        "jpeg",
        "volume",
        "complex",
        "pages",
        "1-D",
    ],
)
def test_any_image_gives_a_self_contained_page(make, expected_text):
    page = report.write_report(make())
    assert expected_text in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def test_names_and_metadata_stay_text(tmp_path):
    path = tmp_path / "R&D {{ 1 }}.png"
    text = PngImagePlugin.PngInfo()
    text.add_text("<i>key", "<b>bold</b>")
    Image.new("L", (3, 3), 9).save(path, pnginfo=text)
    page = report.write_report(path)
    assert "<h1>R&amp;D {{ 1 }}.png</h1>" in page
    assert "&lt;i&gt;key</th><td>&lt;b&gt;bold" in page


def test_plots_of_a_file_say_what_they_need():
    with pytest.raises(ValueError, match="encode the image first"):
        report.plot_bytes(make_photo(8, 8))
    with pytest.raises(ValueError, match='layout="patches"'):
        report.plot_patches(svdcodec.encode(make_photo(8, 8), rank=1))


@pytest.mark.parametrize(
    ("library", "module", "extra"),
    [("matplotlib", "report", "plots"), ("zarr", "zarr", "zarr"), ("numcodecs", "numcodecs", "zarr")],
)
def test_a_missing_extra_is_named(library, module, extra):
    script = f"import sys; sys.modules[{library!r}] = None; import svdcodec.{module}"
    assert f'"{extra}" extra' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
