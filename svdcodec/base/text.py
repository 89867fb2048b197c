"""Text for people: escaping, counting, and error messages that name options."""

from collections.abc import Callable
from string.templatelib import Template, convert
from typing import NamedTuple, Self


def escape_control_characters(text: object) -> str:
    """Replace control characters and surrogates with Python escapes, so that untrusted text cannot drive a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text))


def format_count(count: int, noun: str) -> str:
    """Return "1 file" or "1,024 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


class Option(NamedTuple):
    """A keyword argument that an error message mentions, with or without a value."""

    name: str
    value: object = None

    def format_keyword(self) -> str:
        if self.value is None:
            return self.name
        return f'{self.name}="{self.value}"' if isinstance(self.value, str) else f"{self.name}={self.value}"

    def format_flag(self) -> str:
        flag = "--" + self.name.replace("_", "-")
        return flag if self.value is None or self.value is True else f"{flag} {self.value}"


class OptionMessage(str):
    """An error message whose `Option`s read as keyword arguments in Python, and as flags on the command line.

    Example: `raise ValueError(OptionMessage(t"rank={rank} needs {Option('layout', 'plane')}"))`.
    """

    command_line_text: str

    def __new__(cls, template: Template) -> Self:
        message = super().__new__(cls, _render_template(template, Option.format_keyword))
        message.command_line_text = _render_template(template, Option.format_flag)
        return message

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # exceptions are pickled between worker processes


def _render_template(template: Template, format_option: Callable[[Option], str]) -> str:
    parts = []
    for part in template:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part.value, Option):
            parts.append(format_option(part.value))
        else:
            parts.append(format(convert(part.value, part.conversion), part.format_spec))
    return "".join(parts)


def format_error(error: BaseException, path: object = None) -> str:
    """Return "path: cause" for a command line. `path` is the file being processed, unless the error names its own."""
    match error:
        case MemoryError():
            cause = "there is not enough memory"
        case OSError(strerror=str(strerror)):
            cause = strerror
        case BaseException(args=(OptionMessage() as message,)):
            cause = str(error).replace(message, message.command_line_text)  # __str__ may add a prefix
        case OSError() | ValueError() | ImportError():
            cause = str(error)
        case _:
            cause = f"unexpected {type(error).__name__}: {error}"
    path = getattr(error, "filename", None) or path
    return escape_control_characters(f"{path}: {cause}" if path else cause)
