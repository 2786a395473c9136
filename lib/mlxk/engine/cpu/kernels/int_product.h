// Matrix products with 4-bit affine weights, as integer dot products with x rounded to 8 bits.
//
// There are two paths, for a few rows and for many. A group's dot product is exact in both, and both
// add every fourth group to the same one of four sums, so they give the same bits. Wider weights
// keep x in floating point: there the rounding would cost as much accuracy as the quantization does.
#pragma once

#include "float_product.h"
#include "int_inputs.h"

namespace mlxk {
namespace {

constexpr int CHUNK = 8;  // rows of weights at a time
constexpr int LANE_BLOCKS = REGISTERS == 32 ? 2 : 1;
constexpr int FEW_ROWS = LANES / 2 - 1;

typedef float Quad __attribute__((vector_size(16)));

template <class Four>
INLINE auto sum_of_four(const Four& x) { return (x[0] + x[1]) + (x[2] + x[3]); }
INLINE Ints low_halves(Ints w) { return w & 0x0f0f0f0f; }
INLINE Ints high_halves(Ints w) { return w >> 4 & 0x0f0f0f0f; }
INLINE Floats group_term(Ints dot, Floats scale, Floats bias, Floats step, Floats sum) {
  return fma(to_floats(dot), scale * step, bias * sum);
}

// One row of x against two rows of weights, LANES groups at a time, with the lanes along k.
template <int GROUP, Type TYPE>
INLINE void row_by_pair(const Matrix& w, long first, long second, const RoundedRow& x, float* y) {
  constexpr int VECTORS = GROUP / 8;
  const long stride = w.k / 2, groups = w.k / GROUP, rows[] = {first, second};
  Quad sums[2] = {};
  auto add_groups = [&]<bool WHOLE>(long group) __attribute__((always_inline)) {
    Ints dots[2][VECTORS] = {};
    UNROLLED for (int v = 0; v < VECTORS; v++) {
      const long at = group * GROUP / 2 + v * VECTOR_BYTES;
      if (!WHOLE && at >= stride) break;
      const Ints even = held(load<Ints>(x.even + at)), odd = held(load<Ints>(x.odd + at));
      UNROLLED for (int n = 0; n < 2; n++) {
        const uint8_t* from = w.data + rows[n] * stride + at;
        __builtin_prefetch(w.data + second * stride + stride + 2048 + 2 * at + n * VECTOR_BYTES, 0, 2);
        Ints both = held(WHOLE || stride - at >= VECTOR_BYTES ? load<Ints>(from) : load_part<Ints>(from, stride - at));
        dots[n][v] = widen_dots(dot4(dot4(Ints{}, low_halves(both), even), high_halves(both), odd));
      }
    }
    UNROLLED for (int n = 0; n < 2; n++) {
      sum_runs<VECTORS, VECTORS>(dots[n]);
      const long at = rows[n] * groups + group, left = WHOLE ? LANES : groups - group;
      __builtin_prefetch(w.scales + at * size_of(TYPE) + 512, 0, 2);
      __builtin_prefetch(w.biases + at * size_of(TYPE) + 512, 0, 2);
      Floats terms = group_term(dots[n][0], load_floats(w.scales, TYPE, at, left), load_floats(w.biases, TYPE, at, left),
                                load<Floats>(x.steps + group), load<Floats>(x.sums + group));
      UNROLLED for (int i = 0; i < LANES; i += 4) sums[n] += Quad{terms[i], terms[i + 1], terms[i + 2], terms[i + 3]};
    }
  };
  long group = 0;
  for (; group + LANES <= groups; group += LANES) add_groups.template operator()<true>(group);
  if (group < groups) add_groups.template operator()<false>(group);
  UNROLLED for (int n = 0; n < 2; n++) y[n] = sum_of_four(sums[n]);
}

template <int GROUP, Type TYPE>
void few_rows(const Product& p) {
  const long k = p.w.k, groups = k / GROUP, size = RoundedRow::bytes(k, groups);
  auto memory = static_cast<uint8_t*>(scratch(Slot::inputs, p.m * size));
  __builtin_memset(memory, 0, p.m * size);  // the lanes beyond the last group add nothing
  auto rounded = [=](long row) { return RoundedRow(memory + row * size, k, groups); };
  for (long row = 0; row < p.m; row++) rounded(row).round(p.x + row * k, k, GROUP);
  parallel(p.w.n, columns_in_a_part(p.w, 1), [&](long first, long end) {
    const Matrix w = p.w;
    alignas(64) float block[FEW_ROWS * MOST_COLUMNS];
    for (; first < end; first += MOST_COLUMNS) {
      const long width = least(MOST_COLUMNS, end - first), m = p.m;
      for (long n = 0; n < width; n += 2)
        for (long row = 0; row < m; row++)
          row_by_pair<GROUP, TYPE>(w, first + n, least(first + n + 1, end - 1), rounded(row),
                                   block + row * MOST_COLUMNS + n);
      write_block(p, block, 0, m, first, width);
    }
  });
}

// BLOCKS times LANES rows of x against a chunk of weights that were unpacked to a byte each. Here a
// lane is a row of x, and four weights at a time go to all lanes.
template <int BLOCKS>
INLINE void lanes_by_chunk(const RoundedLanes* x, const int32_t* unpacked, const Scales& s, int k,
                           int group_size, float* y, const uint8_t* ahead) {
  const long groups = k / group_size;
  Floats sums[CHUNK][BLOCKS][4] = {};
  for (long group = 0, word = 0; group < groups; group++) {
    Ints dots[CHUNK][BLOCKS] = {}, narrow[CHUNK][BLOCKS] = {};
    auto& target = NARROW_DOTS ? narrow : dots;
    for (long end = word + group_size / 8; word < end;) {
      _Pragma("GCC unroll 1") for (long stop = NARROW_DOTS ? word + 4 : end; word < stop; word++) {
        const int32_t* fours = unpacked + (word & -LANES) * 2 * CHUNK + (word & (LANES - 1));
        __builtin_prefetch(ahead + word * 4 * CHUNK, 0, 2);
        UNROLLED for (int half = 0; half < 2; half++) {
          UNROLLED for (int n = 0; n < CHUNK; n++) {
            Ints four = Ints{} + load<int32_t>(fours + (2 * n + half) * LANES);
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
        sums[n][b][group & 3] += group_term(dots[n][b], all(s.scales[n * groups + group]),
                                            all(s.biases[n * groups + group]), x[b].steps[group], x[b].sums[group]);
    }
  }
  for (int b = 0; b < BLOCKS; b++) {
    Floats results[CHUNK];
    UNROLLED for (int n = 0; n < CHUNK; n++) results[n] = sum_of_four(sums[n][b]);
    transpose(results);
    UNROLLED for (int row = 0; row < LANES; row++)
      __builtin_memcpy(y + (b * LANES + row) * MOST_COLUMNS, reinterpret_cast<float*>(results) + row * CHUNK, 4 * CHUNK);
  }
}

// The vectors of a chunk's rows lie side by side, so that one pointer reaches them all.
inline void unpack_chunk(const Matrix w, long first, long count, int32_t* unpacked) {
  const long bytes = w.k / 2;
  for (long n = 0; n < count; n++)
    for (long at = 0; at < bytes; at += VECTOR_BYTES) {
      const uint8_t* from = w.data + (first + n) * bytes + at;
      Ints both = bytes - at >= VECTOR_BYTES ? load<Ints>(from) : load_part<Ints>(from, bytes - at);
      store(unpacked + at / 2 * CHUNK + 2 * n * LANES, low_halves(both));
      store(unpacked + at / 2 * CHUNK + (2 * n + 1) * LANES, high_halves(both));
    }
}

inline void many_rows(const Product& p) {
  const Matrix& w = p.w;
  const long k = w.k, groups = k / w.group_size, size = RoundedLanes::bytes(k, groups);
  auto memory = static_cast<uint8_t*>(scratch(Slot::inputs, pieces(p.m, LANES) * size));
  auto rounded = [&](long row) { return RoundedLanes(memory + row / LANES * size, k, groups); };
  parallel(p.m, LANES, [&](long row, long end) { rounded(row).round(p.x + row * k, end - row, k, w.group_size); });
  const long height = k > 4096 ? 64 : MOST_ROWS, width = MOST_COLUMNS, across = pieces(w.n, width);
  parallel(pieces(p.m, height) * across, 1, [&](long part, long) {
    long top = part / across * height, m = least(height, p.m - top);
    long first = part % across * width, columns = least(width, w.n - first);
    auto unpacked = static_cast<int32_t*>(scratch(Slot::weights, CHUNK * round_up(k, 8 * LANES)));
    alignas(64) float block[MOST_ROWS * MOST_COLUMNS];
    Scales scales(w, CHUNK);
    for (long n = 0; n < columns; n += CHUNK) {
      scales.read(w, first + n, least(CHUNK, columns - n));
      unpack_chunk(w, first + n, least(CHUNK, columns - n), unpacked);
      for (long row = 0; row < m; row += LANE_BLOCKS * LANES) {
        RoundedLanes x[] = {rounded(top + row), rounded(top + row + LANES)};
        with_constant<LANE_BLOCKS>(least(pieces(m - row, LANES), LANE_BLOCKS), [&]<int BLOCKS>() {
          lanes_by_chunk<BLOCKS>(x, unpacked, scales, k, w.group_size, block + row * MOST_COLUMNS + n,
                                 w.data + (first + n + CHUNK) * k / 2);
        });
      }
    }
    write_block(p, block, top, m, first, columns);
  });
}

template <int GROUP>
void few_rows(const Product& p) {
  if (p.w.type == Type::bf16) few_rows<GROUP, Type::bf16>(p);
  else if (p.w.type == Type::f16) few_rows<GROUP, Type::f16>(p);
  else few_rows<GROUP, Type::f32>(p);
}

inline void int_product(const Product& p) {
  if (p.m > FEW_ROWS) many_rows(p);
  else if (p.w.group_size == 32) few_rows<32>(p);
  else if (p.w.group_size == 64) few_rows<64>(p);
  else few_rows<128>(p);
}

}  // namespace
}  // namespace mlxk
