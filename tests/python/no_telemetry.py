"""Switches off the peers' reports of their use. They read this as they load, so import it first."""

import os

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
