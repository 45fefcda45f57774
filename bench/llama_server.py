"""llama.cpp's server on loopback, as a peer."""

import subprocess
from pathlib import Path

from gguf_files import FORMATS, write_bfloat16


def gguf_of(folder: Path, precision: str, programs: Path, stem: Path) -> Path:
    """Writes the file unless it is there. llama.cpp quantises it itself, at its defaults."""
    path = Path(f"{stem}-{FORMATS[precision]}.gguf")
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if precision == "bf16":
        write_bfloat16(folder, partial)
    else:
        source = gguf_of(folder, "bf16", programs, stem)
        command = [programs / "llama-quantize", source, partial, FORMATS[precision]]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return partial.rename(path)


def llama_command(programs: Path, model: Path, flags: list[str]) -> list[str]:
    return [str(programs / "llama-server"), "--model", str(model), "--offline", *flags]
