"""Names from a model or a command line, in a form that is safe to show."""

import re
import shlex

# Control characters, bytes that were not UTF-8, and the two others that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\udc80-\udcff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spells out each byte of whatever could steer a terminal, split a line or spoil a plot."""
    return _UNPRINTABLE.sub(
        lambda found: "".join(
            f"\\x{byte:02x}" for byte in found[0].encode(errors="surrogateescape")
        ),
        text,
    )


def shell_word(text: str) -> str:
    """Quoted so that it can be shown, and pasted into bash."""
    if not _UNPRINTABLE.search(text):
        return shlex.quote(text)
    return "$'" + printable(text.replace("\\", "\\\\").replace("'", "\\'")) + "'"
