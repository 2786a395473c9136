// The product with 4-bit weights for a batch or a prompt, which is bound by the arithmetic.
#pragma once

#include "float_product.h"
#include "int_inputs.h"

namespace mlxk {
namespace {

constexpr int CHUNK = 8;  // rows of weights at a time
constexpr int LANE_BLOCKS = REGISTERS == 32 ? 2 : 1;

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
#pragma GCC unroll 1
      for (long stop = NARROW_DOTS ? word + 4 : end; word < stop; word++) {
        const int32_t* fours = unpacked + (word & -LANES) * 2 * CHUNK + (word & (LANES - 1));
        __builtin_prefetch(ahead + word * 4 * CHUNK, 0, 2);
        UNROLLED_FOR (int half = 0; half < 2; half++) {
          UNROLLED_FOR (int n = 0; n < CHUNK; n++) {
            Ints four = Ints{} + load<int32_t>(fours + (2 * n + half) * LANES);
            UNROLLED_FOR (int b = 0; b < BLOCKS; b++)
              target[n][b] = dot4(target[n][b], four, x[b].words[2 * word + half]);
          }
        }
      }
      if constexpr (NARROW_DOTS) {
        UNROLLED_FOR (int n = 0; n < CHUNK; n++) {
          UNROLLED_FOR (int b = 0; b < BLOCKS; b++)
            dots[n][b] += widen_dots(narrow[n][b]), narrow[n][b] = Ints{};
        }
      }
    }
    UNROLLED_FOR (int n = 0; n < CHUNK; n++) {
      UNROLLED_FOR (int b = 0; b < BLOCKS; b++)
        sums[n][b][group & 3] +=
            group_term(dots[n][b], all(s.scales[n * groups + group]),
                       all(s.biases[n * groups + group]), x[b].steps[group], x[b].sums[group]);
    }
  }
  for (int b = 0; b < BLOCKS; b++) {
    Floats results[CHUNK];
    UNROLLED_FOR (int n = 0; n < CHUNK; n++) results[n] = sum_of_four(sums[n][b]);
    transpose(results);
    UNROLLED_FOR (int row = 0; row < LANES; row++)
      __builtin_memcpy(y + (b * LANES + row) * MOST_COLUMNS,
                       reinterpret_cast<float*>(results) + row * CHUNK, 4 * CHUNK);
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
  parallel(p.m, LANES, [&](long row, long end) {
    rounded(row).round(p.x + row * k, end - row, k, w.group_size);
  });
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
          lanes_by_chunk<BLOCKS>(x, unpacked, scales, k, w.group_size,
                                 block + row * MOST_COLUMNS + n,
                                 w.data + (first + n + CHUNK) * k / 2);
        });
      }
    }
    write_block(p, block, top, m, first, columns);
  });
}

}  // namespace
}  // namespace mlxk
