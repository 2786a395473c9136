"""Builds the CPU kernels of lib/mlxk/engine/cpu on Linux. Everything else is in pyproject.toml."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CPU = Path("lib/mlxk/engine/cpu")
FLAGS = ["-std=c++20", "-g0", "-pthread", "-fvisibility=hidden", "-fno-strict-aliasing"]
# The compiler must not fuse or reorder arithmetic, or a result would depend on its batch.
KERNEL_FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-Wno-psabi"]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
VARIANTS = {
    "x86_64": {
        "avx512_bf16": [*AVX512, "-mavx512vnni", "-mavx512bf16"],
        "avx512_vnni": [*AVX512, "-mavx512vnni"],
        "avx512": AVX512,
        "avx2": AVX2,
    },
    "aarch64": {"neon_dotprod": ["-march=armv8.2-a+dotprod"], "neon": []},
}


def kernel_units(machine):
    """Each source file of `_kernels`, with its flags. kernels.cpp comes once for each variant."""
    folder, variants = CPU / "kernels", VARIANTS.get(machine, {}) | {"portable": ["-DPORTABLE"]}
    units = [(folder / "kernels.cpp", [f"-DVARIANT={name}", *f]) for name, f in variants.items()]
    units += [(folder / f"{name}.cpp", []) for name in ("variants", "pool", "blas")]
    return [(source, FLAGS + KERNEL_FLAGS + flags) for source, flags in units]


def package(name):
    return Path(find_spec(name).submodule_search_locations[0])


def primitive_units():
    nanobind = package("nanobind")
    folders = (package("mlx") / "include", nanobind / "include", nanobind / "ext/robin_map/include")
    # In MLX's domain, nanobind knows mx.array.
    flags = [*FLAGS, "-O3", "-DNB_DOMAIN=mlx", *(f"-isystem{folder}" for folder in folders)]
    return [(CPU / "primitives/module.cpp", flags), (nanobind / "src/nb_combined.cpp", flags)]


class Build(build_ext):
    """Compiles the files of an extension side by side, each with flags of its own."""

    def build_extension(self, extension):
        def compiled(number, source, flags):
            folder = f"{self.build_temp}/{extension.name}/{number}"
            return self.compiler.compile([str(source)], folder, extra_postargs=flags)[0]

        if extension.name.endswith("_kernels"):
            units, linked = kernel_units(platform.machine()), []
        else:
            # At run time both this and `_kernels` are in the process already.
            units, linked = primitive_units(), [f"-L{package('mlx') / 'lib'}", "-lmlx"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compiled, range(len(units)), *zip(*units, strict=True)))
        target, flags = self.get_ext_fullpath(extension.name), ["-pthread", *linked]
        self.compiler.link_shared_object(objects, target, extra_postargs=flags, target_lang="c++")


def extension(name):
    # Without a compiler the install still succeeds, and the engines say why they are slow.
    sources = sorted(map(str, (CPU / name).iterdir()))
    return Extension(f"mlxk.engine.cpu._{name}", sources, optional=True)


if __name__ == "__main__":
    extensions = [extension("kernels"), extension("primitives")] if sys.platform == "linux" else []
    setup(ext_modules=extensions, cmdclass={"build_ext": Build})
