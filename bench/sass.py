"""Reads NVIDIA's machine code (SASS) as cuobjdump prints it, and finds its loops."""

import re
from collections import defaultdict
from dataclasses import dataclass

INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]+)\*/\s+(@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);", re.M)
NEVER_GOES_ON = ("BRA", "BRX", "EXIT", "RET")


@dataclass(frozen=True)
class Instruction:
    address: int
    is_predicated: bool
    opcode: str
    operands: str

    @property
    def target(self) -> int | None:
        return int(self.operands.split()[-1], 16) if self.opcode.startswith("BRA") else None

    @property
    def may_go_on(self) -> bool:
        # A branch may also have its condition among its operands.
        is_conditional = self.is_predicated or (self.target is not None and "," in self.operands)
        return is_conditional or not self.opcode.startswith(NEVER_GOES_ON)


Loop = frozenset[Instruction]


def functions_in(listing: str) -> dict[str, list[Instruction]]:
    """By mangled name."""
    _, *parts = re.split(r"Function : (\S+)", listing)
    return {
        name: [
            Instruction(int(address, 16), bool(predicate), opcode, operands.strip())
            for address, predicate, opcode, operands in INSTRUCTION.findall(text)
        ]
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def loops_in(code: list[Instruction]) -> list[Loop]:
    """Each natural loop, with its inner loops and with blocks that were moved out of line."""
    index_at = {instruction.address: i for i, instruction in enumerate(code)}
    comes_from: dict[int, list[int]] = defaultdict(list)
    for i, instruction in enumerate(code):
        if instruction.may_go_on:
            comes_from[i + 1].append(i)
        if instruction.target is not None:
            comes_from[index_at[instruction.target]].append(i)

    def body(head: int, tail: int) -> set[int]:
        """Empty if the tail can be reached without the head, since that is no loop."""
        found, pending = {head}, [tail]
        while pending:
            if (i := pending.pop()) not in found:
                if not comes_from[i]:
                    return set()
                found.add(i)
                pending += comes_from[i]
        return found

    by_head: dict[int, set[int]] = defaultdict(set)
    for tail, instruction in enumerate(code):
        if instruction.target is not None and (head := index_at[instruction.target]) <= tail:
            by_head[head] |= body(head, tail)
    return [frozenset(code[i] for i in found) for _, found in sorted(by_head.items()) if found]


def count(loop: Loop, opcodes: str) -> int:
    """Of the instructions whose opcode starts with a match of this regular expression."""
    return sum(bool(re.match(opcodes, instruction.opcode)) for instruction in loop)
