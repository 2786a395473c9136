// Matrix products with 4-bit affine weights, as integer dot products with x rounded to 8 bits.
//
// There are two paths, for a few rows and for many. A group's dot product is exact in both, and both
// add the groups' terms one after the other, so they give the same bits. Wider weights keep x in
// floating point: there the rounding would cost as much accuracy as the quantization does.
#pragma once

#include "float_product.h"
#include "int_inputs.h"

namespace mlxk {
namespace {

constexpr int CHUNK = 8;  // rows of weights at a time
constexpr int LANE_BLOCKS = REGISTERS == 32 ? 2 : 1;
constexpr int FEW_ROWS = LANES / 2 - 1;

INLINE Ints low_halves(Ints w) { return w & 0x0f0f0f0f; }
INLINE Ints high_halves(Ints w) { return w >> 4 & 0x0f0f0f0f; }
INLINE Floats group_term(Ints dot, Floats scale, Floats bias, Floats step, Floats sum) {
  return fma(to_floats(dot), scale * step, bias * sum);
}

// One row of x against `count` rows of weights, with the lanes along k. `x.steps` and `x.sums` are
// repeated for each row of a chunk, and `dots` has room for one number for every 8 weights.
template <int GROUP>
INLINE void row_by_chunk(const Matrix& w, long first, long count, const RoundedRow& x, int32_t* dots,
                         float* y) {
  const long stride = w.k / 2, groups = w.k / GROUP, length = count * groups;
  const uint8_t* packed = w.data + first * stride;
  for (long n = 0; n < count; n++, packed += stride) {
    auto multiply = [&](long at, Ints both) {
      __builtin_prefetch(packed + at + 4096, 0, 2);
      Ints dot = dot4(Ints{}, low_halves(both), load<Ints>(x.even + at));
      store(dots + (n * stride + at) / 4, widen_dots(dot4(dot, high_halves(both), load<Ints>(x.odd + at))));
    };
    long at = 0;
    for (; at + VECTOR_BYTES <= stride; at += VECTOR_BYTES) multiply(at, load<Ints>(packed + at));
    if (at < stride) multiply(at, load_part<Ints>(packed + at, stride - at));
  }
  auto terms = reinterpret_cast<float*>(dots);  // each is written after its dots were read
  for (long i = 0; i < length; i += LANES) {
    Ints runs[GROUP / 8];
    UNROLLED for (int j = 0; j < GROUP / 8; j++) runs[j] = load<Ints>(dots + i * (GROUP / 8) + j * LANES);
    sum_runs<GROUP / 8, GROUP / 8>(runs);
    long at = first * groups + i;
    __builtin_prefetch(w.scales + at * size_of(w.type) + 512, 0, 2);
    __builtin_prefetch(w.biases + at * size_of(w.type) + 512, 0, 2);
    store(terms + i, group_term(runs[0], load_floats(w.scales, w.type, at, length - i),
                                load_floats(w.biases, w.type, at, length - i),
                                load<Floats>(x.steps + i), load<Floats>(x.sums + i)));
  }
  float sums[CHUNK] = {};
  for (long group = 0; group < groups; group++) {
    UNROLLED for (int n = 0; n < CHUNK; n++) sums[n] += load<float>(terms + n * groups + group);
  }
  __builtin_memcpy(y, sums, sizeof sums);
}

template <int GROUP>
void few_rows(const Product& p) {
  const long k = p.w.k, groups = k / GROUP, size = RoundedRow::bytes(k, CHUNK * groups);
  auto memory = static_cast<uint8_t*>(scratch(Slot::inputs, p.m * size));
  auto rounded = [&](long row) { return RoundedRow(memory + row * size, k, CHUNK * groups); };
  for (long row = 0; row < p.m; row++) {
    RoundedRow x = rounded(row);
    x.round(p.x + row * k, k, GROUP);
    for (long i = groups; i < CHUNK * groups; i++) x.steps[i] = x.steps[i - groups], x.sums[i] = x.sums[i - groups];
  }
  parallel(p.w.n, columns_in_a_part(p.w, 1), [&](long first, long end) {
    auto dots = static_cast<int32_t*>(scratch(Slot::sums, (CHUNK * k + LANES * GROUP) / 2));
    alignas(64) float block[FEW_ROWS * MOST_COLUMNS];
    for (; first < end; first += MOST_COLUMNS) {
      long width = least(MOST_COLUMNS, end - first);
      for (long n = 0; n < width; n += CHUNK)
        for (long row = 0; row < p.m; row++)
          row_by_chunk<GROUP>(p.w, first + n, least(CHUNK, width - n), rounded(row), dots,
                              block + row * MOST_COLUMNS + n);
      write_block(p, block, 0, p.m, first, width);
    }
  });
}

// BLOCKS times LANES rows of x against a chunk of weights that were unpacked to a byte each. Here a
// lane is a row of x, and four weights at a time go to all lanes.
template <int BLOCKS>
INLINE void lanes_by_chunk(const RoundedLanes* x, const int32_t* unpacked, long stride, const Scales& s,
                           int k, int group_size, float* y) {
  const long groups = k / group_size, plane = stride / 2;
  Floats sums[CHUNK][BLOCKS] = {};
  for (long group = 0, word = 0; group < groups; group++) {
    Ints dots[CHUNK][BLOCKS] = {}, narrow[CHUNK][BLOCKS] = {};
    auto& target = NARROW_DOTS ? narrow : dots;
    for (long end = word + group_size / 8; word < end;) {
      _Pragma("GCC unroll 1") for (long stop = NARROW_DOTS ? word + 4 : end; word < stop; word++) {
        UNROLLED for (int half = 0; half < 2; half++) {
          UNROLLED for (int n = 0; n < CHUNK; n++) {
            Ints four = Ints{} + load<int32_t>(unpacked + n * stride + half * plane + word);
            UNROLLED for (int b = 0; b < BLOCKS; b++)
              target[n][b] = dot4(target[n][b], four, x[b].words[2 * word + half]);
          }
        }
      }
      if constexpr (NARROW_DOTS) {
        UNROLLED for (int n = 0; n < CHUNK; n++) {
          UNROLLED for (int b = 0; b < BLOCKS; b++) dots[n][b] += widen_dots(narrow[n][b]), narrow[n][b] = Ints{};
        }
      }
    }
    UNROLLED for (int n = 0; n < CHUNK; n++) {
      UNROLLED for (int b = 0; b < BLOCKS; b++)
        sums[n][b] += group_term(dots[n][b], all(s.scales[n * groups + group]),
                                 all(s.biases[n * groups + group]), x[b].steps[group], x[b].sums[group]);
    }
  }
  for (int row = 0; row < BLOCKS * LANES; row++) {
    UNROLLED for (int n = 0; n < CHUNK; n++) y[row * MOST_COLUMNS + n] = sums[n][row / LANES][row % LANES];
  }
}

inline void unpack_chunk(const Matrix& w, long first, long count, int32_t* unpacked, long stride) {
  const long bytes = w.k / 2;
  for (long n = 0; n < count; n++)
    for (long at = 0; at < bytes; at += VECTOR_BYTES) {
      const uint8_t* from = w.data + (first + n) * bytes + at;
      __builtin_prefetch(from + CHUNK * bytes, 0, 2);
      Ints both = bytes - at >= VECTOR_BYTES ? load<Ints>(from) : load_part<Ints>(from, bytes - at);
      store(unpacked + n * stride + at / 4, low_halves(both));
      store(unpacked + n * stride + stride / 2 + at / 4, high_halves(both));
    }
}

inline void many_rows(const Product& p) {
  const Matrix& w = p.w;
  const long k = w.k, groups = k / w.group_size, size = RoundedLanes::bytes(k, groups);
  auto memory = static_cast<uint8_t*>(scratch(Slot::inputs, pieces(p.m, LANES) * size));
  auto rounded = [&](long row) { return RoundedLanes(memory + row / LANES * size, k, groups); };
  parallel(p.m, LANES, [&](long row, long end) { rounded(row).round(p.x + row * k, end - row, k, w.group_size); });
  const long height = k > 4096 ? 64 : MOST_ROWS, width = MOST_COLUMNS, across = pieces(w.n, width);
  const long stride = 2 * (round_up(k / 8, 16) + 16);
  parallel(pieces(p.m, height) * across, 1, [&](long part, long) {
    long top = part / across * height, m = least(height, p.m - top);
    long first = part % across * width, columns = least(width, w.n - first);
    auto unpacked = static_cast<int32_t*>(scratch(Slot::weights, CHUNK * stride * 4));
    alignas(64) float block[MOST_ROWS * MOST_COLUMNS];
    Scales scales(w, CHUNK);
    for (long n = 0; n < columns; n += CHUNK) {
      scales.read(w, first + n, least(CHUNK, columns - n));
      unpack_chunk(w, first + n, least(CHUNK, columns - n), unpacked, stride);
      for (long row = 0; row < m; row += LANE_BLOCKS * LANES) {
        RoundedLanes x[] = {rounded(top + row), rounded(top + row + LANES)};
        with_constant<LANE_BLOCKS>(least(pieces(m - row, LANES), LANE_BLOCKS), [&]<int BLOCKS>() {
          lanes_by_chunk<BLOCKS>(x, unpacked, stride, scales, k, w.group_size, block + row * MOST_COLUMNS + n);
        });
      }
    }
    write_block(p, block, top, m, first, columns);
  });
}

inline void int_product(const Product& p) {
  if (p.m > FEW_ROWS) many_rows(p);
  else if (p.w.group_size == 32) few_rows<32>(p);
  else if (p.w.group_size == 64) few_rows<64>(p);
  else few_rows<128>(p);
}

}  // namespace
}  // namespace mlxk
