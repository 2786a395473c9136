// What the two products with 4-bit affine weights share: x rounded to 8 bits, group by group.
//
// A group's dot product is exact in both, and both add every fourth group to the same one of four
// sums, so they give the same bits. Wider weights keep x in floating point: there the rounding
// would cost as much accuracy as the quantization does.
#pragma once

#include "simd.h"

namespace mlxk {
namespace {

template <class Four>
INLINE auto sum_of_four(const Four& x) {
  return (x[0] + x[1]) + (x[2] + x[3]);
}

INLINE Ints low_halves(Ints w) { return w & 0x0f0f0f0f; }
INLINE Ints high_halves(Ints w) { return w >> 4 & 0x0f0f0f0f; }
INLINE Floats group_term(Ints dot, Floats scale, Floats bias, Floats step, Floats sum) {
  return fma(to_floats(dot), scale * step, bias * sum);
}

// A byte of weights holds an even value in its low half and an odd one in its high half. The
// inputs are split in the same way, so that each half of the weights meets a plain run of bytes.
struct RoundedRow {
  int8_t *even, *odd;
  float* steps;  // for each group: what 1 stands for
  float* sums;   // for each group: the sum of the rounded values, which multiplies the bias

  static long plane_bytes(long k) { return round_up(k / 2, 64); }
  static long table_length(long groups) { return round_up(groups, 16) + 16; }
  static long bytes(long k, long groups) { return 2 * plane_bytes(k) + 8 * table_length(groups); }

  RoundedRow(void* memory, long k, long groups)
      : even(static_cast<int8_t*>(memory)),
        odd(even + plane_bytes(k)),
        steps(reinterpret_cast<float*>(odd + plane_bytes(k))),
        sums(steps + table_length(groups)) {}

  void round(const float* x, int k, int group_size) const {
    for (long start = 0, group = 0; start < k; start += group_size, group++) {
      Floats top{}, poison{};
      for (long at = start; at < start + group_size; at += LANES) {
        top = larger(magnitude(load<Floats>(x + at)), top);
        poison = fma(load<Floats>(x + at), Floats{}, poison);  // a NaN must reach the result
      }
      float size = largest(top), inverse = size > 1e-30f ? 127 / size : 0;
      Ints sum{};
      for (long at = start; at < start + group_size; at += 2 * LANES) {
        Ints a = Ints(load<Floats>(x + at) * inverse + ROUNDER) - Ints(all(ROUNDER));
        Ints b = Ints(load<Floats>(x + at + LANES) * inverse + ROUNDER) - Ints(all(ROUNDER));
        store(even + at / 2, __builtin_convertvector(alternate<0>(a, b), Bytes));
        store(odd + at / 2, __builtin_convertvector(alternate<1>(a, b), Bytes));
        sum += a + b;
      }
      steps[group] = size / 127;
      sums[group] = steps[group] * total(to_floats(sum) + poison);
    }
  }
};

// LANES rounded rows, one in each lane.
struct RoundedLanes {
  Ints* words;  // four even values and then four odd ones, for each 8 values of the rows
  Floats *steps, *sums;

  static long bytes(long k, long groups) { return (k / 4 + 2 * groups) * VECTOR_BYTES; }

  RoundedLanes(void* memory, long k, long groups)
      : words(static_cast<Ints*>(memory)),
        steps(reinterpret_cast<Floats*>(words + k / 4)),
        sums(steps + groups) {}

  void round(const float* x, int rows, int k, int group_size) const {
    long groups = k / group_size;
    if (rows < LANES) __builtin_memset(words, 0, bytes(k, groups));
    RoundedRow one(scratch(Slot::sums, RoundedRow::bytes(k, groups)), k, groups);
    for (long lane = 0; lane < rows; lane++) {
      one.round(x + lane * k, k, group_size);
      auto to = reinterpret_cast<int32_t*>(words) + lane;
      for (long word = 0; word < k / 8; word++) {
        store(to + 2 * word * LANES, load<int32_t>(one.even + 4 * word));
        store(to + (2 * word + 1) * LANES, load<int32_t>(one.odd + 4 * word));
      }
      for (long group = 0; group < groups; group++) {
        steps[group][lane] = one.steps[group];
        sums[group][lane] = one.sums[group];
      }
    }
  }
};

}  // namespace
}  // namespace mlxk
