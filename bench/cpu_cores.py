"""How much parallelism there is for 32 cores, and whether one core's tasks predict two cores' time.

Export the models as docs/figures.md says, and download SmolLM2-1.7B-Instruct into a folder:

build/venv/bin/python bench/cpu_cores.py build/models FOLDER
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from common import Report, tilewright, verdict

LEAST_PARALLELISM = 24
ROUNDS = 5


def with_report(*arguments: object) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        return tilewright(*arguments, "--report", Path(folder) / "report.html")


def encoder(folder: Path) -> list[object]:
    return ["run", folder / "model.onnx", "--inputs", folder / "inputs", "--target", "cpu"]


def check_prediction(folder: Path) -> None:
    shares = []
    for _ in range(ROUNDS):
        on_one = with_report(*encoder(folder), "--threads", 1, "--runs", 3, "--no-advice")
        (predicted,) = (each["seconds"] for each in on_one["predicted"] if each["cores"] == 2)
        shares.append(predicted / tilewright(*encoder(folder), "--runs", 7)["run_seconds"])
    print(
        f"{folder.name}: predicted time on two cores over the measured one: "
        f"{statistics.median(shares):.2f}, from {min(shares):.2f} to {max(shares):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("decoder", type=Path)
    arguments = parser.parse_args()
    bert = arguments.models / "bert-base"
    prompt = ",".join(map(str, range(1000, 3046)))  # So that the last step has 2,048 tokens.
    step = ["generate", arguments.decoder, "--tokens", prompt, "--max-new-tokens", 3]
    step += ["--no-speculation", "--ignore-eos"]
    for title, command in (("BERT-base", [*encoder(bert), "--no-advice"]), ("A step", step)):
        found = with_report(*command, "--threads", 32)["parallelism"]
        print(f"{title}: parallelism {verdict(found, LEAST_PARALLELISM)}", flush=True)
    for name in ("bert-base", "vit-base"):
        check_prediction(arguments.models / name)


if __name__ == "__main__":
    main()
