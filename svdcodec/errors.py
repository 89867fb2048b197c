"""The exceptions that reading a file can raise."""


class SvdiError(OSError):
    """A file cannot be read."""


class NotSvdiError(SvdiError):
    """The file does not start with the .svdi signature."""

    def __init__(self, message: str = "not an .svdi file: it does not start with the signature") -> None:
        super().__init__(message)


class TruncatedFileError(SvdiError):
    """The file ends before its last chunk."""


class CorruptFileError(SvdiError):
    """The file violates the format. The argument states the violation."""

    def __str__(self) -> str:
        return f"the file is corrupt: {super().__str__()}"


class NewerFormatError(SvdiError):
    """The file uses a feature that this version does not know. The argument names the feature."""

    def __str__(self) -> str:
        return f"the file needs a newer svdcodec: it uses {super().__str__()}"


class ImageTooLargeError(SvdiError):
    """The file may be valid, but it exceeds a limit."""
