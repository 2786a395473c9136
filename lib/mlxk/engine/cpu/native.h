/* What the C files share. See __init__.py. */

/* Call `part(job, 0)` up to `part(job, count - 1)`, on whichever threads are free. */
void mlxk_share(void (*part)(const void *job, int index), const void *job, int count);

/* How many threads `mlxk_share` has, the caller's included. */
extern int mlxk_threads;

/* Apply row kernel number `kernel` to the `m` rows of `c`, each `n` long. */
void mlxk_rows(int kernel, int m, int n, const float *a, const float *b, float scalar, float *c);

static inline int least(int x, int y) { return x < y ? x : y; }
