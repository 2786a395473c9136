/* Element-wise work on the rows of a matrix, in loops that the compiler vectorises.
 *
 * A kernel changes the row `x` in place. It is given a number of that row's own, a vector as long
 * as the row, and a number for all rows. operators.py lists the kernels in the same order.
 */

#include <float.h>
#include <math.h>
#include <stdint.h>

#include "native.h"

#ifdef __x86_64__
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_CPU
#endif
#define KERNEL(name) \
    FOR_EACH_CPU static void name(float *x, int n, float own, const float *vector, float shared)

/* e^x for x <= 0, as 2^whole times a Taylor series. It is 0 well before the subnormal numbers,
 * which would slow down the products that follow. */
static inline float exp_negative(float x)
{
    union { float value; uint32_t bits; } power = {x * 1.44269504f + 0x1.8p23f};
    float whole = power.value - 0x1.8p23f;
    float r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    float high = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * high)));
    power.bits = (power.bits + 127) << 23;
    return x < -60 ? 0 : series * power.value;
}

static inline float sigmoid(float x)
{
    float e = exp_negative(-fabsf(x));
    return (x < 0 ? e : 1) / (1 + e);
}

KERNEL(silu)
{
    for (int i = 0; i < n; i++)
        x[i] *= sigmoid(x[i]);
}

/* By formula 7.1.26 of Abramowitz and Stegun, which gives erfc to float32's own precision. */
KERNEL(gelu)
{
    for (int i = 0; i < n; i++) {
        float size = fabsf(x[i]), t = 1 / (1 + 0.3275911f * 0.70710678f * size);
        float high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
        float tail = t * (0.254829592f + t * (-0.284496736f + t * high));
        x[i] = (x[i] < 0 ? 0 : x[i]) - size / 2 * tail * exp_negative(-size * size / 2);
    }
}

KERNEL(gelu_by_tanh)
{
    for (int i = 0; i < n; i++)
        x[i] *= sigmoid(2 * 0.79788456f * x[i] * (1 + 0.044715f * x[i] * x[i]));
}

/* Of the first `own` values times `shared`; the rest become 0. */
KERNEL(softmax)
{
    int seen = least((int)own, n);
    float top = -FLT_MAX, sum = 0;
#pragma omp simd reduction(max : top)
    for (int i = 0; i < seen; i++) {
        x[i] = x[i] < -FLT_MAX ? -FLT_MAX : x[i];
        top = x[i] > top ? x[i] : top;
    }
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < seen; i++)
        sum += x[i] = exp_negative((x[i] - top) * shared);
    float share = 1 / sum;
    for (int i = 0; i < n; i++)
        x[i] = i < seen ? x[i] * share : 0;
}

/* `own` is epsilon and `vector` the weights. */
KERNEL(rms_norm)
{
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int i = 0; i < n; i++)
        squares += x[i] * x[i];
    float scale = 1 / sqrtf(squares / n + own);
    for (int i = 0; i < n; i++)
        x[i] = x[i] * scale * vector[i];
}

KERNEL(layer_norm)
{
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < n; i++)
        sum += x[i];
    for (int i = 0; i < n; i++)
        x[i] -= sum / n;
    rms_norm(x, n, own, vector, shared);
}

/* The row is one token's heads, each `shared` long. `own` is its position, and `vector` starts
 * with the frequencies. Each value of a head's first half turns with its twin in the second. */
KERNEL(rope)
{
    int half = (int)shared / 2;
    float sines[half], cosines[half];
    for (int i = 0; i < half; i++)
        sines[i] = sinf(own * vector[i]), cosines[i] = cosf(own * vector[i]);
    for (float *head = x; head < x + n; head += 2 * half)
        for (int i = 0; i < half; i++) {
            float first = head[i], second = head[half + i];
            head[i] = first * cosines[i] - second * sines[i];
            head[half + i] = first * sines[i] + second * cosines[i];
        }
}

struct rows {
    int kernel, m, n, together;
    const float *own, *vector;
    float shared, *x;
};

static void part(const void *job, int index)
{
    static void (*const kernels[])(float *, int, float, const float *, float) = {
        silu, gelu, gelu_by_tanh, softmax, rms_norm, layer_norm, rope};
    const struct rows *r = job;
    for (long row = (long)index * r->together; row < least((index + 1) * r->together, r->m); row++)
        kernels[r->kernel](r->x + row * r->n, r->n, r->own[row], r->vector, r->shared);
}

void mlxk_rows(int kernel, int m, int n, const float *a, const float *b, float scalar, float *c)
{
    struct rows job = {kernel, m, n, 1 + 32768 / n, a, b, scalar, c};
    mlxk_share(part, &job, (m + job.together - 1) / job.together);
}
