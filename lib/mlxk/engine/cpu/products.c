/* MLX's float32 matrix products, cut into parts for single-threaded OpenBLAS.
 *
 * libmlx imports cblas_sgemm, and SciPy's OpenBLAS exports it under a prefix. This library exports
 * the plain name.
 */

#include <stdlib.h>

#include "native.h"

enum { ROW_MAJOR = 101, NO_TRANS = 111, TRANS = 112 };

/* With AVX-512, OpenBLAS does a product of up to this many multiplications without first copying
 * the weights into its own layout. For a few rows that copy costs more than the product. */
enum { SMALL_PRODUCT = 1000000, FEW_ROWS = 64, SLICE = 48 };

typedef void sgemm(int, int, int, int, int, int, float, const float *, int, const float *, int,
                   float, float *, int);
typedef void sgemv(int, int, int, int, float, const float *, int, const float *, int, float,
                   float *, int);

static sgemm *gemm;
static sgemv *gemv;
static int has_small_kernels;

void mlxk_bind_blas(sgemm *matrix_matrix, sgemv *matrix_vector, int small_kernels)
{
    gemm = matrix_matrix;
    gemv = matrix_vector;
    has_small_kernels = small_kernels;
}

/* A part is `rows` by `columns` of c, computed `slice` columns at a time. */
struct product {
    int trans_a, trans_b, m, n, k, lda, ldb, ldc;
    float alpha, beta;
    const float *a, *b;
    float *c;
    int rows, columns, slice;
};

static void multiply(const struct product *p, long row, long column, int m, int n)
{
    const float *a = p->a + row * (p->trans_a == TRANS ? 1 : p->lda);
    const float *b = p->b + column * (p->trans_b == TRANS ? p->ldb : 1);
    float *c = p->c + row * p->ldc + column;
    int step = p->trans_a == TRANS ? p->lda : 1;
    if (m > 1)
        gemm(ROW_MAJOR, p->trans_a, p->trans_b, m, n, p->k, p->alpha, a, p->lda, b, p->ldb,
             p->beta, c, p->ldc);
    else if (p->trans_b == TRANS)
        gemv(ROW_MAJOR, NO_TRANS, n, p->k, p->alpha, b, p->ldb, a, step, p->beta, c, 1);
    else
        gemv(ROW_MAJOR, TRANS, p->k, n, p->alpha, b, p->ldb, a, step, p->beta, c, 1);
}

static int pieces(int length, int size) { return (length + size - 1) / size; }

static void part(const void *job, int index)
{
    const struct product *p = job;
    int across = pieces(p->n, p->columns);
    int row = index / across * p->rows, first = index % across * p->columns;
    int end = least(first + p->columns, p->n);
    for (int column = first; column < end; column += p->slice)
        multiply(p, row, column, least(p->rows, p->m - row), least(p->slice, end - column));
}

static int share_of(int length, int parts) { return pieces(pieces(length, parts), SLICE) * SLICE; }

/* The small kernel that is fastest beyond a handful of rows wants them as columns. */
static float *transpose_a(struct product *p)
{
    int height = pieces(p->m, 16) * 16;
    float *copy = aligned_alloc(64, sizeof(float) * height * p->k);
    if (!copy)
        return 0;
    for (long column = 0; column < p->k; column++)
        for (long row = 0; row < p->m; row++)
            copy[column * height + row] = p->a[row * p->lda + column];
    p->a = copy, p->lda = height, p->trans_a = TRANS;
    return copy;
}

static void compute(struct product p)
{
    float *copy = 0;
    long weights = (long)p.n * p.k;
    int small = least(SLICE, SMALL_PRODUCT / p.m / p.k / 6 * 6);
    int sliced = has_small_kernels && p.trans_a == NO_TRANS && p.trans_b == TRANS && p.m > 1 &&
                 p.m <= FEW_ROWS && p.n > 4 * SLICE && small;
    /* Each part of a general product copies the other operand again, so those are few. */
    int parts = mlxk_threads * (sliced || p.m == 1 ? 8 : weights * p.m > 1 << 30 ? 2 : 1);
    if (mlxk_threads == 1 || weights * (p.m + 16) < 1 << 20)
        parts = 1;
    p.rows = p.m > p.n ? share_of(p.m, parts) : p.m;
    p.slice = p.columns = p.m > p.n ? p.n : share_of(p.n, parts);
    if (sliced) {
        p.slice = small;
        copy = p.m > 8 ? transpose_a(&p) : 0;
    }
    mlxk_share(part, &p, pieces(p.m, p.rows) * pieces(p.n, p.columns));
    free(copy);
}

void cblas_sgemm(int order, int trans_a, int trans_b, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc)
{
    if (order != ROW_MAJOR || !m || !n || !k)
        gemm(order, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    else if (k == 1 && alpha <= -0x1p100f) /* no product, but a call from operators.py */
        mlxk_rows((int)(alpha / -0x1p100f) - 1, m, n, a, b, beta, c);
    else
        compute((struct product){trans_a, trans_b, m, n, k, lda, ldb, ldc, alpha, beta, a, b, c});
}
