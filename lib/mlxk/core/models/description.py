"""The former home of mlxk.operations.describe, kept until its importers have moved."""

from mlxk.operations.describe import Model, describe_anyway, timestamp

__all__ = ["Model", "describe_anyway", "timestamp"]
