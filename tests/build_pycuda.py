"""Build PyCUDA for this Python and install it, on a machine with CUDA headers and perhaps no driver."""

import argparse
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

VERSION = "2026.1"


def find_toolkit():
    nvcc = shutil.which("nvcc")
    candidates = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    for root in map(Path, filter(None, candidates)):
        if all((root / "include" / header).is_file() for header in ("cuda.h", "cudaProfiler.h")):
            return root
    return None


def wheel_folder(toolkit):
    """Outside the environment and the kernel cache, so that emptying either costs no rebuild."""
    inputs = Path(__file__).read_bytes() + (toolkit / "include/cuda.h").read_bytes()
    name = f"{sysconfig.get_config_var('SOABI')}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pdelang-pycuda", name)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def build_wheel(toolkit, destination):
    print(f"Building PyCUDA {VERSION}. This takes a few minutes, once.", flush=True)
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination) as name:
        workshop = Path(name)
        pip("download", "--no-deps", "--no-binary=pycuda", f"--dest={workshop}", f"pycuda=={VERSION}")
        shutil.unpack_archive(workshop / f"pycuda-{VERSION}.tar.gz", workshop)
        source = workshop / f"pycuda-{VERSION}"

        # The linker takes only the soname from this empty library. Symbols are bound on import.
        stub = ["g++", "-shared", "-Wl,-soname,libcuda.so.1", "-x", "c++", os.devnull]
        subprocess.run([*stub, "-o", workshop / "libcuda.so"], check=True)
        settings = {
            "CUDA_ROOT": str(toolkit),
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [str(workshop)],
            "CUDADRV_LIBNAME": ["cuda"],
            "CXXFLAGS": ["-g0", "-w"],
        }
        (source / "siteconf.py").write_text(
            "".join(f"{key} = {value!r}\n" for key, value in settings.items())
        )
        os.environ["LDFLAGS"] = f"{os.environ.get('LDFLAGS', '')} -Wl,--no-as-needed"

        pip("wheel", "--no-deps", f"--wheel-dir={workshop}", source)
        (wheel,) = workshop.glob("*.whl")
        wheel.replace(destination / wheel.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel-dir", type=Path, help="copy the wheel into this folder, and install nothing")
    wheel_dir = parser.parse_args().wheel_dir
    if not wheel_dir and importlib.util.find_spec("pycuda"):
        return
    toolkit = find_toolkit()
    if sys.platform != "linux" or not toolkit:
        print("PyCUDA is not built: that needs Linux and CUDA's headers (CUDA_HOME). Its tests will skip.")
        sys.exit(1 if wheel_dir else 0)
    folder = wheel_folder(toolkit)
    if not any(folder.glob("*.whl")):
        build_wheel(toolkit, folder)
    (wheel,) = folder.glob("*.whl")
    if wheel_dir:
        wheel_dir.mkdir(parents=True, exist_ok=True)
        shutil.copy(wheel, wheel_dir)
    else:
        pip("install", wheel)


if __name__ == "__main__":
    main()
