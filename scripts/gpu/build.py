"""The build against pip's PyTorch. One that has run out of time goes on at the next start."""

import shutil
from pathlib import Path

from .jobs import CORES, LIBRARIES, ROOT, Host, Runner
from .results import Findings


def build(torch_prefix: str, capability: str | None, with_tests: bool, host: Host, runner: Runner) -> Findings:
    # Kernels for this GPU alone save time.
    capability = capability or "9.0"
    configure: list[str | Path] = ["cmake", "-S", ROOT, "-B", host.build, "-DRTRAIN_UNITY=ON"]
    configure += [f"-DRTRAIN_TESTS={'ON' if with_tests else 'OFF'}", f"-DCMAKE_PREFIX_PATH={LIBRARIES};{torch_prefix}"]
    configure += [f"-DTORCH_CUDA_ARCH_LIST={capability}", f"-DRTRAIN_CUDA_ARCHITECTURES={capability.replace('.', '')}"]
    if LIBRARIES.is_dir():
        # Arrow is too large for the bundle.
        configure += ["-DRTRAIN_ARROW_PART=OFF"]
        # -L is for the bundle's libstdc++. CMake keeps folders inside the project out of the search path unless told.
        configure += [f'-DCMAKE_EXE_LINKER_FLAGS=-L"{LIBRARIES}/lib"', f"-DCMAKE_INSTALL_RPATH={LIBRARIES}/lib"]
    if shutil.which("ninja"):
        configure += ["-G", "Ninja"]
    outcomes = [runner.run("configure", configure)]
    if outcomes[0].passed:
        outcomes.append(runner.run("compile", ["cmake", "--build", host.build, "--parallel", str(CORES)]))
    if outcomes[-1].verdict == "out of time":
        print("start the same command again to go on with the build", flush=True)
    return Findings(outcomes)
