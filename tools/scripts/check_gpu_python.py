"""Fails, with the reason, unless this Python can run braze's tests and benchmarks on a GPU."""

import importlib.util
import platform
import sys

NEEDED = ("torch", "pytest", "hypothesis", "expecttest", "transformers", "timm")
OLDEST_PYTORCH = "2.11"


def check_python() -> None:
    if sys.version_info < (3, 12):
        sys.exit(f"{sys.executable} is Python {platform.python_version()}, not 3.12 or later")


def check_modules(*more: str) -> None:
    if missing := [m for m in (*NEEDED, *more) if importlib.util.find_spec(m) is None]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}")
    if (release := importlib.import_module("torch").__version__) < OLDEST_PYTORCH:
        sys.exit(f"PyTorch is {release}, not {OLDEST_PYTORCH} or later")


def check_gpu() -> None:
    torch = importlib.import_module("torch")
    if not (torch.version.cuda or torch.version.hip):
        sys.exit(f"PyTorch {torch.__version__} is neither a CUDA nor a ROCm build")
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU")


if __name__ == "__main__":
    check_python()
    check_modules()
    check_gpu()
