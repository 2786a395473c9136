"""One verb a file: plain arguments in, dataclasses out, `Failure` raised. Nothing here prints.

The names below are the parts of `core` that every caller of an operation needs.
"""

from mlxk.core.errors import ErrorType, Failure, as_failure
from mlxk.core.extras import require_extra
from mlxk.core.model.keeping import Keep
from mlxk.core.model.names import ModelName
from mlxk.core.progress import Progress, notices

__all__ = [
    "ErrorType",
    "Failure",
    "Keep",
    "ModelName",
    "Progress",
    "as_failure",
    "notices",
    "require_extra",
]
