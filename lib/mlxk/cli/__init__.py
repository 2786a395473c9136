"""The runner that every tool shares, and the tools."""

import gc

# At Python's 700, collecting what the imports make takes a tenth of a short command's time.
gc.set_threshold(100_000)
