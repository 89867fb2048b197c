"""`svdi compile`."""

import json
import re
from pathlib import Path

from support.command import run_python, run_svdi

import svdcodec
from svdcodec.cli import kernel_cache

PACKAGE_DIRECTORY = Path(svdcodec.__file__).parent


def iter_codec_kernels():
    """Yield the module name and function name of each kernel that no trainer owns."""
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        module_name = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
        if "training" not in module_name:
            for name in re.findall(r"^@\w*kernel\ndef (\w+)", path.read_text("utf-8"), re.M):
                yield module_name, name


def test_the_workloads_call_every_kernel():
    program = f"""
import importlib, json
from svdcodec.cli.workloads import WORKLOADS
for run_workload in WORKLOADS.values():
    run_workload()
kernels = {list(iter_codec_kernels())}
print(json.dumps([name for module, name in kernels if not getattr(importlib.import_module(module), name).signatures]))
"""
    assert len(list(iter_codec_kernels())) > 20
    assert json.loads(run_python("-c", program, timeout=1200, check=True).stdout) == []


def test_each_workload_runs_in_a_process(monkeypatch, capsys):
    monkeypatch.setattr(kernel_cache, "WORKLOADS", ["JPEG files"])
    run_svdi("compile")
    assert capsys.readouterr().err == "compiled the kernels for JPEG files\n"


def test_a_failed_workload_is_named(monkeypatch, capsys):
    monkeypatch.setattr(kernel_cache, "WORKLOADS", ["nothing"])
    run_svdi("compile", 1)
    assert "cannot compile the kernels for nothing: KeyError" in capsys.readouterr().err
