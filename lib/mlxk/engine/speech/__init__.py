"""Speech to text with mlx-whisper's model, tokenizer and decoder.

That package's own `__init__` imports numba, SciPy and the hub client, which takes longer than a
short transcript. Its modules work without it, so the package is registered here without running it.
"""

import sys
from importlib.util import find_spec, module_from_spec

if "mlx_whisper" not in sys.modules and (_spec := find_spec("mlx_whisper")):
    sys.modules["mlx_whisper"] = module_from_spec(_spec)
