import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TILEWRIGHT", ROOT / "build/release/tilewright"))


class Tilewright:
    """The command, run in a scratch folder."""

    def __init__(self, folder, binary=BINARY):
        self.folder, self.binary = folder, binary

    def call(self, *args, status=0):
        done = subprocess.run(
            [self.binary, *map(str, args)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode in ((0, 1) if status is None else (status,)), done.stderr
        assert "internal error" not in done.stderr, done.stderr
        return done

    def json(self, *args):
        return json.loads(self.call(*args, "--json").stdout)

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())

    def refuses(self, *args):
        return self.call(*args, status=1).stderr

    def save(self, model, inputs=None):
        """Writes a model and its inputs, and returns the arguments that name them."""
        onnx.save(model, self.folder / "model.onnx")
        (self.folder / "in").mkdir(exist_ok=True)
        for name, value in (inputs or {}).items():
            np.save(self.folder / "in" / f"{name}.npy", value)
        return ["model.onnx", "--inputs", "in"] if inputs else ["model.onnx"]

    def run(self, *args):
        """Returns the outputs by name, and the report."""
        report = self.json("run", *args, "--outputs", "out")
        return {path.stem: np.load(path) for path in (self.folder / "out").iterdir()}, report
