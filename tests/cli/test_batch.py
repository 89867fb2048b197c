"""Directories and several inputs."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support.command import list_files, load_picture, run_svdi, save_picture
from support.images import assert_same_bits, make_photo, make_screenshot

from svdcodec import decode, encode, info
from svdcodec.cli import batch, encoding

INPUTS = ["a.png", "sub/dir/b.v2.BMP", "sub/shot.png"]
OUTPUTS = ["a.svdi", "sub/dir/b.v2.svdi", "sub/shot.svdi"]


@pytest.fixture(autouse=True)
def input_tree(working_directory):
    for name, pixels in zip(INPUTS, (make_photo(96, 96), make_photo(64, 128), make_screenshot()), strict=True):
        save_picture(f"in/{name}", pixels)
    Path("in/notes.txt").write_text("not an image")
    Path("in/._a.png").write_text("hidden")


def read_statuses(capsys):
    return {record["input"]: record["status"] for record in json.loads(capsys.readouterr().out)}


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_output_tree_mirrors_the_input_tree(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    run_svdi("encode in -o out --threads 3")
    input_size = sum(os.path.getsize(f"in/{name}") for name in INPUTS)
    output_size = sum(os.path.getsize(f"out/{name}") for name in OUTPUTS)
    messages = capsys.readouterr().err
    sizes = f"{input_size:,} to {output_size:,} bytes, {input_size - output_size:,} saved"
    assert f"3 files (2 lossy, 1 exact): {sizes}" in messages
    assert "1 ignored" in messages
    assert ("3/3" in messages) == is_terminal
    run_svdi("decode out -o back")
    assert list_files("out") == OUTPUTS
    assert list_files("back") == [name.replace(".svdi", ".png") for name in OUTPUTS]
    assert Path("out/a.svdi").read_bytes() == encode(make_photo(96, 96), quality=80)
    assert_same_bits(load_picture("back/a.png"), decode("out/a.svdi"))


def test_the_summary_and_json_give_every_status(capsys):
    run_svdi("encode in/sub/dir")
    save_picture("in/c.jpg", make_photo(96, 96))
    Path("in/bad.png").write_bytes(b"no image")
    capsys.readouterr()
    run_svdi("encode in --json", 1)
    output, messages = capsys.readouterr()
    records = {record["input"]: record for record in json.loads(output)}
    assert {name: record["status"] for name, record in records.items()} == {
        "in/a.png": "lossy",
        "in/bad.png": "failed",
        "in/c.jpg": "reversible",
        "in/notes.txt": "ignored",
        "in/sub/dir/b.v2.BMP": "skipped",
        "in/sub/shot.png": "exact",
    }
    assert records["in/c.jpg"]["output_size"] == os.path.getsize(records["in/c.jpg"]["output"])
    assert records["in/bad.png"]["error"] in messages
    assert "(1 lossy, 1 exact, 1 reversible)" in messages
    assert "1 skipped (output exists); 1 ignored (other file types); 1 failed" in messages


def test_among_several_inputs_a_directory_keeps_its_name():
    run_svdi("encode in/a.png in/sub in/../in/a.png -o out")
    assert list_files("out") == OUTPUTS


def test_each_unconverted_image_is_named_and_the_rest_continue(capsys):
    Path("in/truncated.png").write_bytes(Path("in/a.png").read_bytes()[:500])
    Path("in/a.cr3").write_bytes(b"\0\0\0\x18ftypcrx \0\0\0\1crx isom")  # shares its stem with a.png
    Path("in/link.png").symlink_to("nowhere")
    os.mkfifo("in/pipe.png")
    run_svdi("encode in missing.png -o out", 1)
    messages = capsys.readouterr().err
    for text in ("in/truncated.png: ", "in/a.cr3: ", "in/link.png: ", "missing.png: ", "4 failed"):
        assert text in messages
    assert list_files("out/in") == OUTPUTS


def test_colliding_outputs_are_refused_before_any_is_written(capsys):
    save_picture("in/sub/shot.jpeg", make_photo(8, 8))
    run_svdi("encode in -o out --force", 2)
    assert "in/sub/shot.jpeg and in/sub/shot.png" in capsys.readouterr().err
    assert not Path("out").exists()
    run_svdi("encode in/sub -o out --keep-suffix")
    run_svdi("decode out -o back")
    assert list_files("back") == ["dir/b.v2.BMP.png", "shot.jpeg", "shot.png"]


def test_a_file_that_grew_is_named(capsys):
    save_picture("in/small.webp", make_photo(96, 96), quality=10)
    run_svdi("encode in --lossless")
    assert "in/small.webp grew" in capsys.readouterr().err


def test_a_jpeg_compressed_tiff_is_archived_exactly_and_its_growth_is_reported(capsys):
    save_picture("scans/a.tif", make_photo(200, 200), compression="jpeg", quality=75)
    save_picture("scans/b.png", np.zeros((1, 1), "u1"))
    run_svdi("encode scans -o out --verify")
    messages = capsys.readouterr().err
    input_sizes = [os.path.getsize(f"scans/{name}") for name in ("a.tif", "b.png")]
    output_sizes = [os.path.getsize(f"out/{name}") for name in ("a.svdi", "b.svdi")]
    assert f"scans/a.tif grew from {input_sizes[0]:,} to {output_sizes[0]:,} bytes, to keep every sample" in messages
    assert f"{sum(output_sizes) - sum(input_sizes):,} more (" in messages
    assert "(0 lossy, 2 exact)" in messages and messages.endswith("; 1 grew\n")
    run_svdi("decode out -o back")
    assert np.array_equal(load_picture("back/a.png"), load_picture("scans/a.tif"))


@pytest.mark.parametrize("has_marks", [True, False])
@pytest.mark.parametrize("options", ["", "--quality 50", "--lossless", "--max-error 4", "--psnr 35", "--rank 3"])
def test_a_repeated_run_writes_only_the_missing_outputs(options, has_marks, monkeypatch, capsys):
    if not has_marks:
        monkeypatch.setattr(batch, "mark_completed", lambda *_: None)
    save_picture("in/c.jpg", make_photo(32, 32))
    run_svdi(f"encode in -o out {options}")
    os.remove("out/sub/shot.svdi")
    inode = os.stat("out/a.svdi").st_ino
    run_svdi(f"encode in -o out {options}")
    assert "3 skipped" in capsys.readouterr().err
    assert list_files("out") == sorted([*OUTPUTS, "c.svdi"])
    assert os.stat("out/a.svdi").st_ino == inode


@pytest.mark.parametrize(
    ("first_options", "second_options", "cause"),
    [
        ("", "--lossless", "it is lossy"),
        ("--quality 30", "", "other options"),
        ("--quality 30", "--quality 90", "other options"),
        ("--max-error 8", "--max-error 2", "its maximum error is 8"),
        ("--psnr 30", "--psnr 40", "its PSNR is 30."),
        ("--rmse 5", "--rmse 9,9,1", "its RMSE is"),
        ("--lossless", "--size 3kB", "other options"),
        ("--lossless", "--lossless --strip", "its metadata differs in dpi"),
    ],
)
def test_an_output_that_does_not_match_the_target_is_named(first_options, second_options, cause, capsys):
    save_picture("photos/a.png", make_photo(96, 96), dpi=(300, 300))
    run_svdi(f"encode photos {first_options}")
    data = Path("photos/a.svdi").read_bytes()
    run_svdi(f"encode photos {second_options}", 1)
    messages = capsys.readouterr().err
    assert "photos/a.svdi: the file exists, but does not match photos/a.png" in messages
    assert cause in messages
    assert Path("photos/a.svdi").read_bytes() == data
    run_svdi(f"encode photos {second_options} --force")
    assert Path("photos/a.svdi").read_bytes() != data


def test_an_output_that_keeps_a_looser_target_is_skipped(capsys):
    run_svdi("encode in --lossless --effort 0")
    run_svdi("encode in --max-error 3 --json")
    assert set(read_statuses(capsys).values()) == {"skipped", "ignored"}


def test_a_lossy_output_of_a_jpeg_does_not_match_the_default(capsys):
    save_picture("photos/a.jpg", make_photo(96, 96))
    run_svdi("encode photos --quality 80")
    run_svdi("encode photos", 1)
    assert "it does not hold the JPEG's bytes" in capsys.readouterr().err


def test_an_edited_input_is_detected_even_with_its_old_time(capsys):
    run_svdi("encode in --lossless")
    stat = os.stat("in/sub/dir/b.v2.BMP")
    save_picture("in/sub/dir/b.v2.BMP", make_photo(64, 128)[::-1])
    os.utime("in/sub/dir/b.v2.BMP", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    run_svdi("encode in --lossless", 1)
    assert "its samples differ" in capsys.readouterr().err


def test_a_foreign_file_is_replaced_only_with_force(capsys):
    Path("in/a.svdi").write_bytes(b"old")
    run_svdi("encode in --lossless", 1)
    assert "in/a.svdi: the file exists, but does not match in/a.png" in capsys.readouterr().err
    assert Path("in/a.svdi").read_bytes() == b"old"
    run_svdi("encode in --force")
    assert info("in/a.svdi").shape == (96, 96, 3)


def test_a_thumbnail_does_not_match_a_full_decode(monkeypatch, capsys):
    monkeypatch.setattr(batch, "mark_completed", lambda *_: None)
    run_svdi("encode in -o out")
    run_svdi("decode out -o back --reduce 2")
    run_svdi("decode out -o back --reduce 2")
    assert "3 skipped" in capsys.readouterr().err
    run_svdi("decode out -o back", 1)
    assert "3 failed" in capsys.readouterr().err


def test_small_images_share_the_threads_and_a_large_one_has_them_all(monkeypatch):
    thread_counts = {}

    def record_thread_count(image, **options):
        thread_counts[image.samples.shape[1]] = options["threads"]
        return encode(image, **options)

    monkeypatch.setattr(encoding, "encode", record_thread_count)
    monkeypatch.setattr(batch, "LARGE_IMAGE_BYTES", 100_000)
    run_svdi("encode in --threads 2")
    assert thread_counts == {96: 1, 128: 1, 300: 2}


@pytest.mark.parametrize("command", ["decode", "verify"])
def test_a_directory_without_inputs_is_a_failure(command, capsys):
    run_svdi(f"{command} in", 1)
    assert "found no .svdi files" in capsys.readouterr().err


def test_verify_names_each_corrupt_or_truncated_file(capsys):
    run_svdi("encode in -o out")
    run_svdi("verify out")
    assert "verified 3 files (2 lossy, 1 exact)" in capsys.readouterr().err
    data = bytearray(Path("out/a.svdi").read_bytes())
    Path("out/truncated.svdi").write_bytes(data[:-1])
    data[-9] ^= 1
    Path("out/a.svdi").write_bytes(data)
    run_svdi("verify out --json", 1)
    assert read_statuses(capsys) == {
        "out/a.svdi": "failed",
        "out/sub/dir/b.v2.svdi": "lossy",
        "out/sub/shot.svdi": "exact",
        "out/truncated.svdi": "failed",
    }
