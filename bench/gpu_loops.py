"""The cuda target's compiled code: its registers, its hot loops, and its edges. It needs no GPU.

It needs cuobjdump and nvdisasm, from the CUDA toolkit or from requirements-dev.txt. Instructions
are counted as they stand in a loop, with its inner loops and its rarer branches once each.
"""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sass import Loop, count, functions_in, loops_in

ROOT = Path(__file__).resolve().parents[1]
# For sm_90 at 139b040, whose kernels had one loop for any number of rows, and for any head.
RELEASED = {
    "page of few rows": {"f16": 246, "bf16": 246, "int8": 324, "int4": 328},
    "page of many rows": {"f16": 461, "bf16": 461, "int8": 450, "int4": 454},
    "paged attention": {"f16": 2249, "bf16": 2249},
    "attention": {"tf32": 3998},
}
EDGES_IN_A_LAYER = 5
MBARRIER_ARRIVAL = r"(SYNCS|ATOMS)\.ARRIVE"
EXPONENTIAL = r"MUFU\.EX2"


@dataclass(frozen=True)
class HotLoop:
    kind: str
    precision: str
    size: str
    code: Loop

    @property
    def local_accesses(self) -> int:
        return count(self.code, "LDL|STL")

    @property
    def divisions(self) -> int:
        """A division of either kind starts with a reciprocal."""
        return count(self.code, r"MUFU\.RCP")

    @property
    def block_barriers(self) -> int:
        return count(self.code, r"BAR\.")


def cuobjdump(*arguments: object) -> str:
    nvidia = importlib.util.find_spec("nvidia")
    folders = [*(nvidia.submodule_search_locations or [])] if nvidia else []
    path = [*(f"{folder}/cu13/bin" for folder in folders), os.environ["PATH"]]
    return subprocess.check_output(
        ["cuobjdump", *map(str, arguments)], env=os.environ | {"PATH": ":".join(path)}, text=True
    )


def innermost(loops: list[Loop], beside_products: str, without: str) -> list[Loop]:
    found = [
        loop
        for loop in loops
        if count(loop, "HMMA") and count(loop, beside_products) and not count(loop, without)
    ]
    return [loop for loop in found if not any(other < loop for other in found)]


def page_loops(loops: list[Loop]) -> Iterator[HotLoop]:
    """They multiply, and give a page back."""
    for loop in innermost(loops, MBARRIER_ARRIVAL, without=EXPONENTIAL):
        products = count(loop, "HMMA")
        precision = "bf16" if count(loop, "HMMA.*BF16") else "f16"
        if count(loop, "PRMT") >= 8:  # Eight widen the levels, and int4 looks them up first.
            precision = "int4" if count(loop, "PRMT") > 16 else "int8"
        # Each tile of eight rows has two products, in a loop over blocks.
        if products > 2 and any(other < loop and count(other, "HMMA") for other in loops):
            yield HotLoop("page of many rows", precision, f"{4 * products} rows", loop)
        else:
            yield HotLoop("page of few rows", precision, "8 rows", loop)


def attention_loops(loops: list[Loop]) -> Iterator[HotLoop]:
    """They multiply, and take exponentials, for 16 keys."""
    for loop in innermost(loops, EXPONENTIAL, without=MBARRIER_ARRIVAL):
        if count(loop, "HMMA.*TF32"):
            # The other can also keep all digits of the values, which takes more products.
            size = "vectors" if count(loop, "HMMA") <= 40 else "any layout"
            yield HotLoop("attention", "tf32", size, loop)
        else:
            size = "head of 64" if count(loop, "HMMA") <= 12 else "any head"
            yield HotLoop(
                "paged attention", "bf16" if count(loop, "HMMA.*BF16") else "f16", size, loop
            )


def hot_loops(binary: Path, machine: str) -> list[HotLoop]:
    (code,) = functions_in(cuobjdump("-sass", "-arch", machine, binary)).values()
    loops = loops_in(code)
    found = [*page_loops(loops), *attention_loops(loops)]
    return sorted(found, key=lambda loop: (loop.kind, loop.size, loop.precision))


def resources(binary: Path) -> list[tuple[str, str, str]]:
    """Each machine, with its registers and its bytes of local memory for a thread."""
    pattern = r"arch = (sm_\d+).*?REG:(\d+) STACK:(\d+)"
    return re.findall(pattern, cuobjdump("-res-usage", binary), re.S)


def longest_chain_in_a_layer(dump: str) -> int:
    """In tasks, from one layer's attention to the next one's. At worst each is one edge."""
    depths: dict[int, int] = {}
    attentions: list[int] = []
    is_attention = False
    for line in dump.splitlines():
        if step := re.match(r"  step (\d+): (join|\[.*?\])(?: after (.*))?", line):
            producers = [depths[int(number)] for number in re.findall(r"\d+", step[3] or "")]
            depths[int(step[1])] = max(producers, default=0) + (step[2] != "join")
            if is_attention:
                attentions[-1] = max(attentions[-1], depths[int(step[1])])
        elif is_attention := " = cached_attention" in line:
            attentions.append(0)
    return attentions[-1] - attentions[-2]


def dump_of_a_step(binary: Path, model: object) -> str:
    """With no GPU the command fails once it has printed the program, which is for an H100."""
    flags = ["--target", "cuda", "--tokens", "1", "--max-new-tokens", "1", "--dump", "tiles"]
    return subprocess.run(
        [binary, "generate", str(model), *flags], capture_output=True, text=True
    ).stdout


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def show_loop(loop: HotLoop, compares: bool) -> None:
    line = f"  {loop.kind:18} {loop.size:11} {loop.precision:5} {len(loop.code):5}"
    line += f" {count(loop.code, 'HMMA'):8} {loop.local_accesses:5}"
    line += f" {loop.divisions:9} {loop.block_barriers:8}"
    if compares:
        share = len(loop.code) / RELEASED[loop.kind][loop.precision]
        is_clean = loop.local_accesses + loop.divisions + loop.block_barriers == 0
        is_met = share <= 1 / 3 and (is_clean or "attention" in loop.kind)
        line += f"  {share:.2f}"
        is_usual = loop.size != "any layout"
        line += f"; target 1/3: {verdict(is_met)}" if is_usual else "; no target"
    print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, nargs="?", default=ROOT / "build/release/tilewright")
    parser.add_argument("--machine", default="sm_90", help="whose loops to count")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        sys.exit(f"there is no {arguments.binary}: run scripts/build")

    print("The resident kernel, for each thread")
    machines = resources(arguments.binary)
    for machine, registers, local_bytes in machines:
        print(f"  {machine:7} {registers} registers, {local_bytes} bytes of local memory")
    if arguments.machine not in [machine for machine, *_ in machines]:
        sys.exit(f"it has no code for {arguments.machine}")

    compares = arguments.machine == "sm_90"
    heading = f"{'Instructions on ' + arguments.machine:39}  all products local divisions barriers"
    print(heading + ("  share of 139b040's" if compares else ""))
    for loop in hot_loops(arguments.binary, arguments.machine):
        show_loop(loop, compares)

    print("Edges between multiprocessors on a decoder layer's critical path, at most")
    for model in ("smollm2-135m", "qwen3-0.6b", "llama-3.2-1b"):
        edges = longest_chain_in_a_layer(dump_of_a_step(arguments.binary, f"builtin:{model}"))
        print(
            f"  {model:13} {edges}; target {EDGES_IN_A_LAYER}: {verdict(edges <= EDGES_IN_A_LAYER)}"
        )


if __name__ == "__main__":
    main()
