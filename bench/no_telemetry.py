"""Switches off the peers' reports of their use. They read this as they load, so import it first."""

import os
import sys

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(HF_UPDATE_DOWNLOAD_COUNTS="0")  # The datasets library would report each load.
# Without this package, OpenVINO and NNCF use stand-ins that send nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
