"""Running `svdi` in tests."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import svdcodec
from svdcodec.cli import main


def run_svdi(line, status=0):
    assert main(line.split()) == status


def get_subprocess_environment():
    """Return an environment in which a child process imports this same svdcodec."""
    search_path = [str(Path(svdcodec.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}


def run_python(*arguments, **options):
    environment = get_subprocess_environment() | options.pop("env", {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300} | options
    return subprocess.run([sys.executable, *arguments], env=environment, **options)


def save_picture(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def load_picture(path):
    with Image.open(path) as picture:
        return np.asarray(picture)


def list_files(directory="."):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())
