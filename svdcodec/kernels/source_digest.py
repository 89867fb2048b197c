"""The cache key of a kernel: a hash of its module and of every svdcodec module that it imports, transitively."""

import hashlib
import re
from functools import cache
from pathlib import Path

_IMPORT_ROOT = Path(__file__).parents[2]
# Kernels cannot use a name that `lazy from` binds, so those statements are not dependencies.
_IMPORT_STATEMENT = re.compile(rb"\nfrom (svdcodec[\w.]*) import (\([^)]*|.*)")


@cache
def _scan_module(path: Path) -> tuple[bytes, list[Path]]:
    """Return the hash of a source file, and the paths of the modules that it imports."""
    source = path.read_bytes()
    dependencies = list[Path]()
    for module_name, imported_names in _IMPORT_STATEMENT.findall(b"\n" + source):
        stem = _IMPORT_ROOT / module_name.decode().replace(".", "/")
        if stem.is_dir():
            submodules = (stem / f"{name}.py" for name in re.findall(r"\w+", imported_names.decode()))
            dependencies.extend(filter(Path.exists, submodules))
        else:
            dependencies.append(stem.with_suffix(".py"))
    return hashlib.sha256(source).digest(), dependencies


@cache
def compute_source_digest(path: Path) -> str:
    hashes = dict[Path, bytes]()
    pending = [path]
    while pending:
        module_path = pending.pop()
        if module_path not in hashes:
            hashes[module_path], dependencies = _scan_module(module_path)
            pending.extend(dependencies)
    return hashlib.sha256(b"".join(sorted(hashes.values()))).hexdigest()[:12]
