"""Fails, with the reason, unless this Python can run the checkout's build on an AMD GPU."""

import importlib.util
import platform
import sys

if sys.version_info < (3, 12):
    sys.exit(f"{sys.executable} is Python {platform.python_version()}")
needed = ("torch", "pytest", "hypothesis", "transformers", "timm")
if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}")
torch = importlib.import_module("torch")
if not torch.version.hip:
    sys.exit(f"PyTorch {torch.__version__} is not a ROCm build")
if not torch.cuda.is_available():
    sys.exit("PyTorch finds no GPU")
