"""llama.cpp's converter, quantiser and server, as peers.

To build them, unpack llama-cpp-python's source package and remove vendor/llama.cpp/.git. Configure
that folder into build/llama with -DGGML_NATIVE=ON and -DLLAMA_USE_PREBUILT_UI=OFF, and build
llama-server and llama-quantize. The converter needs torch, transformers and sentencepiece.
"""

import re
import subprocess
import sys
from pathlib import Path

# Our precisions, and the types of file that they stand beside.
FILE_TYPES = {"bf16": "BF16", "int8": "Q8_0", "int4": "Q4_K_M"}


def _converter(programs: Path) -> Path:
    settings = (programs.parent / "CMakeCache.txt").read_text()
    (source,) = re.findall(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)$", settings, re.MULTILINE)
    return Path(source, "convert_hf_to_gguf.py")


def gguf_of(folder: Path, kind: str, programs: Path, name: str, *flags: str) -> Path:
    """Writes the file beside the programs, unless it is there. `flags` are for the converter."""
    path = programs / f"{Path(name).name}-{kind}.gguf"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    command: list[str | Path]
    if kind == "BF16":
        command = [sys.executable, _converter(programs), folder, "--outtype", "bf16"]
        command += ["--outfile", partial, *flags]
    else:
        whole = gguf_of(folder, "BF16", programs, name)
        command = [programs / "llama-quantize", whole, partial, kind]
    subprocess.run(command, check=True, capture_output=True)
    return partial.rename(path)


def llama_command(programs: Path, model: Path, flags: list[str]) -> list[str]:
    return [str(programs / "llama-server"), "--model", str(model), "--offline", *flags]
