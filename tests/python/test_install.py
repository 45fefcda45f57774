"""What `pip install` and `cmake --install` leave, used from outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import BINARY, ROOT
from encoders import TEXTS, recorded, write_encoder
from models import encoder, onnx_runtime
from servers import serving

BUILD = ROOT / "build/release"
FEED = {"input_ids": np.array([[4, 0, 2]]), "attention_mask": np.array([[1, 1, 1]])}


def call(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def configured(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def assert_printed(text, wanted):
    np.testing.assert_allclose(np.array(text.split(), float), np.ravel(wanted), atol=1e-4)


@pytest.fixture
def states(tmp_path, monkeypatch):
    """Moves to a folder with model.onnx, and gives what that makes of FEED."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    onnx.save(encoder(), "model.onnx")
    return onnx_runtime(encoder(), FEED)["states_out0"]


def test_cmake_package(tmp_path, states):
    call("cmake", "--install", BUILD, "--prefix", "staged")
    prefix = Path("staged").rename(tmp_path / "moved")
    compiler = f"-DCMAKE_CXX_COMPILER={configured('CMAKE_CXX_COMPILER')}"
    project = ROOT / "tests/session/package"
    call("cmake", "-GNinja", "-S", project, "-B", "b", f"-DCMAKE_PREFIX_PATH={prefix}", compiler)
    call("ninja", "-C", "b")

    used = call("ninja", "-C", "b", "-t", "deps") + call("ninja", "-C", "b", "-t", "commands")
    assert "tilewright/session.h" in used
    assert not re.findall(r"protobuf|onnx|\bfmt|hwy|nlohmann|flatbuffers|openmp|gomp", used)

    assert_printed(call("b/together", "model.onnx"), [states, states])
    assert call("b/together", "absent.onnx", status=1).startswith("refused: ")
    assert_printed(call("b/example/encode", "model.onnx", "cpu", "4", "0", "2"), states[0, 0])
    assert call(prefix / "bin/tilewright", "--version") == call(BINARY, "--version")
    assert "Apache License" in (prefix / "share/doc/tilewright/LICENSE").read_text()


def test_missing_libraries_are_named_together(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "Protobuf")]
    message = call("cmake", "-S", ROOT, "-B", tmp_path, *hidden, status=1)
    assert "apt-get install libhwy-dev libprotobuf-dev\n" in message


def test_wheel(tmp_path, states):
    # At the same depth and with the same flags as the build under test, ccache has every object.
    settings = ("CMAKE_CXX_COMPILER", "CMAKE_CXX_FLAGS", "TILEWRIGHT_WERROR")
    flags = [f"-Ccmake.define.{name}={configured(name)}" for name in settings]
    call(ROOT / "scripts/wheel", *flags, env=os.environ | {"WHEEL_FOLDER": str(tmp_path)})
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps"]
    (wheel,) = tmp_path.glob("tilewright-*.whl")
    names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert {"tilewright", "py.typed", "_native.pyi", "LICENSE", "backend.py", "_values.py"} < names
    assert all(name.startswith("tilewright") for name in zipfile.ZipFile(wheel).namelist())
    assert not [name for name in names if re.search(r"cuda|\.(a|h|cuh|cmake)$", name)]

    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    call(*pip, "--python", python, "install", *offline, wheel)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "others.pth").write_text(str(Path(np.__file__).parents[1]))
    for binary in [
        *packages.glob("tilewright/_native*.so"),
        packages / "tilewright.scripts/tilewright",
    ]:
        found = re.findall(r"(\S+) => (\S+)", call("ldd", binary))
        outside = {name.split(".")[0] for name, path in found if "tilewright.libs" not in path}
        assert outside <= {
            "libc",
            "libgcc_s",
            "libm",
            "libstdc++",
            "libz",
        }  # Every Linux has these.

    assert (tmp_path / "env/bin/tilewright-chat").exists()
    write_encoder(tmp_path / "embedder")
    with serving(tmp_path, "embedder", command=["env/bin/tilewright-serve"], env=None) as server:
        (found,) = server.client.embeddings.create(model="embedder", input=TEXTS[1]).data
    np.testing.assert_allclose(found.embedding, recorded("Bert embeds")["results"][1], atol=5e-5)
    version = call(python, "-c", "import tilewright; print('tilewright', tilewright.__version__)")
    assert call("env/bin/tilewright", "--version") == version == call(BINARY, "--version")
    assert wheel.name.startswith("-".join(version.split()))
    dimensions = ["--dim", "batch=1", "--dim", "sequence=3"]
    call("env/bin/tilewright", "run", "model.onnx", *dimensions, "--tiles", "16", "--check")
    on_cuda = ["run", "model.onnx", *dimensions, "--target", "cuda"]
    hidden = {"status": 1, "env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    assert call("env/bin/tilewright", *on_cuda, **hidden) == call(BINARY, *on_cuda, **hidden)
    call("env/bin/tilewright-sweep", "model.onnx", *dimensions, "--vary", "tiles=16", "-o", "sweep")
    assert "<svg" in (tmp_path / "sweep/index.html").read_text()
    Path("user.py").write_text(
        "import numpy as np\n"
        "import tilewright\n"
        "feed = {'input_ids': np.array([[4, 0, 2]]), 'attention_mask': np.ones((1, 3), int)}\n"
        "for session in (\n"
        "    tilewright.InferenceSession('model.onnx', tiles=16),\n"
        "    tilewright.InferenceSession('model.onnx', target='cpu'),\n"
        "):\n"
        "    print(*session.run(None, feed)[0].ravel(), *session.run(feed)[0].ravel())\n"
    )
    assert_printed(call(python, "user.py"), [states] * 4)

    beside = "import onnx, onnxruntime, tilewright.backend, tilewright.ort, user"
    assert_printed(call(python, "-c", beside), [states] * 4)

    Path("mistaken.py").write_text("import tilewright\ntilewright.InferenceSession(3)\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python]
    checked = subprocess.run([*mypy, "user.py", "mistaken.py"], capture_output=True, text=True)
    assert re.findall(r"^(\S+) error", checked.stdout, re.M) == ["mistaken.py:2:"], checked.stdout
