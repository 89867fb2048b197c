"""A cache of which outputs match their inputs, so that a repeated batch need not read them all again.

The cache is an extended attribute of each output. Without it, a batch checks the output's content instead.
"""

import hashlib
import os
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

_ATTRIBUTE_NAME = "user.svdi.completed"
_IRRELEVANT_ARGUMENTS = ("inputs", "output", "force", "json", "threads", "verify", "keep_suffix", "run_command")


def _compute_digest(arguments: Namespace, input_stat: os.stat_result, output_stat: os.stat_result) -> bytes:
    options = sorted((name, value) for name, value in vars(arguments).items() if name not in _IRRELEVANT_ARGUMENTS)
    versions = [(stat.st_size, stat.st_mtime_ns) for stat in (input_stat, output_stat)]
    # An editor that restores the input's modification time cannot restore its change time.
    return hashlib.sha256(repr((options, versions, input_stat.st_ctime_ns)).encode()).digest()[:16]


def mark_completed(arguments: Namespace, input_stat: os.stat_result, output_path: Path) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(output_path, _ATTRIBUTE_NAME, _compute_digest(arguments, input_stat, output_path.stat()))


def is_marked_completed(arguments: Namespace, input_stat: os.stat_result, output_path: Path) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            expected = _compute_digest(arguments, input_stat, output_path.stat())
            return os.getxattr(output_path, _ATTRIBUTE_NAME) == expected
    return False
