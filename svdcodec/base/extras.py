"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require_extra(module_name: str, extra: str) -> ModuleType:
    """Import a module, or raise an ImportError that names the extra that installs it."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f'this needs {module_name}, from the "{extra}" extra: run pip install ".[{extra}]" in a clone of svdcodec',
            name=module_name,
        ) from error
