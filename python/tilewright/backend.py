"""An onnx.backend, on the cpu target. It needs the onnx package."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._native import Error
from ._session import InferenceSession

Model = onnx.ModelProto | str | os.PathLike[str] | bytes
_NEWEST_OPSET = 29


class TilewrightRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are arrays by name, arrays in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            names = [each.name for each in self.session.get_inputs()]
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise Error(f"the model takes {len(names)} inputs, but was given {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        declared = self.session.get_outputs()
        # A session widens bfloat16, which NumPy lacks and the onnx package brings.
        bfloat16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
        outputs = [
            array.astype(bfloat16) if output.type == "tensor(bfloat16)" else array
            for output, array in zip(declared, self.session.run(inputs), strict=True)
        ]
        return base.namedtupledict("Outputs", [output.name for output in declared])(*outputs)


class TilewrightBackend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether it loads. A run may still refuse an attribute's value or an input."""
        try:
            cls.prepare(model, device)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: Model, device: str = "CPU", **kwargs: Any) -> TilewrightRep:
        """It takes a session's `threads` and `precision`, and ignores other keywords."""
        if not cls.supports_device(device):
            raise Error(f"device {device!r} is not supported; there is only 'CPU'")
        options = {name: kwargs[name] for name in ("threads", "precision") if name in kwargs}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return TilewrightRep(InferenceSession(source, target="cpu", **options))

    @classmethod
    def run_model(
        cls, model: Model, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """In the opset `opset_version`, by default the newest that tilewright reads."""
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", _NEWEST_OPSET))
        model = helper.make_model(
            helper.make_graph([node], "node", given, results), opset_imports=[opset]
        )
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = TilewrightBackend.is_compatible
prepare = TilewrightBackend.prepare
run_model = run = TilewrightBackend.run_model
run_node = TilewrightBackend.run_node
supports_device = TilewrightBackend.supports_device
