"""The one execution provider, and its options."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._arguments import choose
from .._native import Error

PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None

_PRECISIONS = {name: name for name in ("f32", "bf16", "int8")}
_SWITCH = {"0": False, "1": True, "false": False, "true": True, "False": False, "True": True}
# Clients pass these to ONNX Runtime's CPU provider. They decide no result.
_TUNING_KEYS = ("arena_extend_strategy", "device_id", "enable_cpu_mem_arena", "use_arena")


def _pairs(providers: Providers, provider_options: ProviderOptions) -> list[Any]:
    """Turns both spellings into (name, options) pairs, which are not yet checked."""
    listed = [providers] if isinstance(providers, str) else list(providers or [PROVIDER])
    if not provider_options:
        return [(each, {}) if isinstance(each, str) else each for each in listed]
    if not isinstance(provider_options, Sequence) or len(provider_options) != len(listed):
        raise Error(
            f"provider_options is {provider_options!r}, "
            f"but must be a list with one dict for each of {listed!r}"
        )
    if not all(isinstance(each, str) for each in listed):
        raise Error("providers must hold only names when provider_options is given")
    return list(zip(listed, provider_options, strict=True))


def cpu_options(providers: Providers, provider_options: ProviderOptions) -> dict[str, str]:
    """The CPU provider's options, as strings. It warns of providers that will not be used."""
    found = None
    for pair in _pairs(providers, provider_options):
        match pair:
            case (str(name), Mapping()) if name != PROVIDER:
                message = f"provider {name!r} is not available, so {PROVIDER!r} runs"
                warnings.warn(message, stacklevel=3)
            case (str(), Mapping() as options) if found is None:
                found = {str(key): str(value) for key, value in options.items()}
            case (str(name), Mapping()):
                warnings.warn(f"provider {name!r} is listed again, which is ignored", stacklevel=3)
            case _:
                raise Error(f"a provider must be a name or a (name, dict) pair, not {pair!r}")
    return found or {}


def session_arguments(options: Mapping[str, str]) -> dict[str, Any]:
    """What the CPU provider's options mean to tilewright.InferenceSession."""
    arguments = {
        "precision": choose("precision", options.get("precision", "f32"), _PRECISIONS),
        "skip_padding": choose("skip_padding", options.get("skip_padding", "0"), _SWITCH),
    }
    for key in options:
        if key not in arguments and key not in _TUNING_KEYS:
            raise Error(f"{PROVIDER} has no option {key!r}; it has 'precision' and 'skip_padding'")
    return arguments
