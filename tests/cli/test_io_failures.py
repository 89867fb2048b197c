"""Full disks, signals, links, pipes and file attributes."""

import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import get_subprocess_environment, list_files, run_python, run_svdi, save_picture
from support.images import make_photo, make_screenshot

from svdcodec import decode, encode
from svdcodec.cli import encoding

SCREENSHOT = make_screenshot()
TIMESTAMP_NS = 1_420_070_400_123_456_000

# The second file's encode blocks in a native call that no signal interrupts, as a long kernel does.
BLOCKING_PROGRAM = """
import hashlib, sys
from svdcodec.cli import encoding, main

def encode_or_block(image, encode=encoding.encode, **options):
    if image.samples.ndim == 2:
        return encode(image, **options)
    print("blocked", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

encoding.encode = encode_or_block
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def input_files(working_directory):
    save_picture("a.png", SCREENSHOT)
    Path("a.svdi").write_bytes(b"old")


def assert_files_unchanged():
    assert list_files() == ["a.png", "a.svdi"]
    assert Path("a.svdi").read_bytes() == b"old"


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def run_until_signal(number, *arguments):
    """Return the exit status and standard error."""
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_PROGRAM, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=get_subprocess_environment(),
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"blocked\n"
            assert any(name.endswith(".part") for name in list_files())
            process.send_signal(number)
            return process.wait(60), process.stderr.read()
        finally:
            process.kill()


def test_a_full_disk_leaves_the_old_file():
    encode(SCREENSHOT)  # fills the kernel cache, which the child process cannot write

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    result = run_python("-Bm", "svdcodec", "encode", "a.png", "--force", preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr) == (1, b"svdi: a.svdi: File too large\n")
    assert_files_unchanged()


@pytest.mark.parametrize(("module", "name"), [(encoding, "encode"), (os, "fsync")])
def test_a_memory_error_leaves_the_old_file(module, name, monkeypatch, capsys):
    def raise_memory_error(*_, **__):
        raise MemoryError

    monkeypatch.setattr(module, name, raise_memory_error)
    run_svdi("encode a.png --force", 1)
    assert capsys.readouterr().err == "svdi: a.png: there is not enough memory\n"
    assert_files_unchanged()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, -signal.SIGTERM), (signal.SIGHUP, -signal.SIGHUP)]
)
def test_a_signal_ends_a_native_call_and_leaves_only_the_old_file(number, status):
    assert run_until_signal(number, "encode", "a.png", "--force") == (status, b"svdi: interrupted\n")
    assert_files_unchanged()


def test_a_second_run_after_ctrl_c_finishes_the_rest(capsys):
    save_picture("0.png", SCREENSHOT[..., 0])
    status, messages = run_until_signal(signal.SIGINT, "encode", ".", "-o", "out", "--threads", "1")
    assert status == 1
    assert b"encoded 1 file" in messages
    assert list_files() == ["0.png", "a.png", "a.svdi", "out/0.svdi"]
    run_svdi("encode . -o out")
    assert "1 skipped" in capsys.readouterr().err
    assert list_files("out") == ["0.svdi", "a.svdi"]


@pytest.mark.parametrize(
    "line",
    [
        "encode a.png -o ./a.png",
        "encode a.png a.svdi",
        "decode a.svdi -o a.svdi",
        "truncate a.svdi --size 1kB -o a.svdi",
        "inspect a.svdi -o a.svdi",
    ],
)
def test_the_input_is_never_the_output(line):
    data = Path("a.png").read_bytes()
    run_svdi(f"{line} --force", 2)
    assert Path("a.png").read_bytes() == data
    assert_files_unchanged()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_outputs_have_the_mode_and_time_of_their_source(mode):
    save_picture("in/b.png", make_photo(64, 64))
    os.chmod("in/b.png", mode)
    os.utime("in/b.png", ns=(TIMESTAMP_NS, TIMESTAMP_NS))
    run_svdi("encode in -o out")
    run_svdi("decode out/b.svdi")
    run_svdi("truncate out/b.svdi --size 1MB -o out/c.svdi")
    assert [(get_mode(path), path.stat().st_mtime_ns) for path in Path("out").iterdir()] == [(mode, TIMESTAMP_NS)] * 3


@pytest.mark.parametrize(("source_mode", "old_mode", "expected"), [(0o644, 0o640, 0o640), (0o600, 0o644, 0o600)])
def test_replacing_a_file_follows_links_and_widens_no_permission(source_mode, old_mode, expected):
    os.chmod("a.png", source_mode)
    os.chmod("a.svdi", old_mode)
    os.symlink("a.svdi", "link.svdi")
    run_svdi("encode a.png -o link.svdi --force")
    assert get_mode("a.svdi") == expected
    assert (decode("a.svdi") == SCREENSHOT).all()


def test_a_named_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run_svdi("encode a.png -o pipe")
        assert (decode(reader.read()) == SCREENSHOT).all()
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("line", ["info b.svdi", "decode b.svdi -o -"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_broken_pipe_is_reported_in_one_line(line, unbuffered):
    Path("b.svdi").write_bytes(encode(SCREENSHOT, effort=0))
    reader, writer = os.pipe()
    os.close(reader)
    result = run_python("-m", "svdcodec", *line.split(), stdout=writer, env={"PYTHONUNBUFFERED": unbuffered})
    os.close(writer)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert message.endswith(b"Broken pipe")
