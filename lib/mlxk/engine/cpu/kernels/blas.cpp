// Gives the float32 products that MLX does itself, such as convolutions, to OpenBLAS.
//
// MLX's wheel bundles the reference BLAS. libmlx imports cblas_sgemm, which SciPy's OpenBLAS
// exports under a prefix, so this library exports the plain name and is loaded first.

#include "kernels.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr int ROW_MAJOR = 101, TRANSPOSED = 112;
using Sgemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int, float,
                   float*, int);
Sgemm* openblas;

}  // namespace

EXPORT void mlxk_bind_blas(Sgemm* sgemm) { openblas = sgemm; }

// OpenBLAS runs on one thread, and the pool cuts a large product along its longer side.
EXPORT void cblas_sgemm(int order, int trans_a, int trans_b, int m, int n, int k, float alpha,
                        const float* a, int lda, const float* b, int ldb, float beta, float* c,
                        int ldc) {
  using namespace mlxk;
  if (order != ROW_MAJOR || long(m) * n * k < 1 << 20)
    return openblas(order, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
  long length = most(m, n);
  parallel(length, round_up(pieces(length, thread_count()), 48), [&](long first, long end) {
    long row = m > n ? first : 0, column = m > n ? 0 : first;
    openblas(order, trans_a, trans_b, m > n ? end - first : m, m > n ? n : end - first, k, alpha,
             a + row * (trans_a == TRANSPOSED ? 1 : lda), lda,
             b + column * (trans_b == TRANSPOSED ? ldb : 1), ldb, beta, c + row * ldc + column,
             ldc);
  });
}
