"""Which safetensors files load. The safetensors library gives the same verdict on each."""

import json
import struct

import numpy as np
import pytest

import tilewright
from checkpoints import RECORDED_ROWS, TEXT, recorded, write_folder


def extra(dtype="U8", shape=(4,), first=0, end=4, more=None):
    """Adds a tensor that nothing reads, at offsets from the end of the others, and `more` bytes."""

    def edit(header, data):
        offsets = [len(data) + first, len(data) + end]
        entry = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        return header | {"extra": entry}, data + bytes(end if more is None else more)

    return edit


def as_text(before=b"", after=b""):
    return lambda header, data: (before + json.dumps(header).encode() + after, data)


def metadata(value):
    return lambda header, data: (header | {"__metadata__": value}, data)


def same_bytes(header, data):
    return header | {"extra": header["lm_head.weight"]}, data


TAKEN = {
    "any_order": lambda header, data: (dict(reversed(header.items())), data),
    "padded_header": as_text(b" ", b"   \n"),
    "null_metadata": metadata(None),
    "scalar": extra("F32", []),
    "six_bits": extra("F6_E2M3", [4], end=3),
    "complex": extra("C64", [1], end=8),
    "many_axes": extra(shape=[1] * 20 + [4]),
    "empty_with_a_huge_axis": extra(shape=[0, 2**63], end=0),
}
REFUSED = {
    "same_bytes": (same_bytes, "overlaps"),
    "overlap": (extra(first=-1, end=3), "'extra' overlaps"),
    "empty_inside_another": (extra(shape=[0], first=-2, end=-2, more=0), "'extra' overlaps"),
    "hole": (extra(first=2, end=6), "2 bytes before 'extra' belong to no tensor"),
    "trailing_bytes": (extra(more=7), "last 3 bytes belong to no tensor"),
    "cut_short": (extra(more=3), "cut short within 'extra'"),
    "backwards": (extra(first=4, end=0), "must be a start and an end"),
    "wrong_size": (extra("F32", [2]), "2 values of F32, but has 4 bytes"),
    "half_a_byte": (extra("F4", [3], end=1), "3 values of F4"),
    "unknown_type": (extra("F24"), "F24. is unknown"),
    "fraction": (extra(shape=[4.0]), "'shape' must be a list of integers"),
    "negative": (extra(shape=[-2, -2]), "'shape' must be a list of integers"),
    "overflow": (extra(shape=[2**32, 2**32], end=0), "too large"),
    "number_in_metadata": (metadata({"step": 1}), "'__metadata__' is not an object of texts"),
    "byte_order_mark": (as_text(before=b"\xef\xbb\xbf"), "not JSON"),
    "zeros_after_the_header": (as_text(after=b"\0"), "not JSON"),
}


def edited(folder, edit):
    path = write_folder(folder) / "model.safetensors"
    whole = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", whole)[0]
    header, data = edit(json.loads(whole[8:start]), whole[start:])
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


@pytest.mark.parametrize("name", TAKEN)
def test_an_unusual_file_loads(tmp_path, name):
    logits = tilewright.Generator(edited(tmp_path, TAKEN[name])).logits(TEXT)
    np.testing.assert_allclose(logits[RECORDED_ROWS], recorded("llama")["logits"], atol=1e-4)


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_breaks_the_format_is_refused(tmp_path, name):
    edit, message = REFUSED[name]
    with pytest.raises(tilewright.Error, match=f"model.safetensors' is damaged: .*{message}"):
        tilewright.Generator(edited(tmp_path, edit))
