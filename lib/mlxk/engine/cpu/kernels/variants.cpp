// Finds out which of the compiled variants of the kernels this processor can run.

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "kernels.h"

namespace mlxk {

// setup.py compiles kernels.cpp once under each of these names.
extern const Kernels portable, avx2, avx512, avx512_vnni, avx512_bf16, neon, neon_dotprod;

const Kernels* const* variants() {
  static const Kernels* found[8];
  [[maybe_unused]] static const bool searched = [] {
    const Kernels** next = found;
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    bool has_avx2 = HAS("avx2") && HAS("fma") && HAS("f16c");
    bool has_avx512 = has_avx2 && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
    if (has_avx512 && HAS("avx512vnni") && HAS("avx512bf16")) *next++ = &avx512_bf16;
    if (has_avx512 && HAS("avx512vnni")) *next++ = &avx512_vnni;
    if (has_avx512) *next++ = &avx512;
    if (has_avx2) *next++ = &avx2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) *next++ = &neon_dotprod;
    *next++ = &neon;
#endif
    *next = &portable;
    return true;
  }();
  return found;
}

}  // namespace mlxk
