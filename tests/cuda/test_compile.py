"""NVRTC compiles every kernel for real cards, with no driver."""

import re
import sys

import pytest

from gepgpu.cuda import program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("unit", program.unit_names())
def test_every_kernel_compiles_without_spills(unit, architecture):
    from cuda.bindings import nvrtc

    _, compiled = nvrtc.nvrtcCreateProgram(program.source(unit).encode(), unit.encode(), 0, [], [])
    # From the driver's cache there would be no report to read.
    flags = [*program.OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
    flags += ["--no-cache"] * (nvrtc.nvrtcVersion()[1:] >= (12, 9))
    (status,) = nvrtc.nvrtcCompileProgram(compiled, len(flags), [flag.encode() for flag in flags])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(compiled)[1]
    nvrtc.nvrtcGetProgramLog(compiled, log)
    report = log.decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, report
    assert "warning" not in report
    names = {name for name, (home, _) in program.kernels().items() if home == unit}
    assert set(re.findall(r"Compiling entry function '(\w+)'", report)) == names
    local = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert len(local) >= 3 * len(names)
    assert set(local) == {"0"}, report


def test_no_kernel_needs_its_threads_to_run_together():
    for unit in program.unit_names():
        assert not re.search(r"__sync|__shared__|__shfl|__ballot", program.source(unit))
