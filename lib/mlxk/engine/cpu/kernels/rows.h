// The kernels that work on one row at a time: activations, softmax, norms and RoPE.
#pragma once

#include "simd.h"

namespace mlxk {
namespace {

constexpr long VALUES_IN_A_PART = 16384;
constexpr float MINUS_INFINITY = -__builtin_inff();

INLINE Floats sigmoid(Floats x) {
  Floats e = exp_negative(-magnitude(x));
  return (x < 0.f ? e : all(1)) / (1.f + e);
}

// By formula 7.1.26 of Abramowitz and Stegun, which gives erfc to float32's own precision.
INLINE Floats gelu(Floats x) {
  Floats size = magnitude(x), t = 1.f / fma(size, all(0.3275911f * 0.70710678f), all(1));
  Floats tail = all(1.061405429f);
  UNROLLED_FOR (float term : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f})
    tail = fma(tail, t, all(term));
  return (x < 0.f ? Floats{} : x) - size * 0.5f * tail * t * exp_negative(size * size * -0.5f);
}

inline void activation(Activation kind, const float* x, float* y, long count) {
  parallel(count, VALUES_IN_A_PART, [&](long first, long end) {
    for (long i = first; i < end; i += LANES) {
      Floats v = load_floats(x, Type::f32, i, end - i);
      if (kind == Activation::gelu)
        v = gelu(v);
      else if (kind == Activation::silu)
        v *= sigmoid(v);
      else
        v *= sigmoid(2 * 0.79788456f * v * (1.f + 0.044715f * v * v));
      store_floats(y, Type::f32, i, v, end - i);
    }
  });
}

// Writes e^(x - top) for the row's largest value `top`, and returns the factor that makes a softmax
// of it. `sink` is one more value that only takes its share.
INLINE float exponentials(const float* x, float* y, long width, float sink = MINUS_INFINITY) {
  auto at = [&](long i) {
    if (width - i >= LANES) return load<Floats>(x + i);
    return lane_numbers() < int(width - i) ? load_floats(x, Type::f32, i, width - i)
                                           : all(MINUS_INFINITY);
  };
  Floats tops = larger(all(sink), all(-__FLT_MAX__)), sums{};
  for (long i = 0; i < width; i += LANES) tops = larger(at(i), tops);
  float top = largest(tops);
  for (long i = 0; i < width; i += LANES) {
    Floats e = exp_negative(at(i) - top);
    store_floats(y, Type::f32, i, e, width - i);
    sums += e;
  }
  float sum = total(sums) + exp_negative(all(sink - top))[0];
  return sum == 0 ? 0 : 1 / sum;  // a row that is all padding stays finite
}

inline void softmax(const float* x, float* y, long m, int width) {
  parallel(m, pieces(VALUES_IN_A_PART, width), [&](long first, long end) {
    for (long start = first * width; start < end * width; start += width) {
      float factor = exponentials(x + start, y + start, width);
      for (long i = 0; i < width; i++) y[start + i] *= factor;
    }
  });
}

inline void norm(const Norm& n) {
  parallel(n.m, pieces(VALUES_IN_A_PART, n.width), [&](long first, long end) {
    const long width = n.width;
    for (long start = first * width; start < end * width; start += width) {
      auto at = [&](long i) { return load_floats(n.x, n.type, start + i, width - i); };
      Floats sums{}, squares{};
      for (long i = 0; n.centered && i < width; i += LANES) sums += at(i);
      float mean = total(sums) / width;
      for (long i = 0; i < width; i += LANES) {
        Floats v = lane_numbers() < int(width - i) ? at(i) - mean : Floats{};
        squares = fma(v, v, squares);
      }
      float scale = 1 / __builtin_sqrtf(total(squares) / width + n.eps);
      for (long i = 0; i < width; i += LANES) {
        Floats v = (at(i) - mean) * scale;
        if (n.weight) v *= load_floats(n.weight, Type::f32, i, width - i);
        if (n.bias) v += load_floats(n.bias, Type::f32, i, width - i);
        store_floats(n.y, n.type, start + i, v, width - i);
      }
    }
  });
}

// Reduces the angles in double precision, as positions run into the hundred thousands.
INLINE void sines_and_cosines(const float* angles, float* sines, float* cosines) {
  Floats r;
  for (int i = 0; i < LANES; i++) {
    double turns = angles[i] * 0.15915494309189535;
    r[i] = float((turns - (turns + 0x1.8p52 - 0x1.8p52)) * 3.141592653589793);
  }
  Floats square = r * r, sine = all(1), cosine = all(1);  // of half the angle, by Taylor's series
  UNROLLED_FOR (int n = 12; n > 0; n -= 2) {
    sine = fma(sine * square, all(-1.f / (n * (n + 1))), all(1));
    cosine = fma(cosine * square, all(-1.f / (n * (n - 1))), all(1));
  }
  sine *= r;
  store(sines, 2.f * sine * cosine);
  store(cosines, (cosine - sine) * (cosine + sine));
}

inline void rope(const Rope& r) {
  const long half = r.dims / 2, room = round_up(r.width, LANES);
  parallel(long(r.batch) * r.length, pieces(VALUES_IN_A_PART, r.heads * r.width),
           [&](long first, long end) {
             auto sines = static_cast<float*>(scratch(Slot::sums, 3 * room * sizeof(float)));
             float *cosines = sines + room, *__restrict v = cosines + room;
             for (long token = first; token < end; token++) {
               long b = token / r.length, place = token % r.length;
               float position = (r.offsets[b] + place) * r.scale;
               for (long i = 0; i < half; i += LANES) {
                 store(v, load_floats(r.frequencies, Type::f32, i, half - i) * position);
                 sines_and_cosines(v, sines + i, cosines + i);
               }
               auto turn = [&](long i, float& one, float& other) {
                 float turned = one * cosines[i] - other * sines[i];
                 other = one * sines[i] + other * cosines[i];
                 one = turned;
               };
               for (long head = 0; head < r.heads; head++) {
                 const long* strides = r.x.strides;
                 read_floats(r.x.data + b * strides[0] + head * strides[1] + place * strides[2],
                             r.x.type, 0, r.width, v);
                 if (r.traditional)
                   for (long i = 0; i < half; i++) turn(i, v[2 * i], v[2 * i + 1]);
                 else
                   for (long i = 0; i < half; i++) turn(i, v[i], v[half + i]);
                 write_floats(r.y, r.x.type, ((b * r.heads + head) * r.length + place) * r.width,
                              r.width, v);
               }
             }
           });
}

}  // namespace
}  // namespace mlxk
