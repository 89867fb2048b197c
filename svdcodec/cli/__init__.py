"""The `svdi` command."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial

from svdcodec.cli.arguments import parse_arguments
from svdcodec.cli.interrupts import run_interruptibly
from svdcodec.cli.messages import UsageError, print_error, print_message


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 on success, 1 on failure, 2 on a usage error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"svdi: warning: {message}")
            arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
            status = run_interruptibly(partial(arguments.run_command, arguments))
            if status == 0:  # a failed command may have reported this very error
                sys.stdout.flush()
            return status
    except Exception as error:
        print_error(error)
        return 2 if isinstance(error, UsageError) else 1
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would flush again as it exits, and print a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
