"""What the commands tilewright-chat and tilewright-serve share."""

import argparse
import sys
from typing import Any

# A model's text must not steer the terminal.
_CONTROLS = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\n"), ord("\t")})


def harmless(text: str) -> str:
    return text.translate(_CONTROLS)


def tell(message: str) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--revision", help="a branch, tag or commit on the Hub; MODEL@REVISION says the same")
    add(
        "--precision",
        choices=["f32", "f16", "fp8", "bf16", "int8", "int4"],
        help="default: the file's own on cpu, f16 on cuda and ipu21",
    )
    add("--draft", metavar="MODEL", help="a small model that guesses tokens, for MODEL to check")
    add("--no-speculation", action="store_true", help="check no guesses, not even from the text")
    add("--cache-tokens", type=int, default=0, help="the most in the cache (default: what fits)")
    add("--cache-bits", type=int, default=0, help="of each value in the cache on cpu: 8, 16 or 32")
    add(
        "--target",
        choices=["cpu", "cuda", "ipu21"],
        default="cpu",
        help="this machine's cores, its GPU, or the simulated chip",
    )
    add("--threads", type=int, default=0, help="default: every core")


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those flags but the revision, as keywords of Generator."""
    names = ("precision", "draft", "cache_tokens", "cache_bits", "target", "threads")
    return {name: getattr(arguments, name) for name in names} | {
        "speculation": not arguments.no_speculation
    }
