// Reads one row of stored weights as vectors of floats, for each format that MLX writes.
//
// A format takes STEP values, or STEP_BYTES bytes, at a time. `inputs` loads the matching values
// of x, and `add_product` multiplies the two.
#pragma once

#include "simd.h"

namespace mlxk {
namespace {

struct Row {
  const uint8_t* data;
  const float *scales, *biases;  // one of each for a group, already as floats
  int group_size;
};

struct FloatInputs {
  static constexpr int STEP = LANES;
  INLINE static Floats inputs(const float* x, long left) {
    return load_floats(x, Type::f32, 0, left);
  }
  INLINE static Floats add_product(Floats sum, Floats w, Floats x) { return fma(w, x, sum); }
};

template <Type TYPE>
struct Dense : FloatInputs {
  static constexpr bool QUANTIZED = false;
  static constexpr int STEP_BYTES = LANES * size_of(TYPE);
  INLINE static Floats weights(const Row& row, long k, long left = STEP) {
    return load_floats(row.data, TYPE, k, left);
  }
};

#ifdef __AVX512BF16__
// With x rounded to bfloat16, as the model was trained, one instruction does twice the work.
struct Bfloat16Pairs {
  static constexpr bool QUANTIZED = false;
  static constexpr int STEP = 2 * LANES, STEP_BYTES = VECTOR_BYTES;
  INLINE static Floats weights(const Row& row, long k, long left = STEP) {
    return left >= STEP ? load<Floats>(row.data + 2 * k)
                        : load_part<Floats>(row.data + 2 * k, 2 * left);
  }
  INLINE static Floats inputs(const float* x, long left) {
    Floats second = load_floats(x, Type::f32, LANES, most(left - LANES, 0));
    return Floats(_mm512_cvtne2ps_pbh(second, load_floats(x, Type::f32, 0, left)));
  }
  INLINE static Floats add_product(Floats sum, Floats w, Floats x) {
    return _mm512_dpbf16_ps(sum, __m512bh(w), __m512bh(x));
  }
};
#else
using Bfloat16Pairs = Dense<Type::bf16>;
#endif

// The codes from number `k` on. MLX packs them without gaps, the lowest bits first.
template <int BITS>
INLINE Words codes(const uint8_t* data, long k) {
  if constexpr (BITS == 8) return widen(load<Bytes>(data + k));
#if VECTOR_BYTES == 64
  // Each lane picks the two bytes in which its code lies.
  Ints first_bit = lane_numbers() * BITS, places = (first_bit >> 3) * 0x101 + 0x100;
  __m512i bytes =
      _mm512_broadcast_i32x4(_mm_maskz_loadu_epi8((1 << 2 * BITS) - 1, data + k / 8 * BITS));
  return Words(_mm512_shuffle_epi8(bytes, __m512i(places))) >> Words(first_bit & 7) &
         ((1 << BITS) - 1);
#else
  Ints quads{}, lanes = lane_numbers();
  UNROLLED_FOR (int quad = 0; quad < LANES / 4; quad++) {
    const uint8_t* from = data + (k + 4 * quad) * BITS / 8;
    int word = BITS == 2 ? from[0] : load<uint16_t>(from);
    if constexpr (BITS > 4) word |= from[2] << 16;
    if constexpr (BITS % 2) word >>= (LANES == 4 ? k : 4 * quad) & 4;
    quads = lanes >> 2 == quad ? Ints{} + word : quads;
  }
  return Words(quads) >> Words((lanes & 3) * BITS) & ((1 << BITS) - 1);
#endif
}

// Floats of a few bits: a sign, EXPONENT bits and MANTISSA bits.
template <int EXPONENT, int MANTISSA>
INLINE Floats minifloats(Words code) {
  constexpr int SIGN = EXPONENT + MANTISSA, BIAS = (1 << (EXPONENT - 1)) - 1;
  Words size = code & ((1 << SIGN) - 1);
  Words subnormal = Words(to_floats(Ints(size)) * (2.f / (1 << (BIAS + MANTISSA))));
  Words normal = (size << (23 - MANTISSA)) + ((127 - BIAS) << 23);
  return Floats((size < (1 << MANTISSA) ? subnormal : normal) | (code >> SIGN) << 31);
}

template <int BITS, bool AFFINE>
struct Quantized : FloatInputs {
  static constexpr bool QUANTIZED = true;
  static constexpr int STEP_BYTES = pieces(LANES * BITS, 8);
  INLINE static Floats weights(const Row& row, long k, long group) {
    Words code = codes<BITS>(row.data, k);
    if constexpr (AFFINE)
      return fma(to_floats(Ints(code)), all(row.scales[group]), all(row.biases[group]));
    else if constexpr (BITS == 4)
      return minifloats<2, 1>(code) * row.scales[group];
    else
      return minifloats<4, 3>(code) * row.scales[group];
  }
};

constexpr long row_bytes(const Matrix& w) {
  return long(w.k) * (w.mode == Mode::dense ? 8 * size_of(w.type) : w.bits) / 8;
}

template <class Format>
INLINE void decode(const Row row, long k, float* to) {
  for (long at = 0, group = 0; at < k; group++)
    for (long end = at + row.group_size; at < end; at += LANES)
      store(to + at, Format::weights(row, at, group));
}

// The scales and biases of `count` rows from `first` on, as floats in this thread's scratch memory.
struct Scales {
  float *scales, *biases;

  Scales(const Matrix& w, long rows) {
    long room = round_up(rows * (w.k / w.group_size), LANES) + LANES;
    scales = static_cast<float*>(scratch(Slot::scales, 2 * room * sizeof(float)));
    biases = scales + room;
  }

  void read(const Matrix& w, long first, long count) {
    long groups = w.k / w.group_size, start = first * groups, length = count * groups;
    if (w.mode == Mode::affine) {
      for (long next = (start + length) * size_of(w.type), at = 0; at < length * size_of(w.type);
           at += 64)
        __builtin_prefetch(w.scales + next + at, 0, 2),
            __builtin_prefetch(w.biases + next + at, 0, 2);
      read_floats(w.scales, w.type, start, length, scales);
      return read_floats(w.biases, w.type, start, length, biases);
    }
    for (long i = 0; i < length; i += LANES) {
      Words code = widen(load_part<Bytes>(w.scales + start + i, least(LANES, length - i)));
      Floats power = Floats(code == 0 ? Words{} + (1 << 22) : code << 23);
      store(scales + i, w.mode == Mode::nvfp4 ? minifloats<4, 3>(code) : power);
    }
  }
};

// Calls body<Format>() with the format of `w`.
template <class Body>
void with_format(const Matrix& w, const Body& body) {
  switch (w.mode) {
    case Mode::dense:
      if (w.type == Type::f32) return body.template operator()<Dense<Type::f32>>();
      if (w.type == Type::f16) return body.template operator()<Dense<Type::f16>>();
      return body.template operator()<Bfloat16Pairs>();
    case Mode::affine:
      if (w.bits == 2) return body.template operator()<Quantized<2, true>>();
      if (w.bits == 3) return body.template operator()<Quantized<3, true>>();
      if (w.bits == 4) return body.template operator()<Quantized<4, true>>();
      if (w.bits == 5) return body.template operator()<Quantized<5, true>>();
      if (w.bits == 6) return body.template operator()<Quantized<6, true>>();
      return body.template operator()<Quantized<8, true>>();
    case Mode::mxfp8:
      return body.template operator()<Quantized<8, false>>();
    default:
      return body.template operator()<Quantized<4, false>>();
  }
}

}  // namespace
}  // namespace mlxk
