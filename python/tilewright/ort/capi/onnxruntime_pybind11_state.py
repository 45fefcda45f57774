"""Each of ONNX Runtime's exceptions is tilewright's one."""

from tilewright import Error

Fail = InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = RuntimeException = Error
NotImplemented = Error
