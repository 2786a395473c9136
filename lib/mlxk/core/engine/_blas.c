/* Sends MLX's float32 matrix products to OpenBLAS. See device.py.
 *
 * libmlx imports cblas_sgemm, and SciPy's OpenBLAS exports it under a prefix. This library
 * exports the plain name. It is loaded with ctypes and is no Python module.
 */

enum { ROW_MAJOR = 101, NO_TRANS = 111, TRANS = 112 };

typedef void sgemm(int, int, int, int, int, int, float, const float *, int, const float *, int,
                   float, float *, int);
typedef void sgemv(int, int, int, int, float, const float *, int, const float *, int, float,
                   float *, int);

static sgemm *gemm;
static sgemv *gemv;

void mlxk_bind_blas(sgemm *matrix_matrix, sgemv *matrix_vector)
{
    gemm = matrix_matrix;
    gemv = matrix_vector;
}

void cblas_sgemm(int order, int trans_a, int trans_b, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc)
{
    if (order != ROW_MAJOR || m != 1 || k == 0) {
        gemm(order, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
        return;
    }
    /* One row, as in decoding: gemm would first copy all the weights into its own layout. */
    int step = trans_a == NO_TRANS ? 1 : lda;
    if (trans_b == NO_TRANS)
        gemv(order, TRANS, k, n, alpha, b, ldb, a, step, beta, c, 1);
    else
        gemv(order, NO_TRANS, n, k, alpha, b, ldb, a, step, beta, c, 1);
}
