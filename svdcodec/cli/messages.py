"""Messages for the user. They go to standard error, because standard output carries data."""

import sys

from svdcodec.base.text import escape_control_characters, format_error


class UsageError(ValueError):
    """The arguments are wrong, whatever the files hold."""


def print_message(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


def print_error(error: Exception, path: object = None) -> None:
    print_message(f"svdi: {format_error(error, path)}")
