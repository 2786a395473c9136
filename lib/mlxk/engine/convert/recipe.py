"""The settings of a conversion, and the name that they give its result."""

from dataclasses import asdict, dataclass

from mlxk.core.errors import Failure

BITS = (2, 3, 4, 5, 6, 8)
GROUP_SIZES = (32, 64, 128)
DTYPES = ("float16", "bfloat16", "float32")
MIXES = ("mixed_2_6", "mixed_3_4", "mixed_3_6", "mixed_4_6")
MODES = {"affine": (4, 64), "mxfp4": (4, 32), "nvfp4": (4, 16), "mxfp8": (8, 32)}
"""Each mode's bits and group size. Only affine has a choice."""


@dataclass(frozen=True)
class Recipe:
    """`bits`, `group_size` and `mode` are all set or all None. A `mix` has its lowest in `bits`."""

    bits: int | None = None
    group_size: int | None = None
    mode: str | None = None
    mix: str | None = None
    dtype: str | None = None
    dequantize: bool = False
    repair_index: bool = False

    def completed(self) -> "Recipe":
        """Fill in the defaults. Settings that contradict each other are a usage error."""
        quantizes = bool(self.bits or self.mode or self.mix)
        if self.group_size and not quantizes:
            raise Failure("usage", "--group-size needs --quantize, --mode or --recipe")
        if self.repair_index and (quantizes or self.dequantize or self.dtype):
            raise Failure("usage", "every conversion writes a new index; drop --repair-index")
        if self.dequantize and quantizes:
            raise Failure("usage", "quantizing dequantizes first by itself; drop --dequantize")
        if not quantizes:
            return self
        mode = self.mode or "affine"
        if self.mix and (self.bits or mode != "affine"):
            raise Failure("usage", "--recipe sets the bits and the mode; give it without them")
        bits = int(self.mix.split("_")[1]) if self.mix else self.bits or MODES[mode][0]
        group_size = self.group_size or MODES[mode][1]
        if mode == "affine" and group_size not in GROUP_SIZES:
            raise Failure("usage", "--group-size must be 32, 64 or 128")
        if mode != "affine" and (bits, group_size) != MODES[mode]:
            fixed = "{} bits in groups of {}".format(*MODES[mode])
            raise Failure("usage", f"--mode {mode} is always {fixed}; give it alone")
        return Recipe(bits, group_size, mode, self.mix, self.dtype)

    def settings(self) -> dict[str, object]:
        """Return the settings as a workspace's manifest records them."""
        fields = asdict(self)
        fields["recipe"] = fields.pop("mix")
        return {name: value for name, value in fields.items() if value}

    def suffix(self) -> str:
        """Return the ending that tells this conversion's result from any other's."""
        affine = self.mode == "affine"
        parts = (
            self.mix or (f"{self.bits}bit" if affine else self.mode),
            affine and self.group_size != MODES["affine"][1] and f"g{self.group_size}",
            self.dequantize and "dequantized",
            self.dtype,
            self.repair_index and "repaired",
        )
        return "-".join(part for part in parts if part) or "mlx"
