"""`svdi encode --verify` catches an encoder that breaks its target."""

import numpy as np
import pytest
from support.command import list_files, run_svdi, save_picture
from support.images import make_field, make_photo

from svdcodec import encode
from svdcodec.cli import encoding


def make_volume():
    volume = make_field((24, 32, 6), "f4").transpose(2, 0, 1).reshape(2, 3, 24, 32)
    volume[1, 2, 3, 4] = np.nan
    return volume


def add_at_last_sample(volume, offset):
    changed = np.array(volume)
    changed[-1, -1, -1, -1] += offset
    return changed


@pytest.mark.parametrize("options", ["", "--max-error 0.5", "--rmse 0.5", "--psnr 45", "--size 4kB"])
def test_a_correct_volume_passes(options):
    np.save("a.npy", make_volume())
    run_svdi(f"encode a.npy --axes tzyx --chunks 1,2,24,32 --verify {options}")
    assert list_files() == ["a.npy", "a.svdi"]


@pytest.mark.parametrize(
    ("options", "corrupt", "cause"),
    [
        ("--lossless", lambda volume: add_at_last_sample(volume, 1e-3), "its samples differ"),
        ("--max-error 0.5", lambda volume: add_at_last_sample(volume, 2), "its maximum error"),
        ("--rmse 0.5", lambda volume: volume + 1, "its RMSE"),
        ("--psnr 45", lambda volume: volume + 9, "its PSNR"),
        ("--max-error 0.5", np.nan_to_num, "NaN"),
        ("--max-error 0.5", lambda volume: add_at_last_sample(volume, np.nan), "NaN"),
        ("", lambda volume: volume[:1], "its shape"),
        ("", lambda volume: volume.astype(float), "its sample type"),
    ],
)
def test_a_wrong_volume_fails_and_is_not_written(options, corrupt, cause, monkeypatch, capsys):
    np.save("a.npy", make_volume())
    monkeypatch.setattr(encoding, "encode", lambda volume, **keywords: encode(corrupt(volume), **keywords))
    run_svdi(f"encode a.npy --axes tzyx --verify {options}", 1)
    assert cause in capsys.readouterr().err
    assert list_files() == ["a.npy"]


def test_wrong_alpha_fails(monkeypatch, capsys):
    pixels = np.dstack([make_photo(64, 64), make_photo(64, 64)[..., 0]])
    save_picture("a.png", pixels)
    monkeypatch.setattr(encoding, "encode", lambda *_, **__: encode(pixels ^ np.uint8(1), quality=80))
    run_svdi("encode a.png --quality 80 --verify", 1)
    assert "its alpha differs" in capsys.readouterr().err
