"""What clients import from ONNX Runtime's tools for quantising and optimising files.

Optimum imports the tools even to run a model, and builds default settings from the enums. So the
enums are real, and each tool is a name that refuses to be called.
"""

from enum import Enum
from typing import NoReturn

from ._options import refuse
from ._type_helper import TypeHelper

CalibrationMethod = Enum("CalibrationMethod", "MinMax Entropy Percentile Distribution", start=0)
QuantFormat = Enum("QuantFormat", "QOperator QDQ", start=0)
QuantizationMode = Enum("QuantizationMode", "IntegerOps QLinearOps", start=0)
QuantType = Enum("QuantType", "QInt8 QUInt8 QFLOAT8E4M3FN QInt16 QUInt16 QInt4 QUInt4", start=0)


def _refusing(job: str, names: tuple[str, ...]) -> dict[str, object]:
    """Each is a class, since clients also derive from these names and annotate with them."""

    def tool(name: str) -> type:
        def call(*_: object, **__: object) -> NoReturn:
            refuse(f"{job} ({name}); use ONNX Runtime for that, in a process without install()")

        # Optimum makes its FusionOptions with the static method `parse`.
        return type(name, (), {"__new__": call, "parse": call})

    return {name: tool(name) for name in names}


def _quantising(*names: str) -> dict[str, object]:
    return _refusing("quantising a model file", names)


def _optimising(*names: str) -> dict[str, object]:
    return _refusing("optimising a model file", names)


_CALIBRATE = {
    "CalibrationMethod": CalibrationMethod,
    **_quantising("CalibraterBase", "CalibrationDataReader", "create_calibrator"),
}

# The contents of each module under `onnxruntime`. A package comes before its modules.
MODULES: dict[str, dict[str, object]] = {
    "quantization": {
        "QuantFormat": QuantFormat,
        "QuantizationMode": QuantizationMode,
        "QuantType": QuantType,
        **_CALIBRATE,
        **_quantising("quant_pre_process", "quantize", "quantize_dynamic", "quantize_static"),
    },
    "quantization.calibrate": _CALIBRATE,
    "quantization.onnx_quantizer": _quantising("ONNXQuantizer"),
    "quantization.qdq_quantizer": _quantising("QDQQuantizer"),
    # These list the operators that can be quantised.
    "quantization.registry": {
        "IntegerOpsRegistry": {},
        "QDQRegistry": {},
        "QLinearOpsRegistry": {},
    },
    "transformers": {},
    "transformers.fusion_options": _optimising("FusionOptions"),
    "transformers.io_binding_helper": {"TypeHelper": TypeHelper},
    "transformers.onnx_model": _optimising("OnnxModel"),
    "transformers.onnx_model_bert": _optimising("BertOnnxModel"),
    "transformers.optimizer": _optimising("optimize_model"),
}
