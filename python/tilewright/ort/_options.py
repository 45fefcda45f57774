"""SessionOptions and RunOptions."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from .._native import Error, StopFlag


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# The starts of keys that steer threads, memory or rewrites, and so decide no result.
_TUNING_KEYS = (
    "memory.",
    "mlas.",
    "optimization.",
    "session.disable_",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.use_",
)


def refuse(what: str) -> NoReturn:
    raise Error(f"tilewright.ort does not support {what}")


def _checked_key(key: str, value: str) -> str:
    if not key.startswith(_TUNING_KEYS) and (key, value) != ("session.load_model_format", "ONNX"):
        refuse(f"the configuration entry {key!r}")
    return key


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    """A session refuses any."""

    # These do nothing.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[_checked_key(key, value)] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions has no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, *_: object) -> NoReturn:
        refuse("overriding a dimension by its denotation; override it by name")

    def add_initializer(self, *_: object) -> NoReturn:
        refuse("replacing a model's weights")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, *_: object) -> NoReturn:
        refuse("custom operators")


@dataclass(slots=True)
class RunOptions:
    # These do nothing.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _stop: StopFlag = field(default_factory=StopFlag, init=False)

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, ends each run that has these options."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[_checked_key(key, value)] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"RunOptions has no entry {key!r}")
        return self._entries[key]

    def add_active_adapter(self, *_: object) -> NoReturn:
        refuse("LoRA adapters")
