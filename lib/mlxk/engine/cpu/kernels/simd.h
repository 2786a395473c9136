// Loads, stores, sums and the exponential, on vectors of any width.
#pragma once

#include <initializer_list>
#include <utility>

#include "instructions.h"
#include "kernels.h"

#define UNROLLED_FOR _Pragma("GCC unroll 32") for

namespace mlxk {
namespace {

template <class V>
INLINE V load(const void* from) {
  V x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
INLINE void store(void* to, V x) {
  __builtin_memcpy(to, &x, sizeof x);
}

INLINE Floats all(float x) { return x - Floats{}; }
INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & 0x7fffffff); }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

template <class Lane, int... I>
INLINE Ints by_lane(Lane lane, std::integer_sequence<int, I...>) {
  return Ints{lane(I)...};
}
template <class Lane>
INLINE Ints by_lane(Lane lane) {
  return by_lane(lane, std::make_integer_sequence<int, LANES>());
}
INLINE Ints lane_numbers() {
  return by_lane([](int i) { return i; });
}

// Values `index` onward of an array of `type`, of which `left` remain. Lanes beyond them are 0.
INLINE Floats load_floats(const void* array, Type type, long index, long left = LANES) {
  auto from = static_cast<const uint8_t*>(array) + index * size_of(type);
  if (type == Type::f32)
    return left >= LANES ? load<Floats>(from) : load_part<Floats>(from, 4 * left);
  Halves x = left >= LANES ? load<Halves>(from) : load_part<Halves>(from, 2 * left);
  return type == Type::f16 ? from_f16(x) : Floats(widen(x) << 16);
}

// The counterpart for float32 and float16. A value that is too large for float16 becomes its
// largest.
INLINE void store_floats(void* array, Type type, long index, Floats x, long left = LANES) {
  auto to = static_cast<uint8_t*>(array) + index * size_of(type);
  auto put = [&](auto v) {
    if (left >= LANES) return store(to, v);
    __builtin_memcpy(to, &v, left * size_of(type));
  };
  if (type == Type::f32) return put(x);
  put(to_f16(x > 65504.f ? all(65504) : x < -65504.f ? all(-65504) : x));
}

inline void read_floats(const void* array, Type type, long first, long count, float* to) {
  for (long i = 0; i < count; i += LANES)
    store(to + i, load_floats(array, type, first + i, count - i));
}

inline void write_floats(void* array, Type type, long first, long count, const float* from) {
  for (long i = 0; i < count; i += LANES)
    store_floats(array, type, first + i, load_floats(from, Type::f32, i, count - i), count - i);
}

// Every second lane of a and then of b, starting with lane FIRST.
template <int FIRST, class V, int... I>
INLINE V alternate(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (2 * I + FIRST)...);
#else
  return __builtin_shuffle(a, b, Ints{(2 * I + FIRST)...});
#endif
}
template <int FIRST, class V>
INLINE V alternate(V a, V b) {
  return alternate<FIRST>(a, b, std::make_integer_sequence<int, LANES>());
}

// The sums of neighbouring lanes, of a and then of b.
template <class V>
INLINE V pair_sums(V a, V b) {
#if VECTOR_BYTES == 32  // AVX2 shuffles quickly only within each half of a vector
  V sums = V(_mm256_shuffle_ps(__m256(a), __m256(b), 0x88)) +
           V(_mm256_shuffle_ps(__m256(a), __m256(b), 0xdd));
  return V(_mm256_permute4x64_pd(__m256d(sums), 0xd8));
#else
  return alternate<0>(a, b) + alternate<1>(a, b);
#endif
}

// Sums each run of RUN lanes in COUNT vectors, and leaves the sums side by side at the start of v.
// A run is always added up as the same tree, whatever COUNT is.
template <int COUNT, int RUN, class V>
INLINE void sum_runs(V* v) {
  if constexpr (RUN > 1) {
    UNROLLED_FOR (int i = 0; i < COUNT; i += 2) {
      V a = v[i], b = v[i + 1 < COUNT ? i + 1 : i];
      v[i / 2] = pair_sums(a, b);
    }
    sum_runs<(COUNT + 1) / 2, RUN / 2>(v);
  }
}

// Turns COUNT rows of LANES values into LANES rows of COUNT values.
template <int COUNT>
INLINE void transpose(Floats (&v)[COUNT]) {
  UNROLLED_FOR (int run = LANES; run > 1; run /= 2) {
    Floats next[COUNT];
    UNROLLED_FOR (int i = 0; i < COUNT; i += 2)
      next[i / 2] = alternate<0>(v[i], v[i + 1]),
               next[(COUNT + i) / 2] = alternate<1>(v[i], v[i + 1]);
    UNROLLED_FOR (int i = 0; i < COUNT; i++) v[i] = next[i];
  }
}

template <class V>
INLINE auto total(V x) {
  sum_runs<1, LANES>(&x);
  return x[0];
}

INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }
INLINE float largest(Floats x) {
  UNROLLED_FOR (int run = LANES; run > 1; run /= 2)
    x = larger(alternate<0>(x, x), alternate<1>(x, x));
  return x[0];
}

// Adding this leaves a small number, rounded to a whole one, in the low bits.
constexpr float ROUNDER = 0x1.8p23f;

// e^x for x <= 0, as a power of two times a Taylor series. It is 0 well before the subnormal
// numbers, which would slow down the products that follow.
INLINE Floats exp_negative(Floats x) {
  Floats power = fma(x, all(1.44269504f), all(ROUNDER)), whole = power - ROUNDER;
  Floats r = fma(whole, all(2.12194440e-4f), fma(whole, all(-0.693359375f), x));
  Floats series = all(1 / 720.f);
  UNROLLED_FOR (float term : {1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1.f, 1.f})
    series = fma(series, r, all(term));
  return x < -60.f ? Floats{} : series * Floats((Words(power) + 127) << 23);
}

// Calls body<N>() with N equal to `count`, which is from 1 to MOST.
template <int MOST, class Body>
INLINE void with_constant(int count, const Body& body) {
  if (MOST == 1 || count == MOST) return body.template operator()<MOST>();
  if constexpr (MOST > 1) with_constant<MOST - 1>(count, body);
}

}  // namespace
}  // namespace mlxk
