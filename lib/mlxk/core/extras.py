"""Checks whether an optional extra is installed, and says how to install it."""

import sys
from functools import cache
from importlib.util import find_spec
from typing import Literal

from mlxk.core.errors import Failure

Extra = Literal["vision", "audio", "embed", "serve", "documents"]

_MODULES: dict[Extra, tuple[str, ...]] = {
    "vision": ("mlx_vlm", "pillow_heif"),
    "audio": ("mlx_whisper", "av"),
    "embed": ("mlx_vlm",),
    "serve": ("fastapi", "uvicorn", "python_multipart", "prometheus_client"),
    "documents": ("semantic_text_splitter", "pypdfium2", "mammoth", "markdownify", "html5lib"),
}


@cache
def has_extra(extra: Extra) -> bool:
    return all(find_spec(module) for module in _MODULES[extra])


def require_extra(extra: Extra) -> None:
    if not has_extra(extra):
        raise Failure("unsupported_model", missing_extra(extra))


@cache
def missing_extra(extra: Extra) -> str:
    """Say what is missing, with a command that installs it into this very environment."""
    import shlex
    import shutil

    python = shlex.quote(sys.executable)
    steps, uv = [], "uv"
    if not shutil.which("uv"):
        if not find_spec("pip"):
            steps.append(f"{python} -m ensurepip")
        steps.append(f"{python} -m pip install uv")
        uv = f"{python} -m uv"
    # pip cannot leave out the torch that mlx-whisper declares and never imports; uv can.
    steps.append(f"echo torch | {uv} pip install --python {python} --excludes - 'mlxk[{extra}]'")
    return f"the {extra} extra is not installed; run: {' && '.join(steps)}"
