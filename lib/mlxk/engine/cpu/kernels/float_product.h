// Matrix products in floating point, on weights that are decoded as they are read.
//
// Each result is one dot product, with the lanes along k. A tile computes several at once, so that
// a loaded vector is used more than once, but the order within each stays the same.
#pragma once

#include "formats.h"

namespace mlxk {
namespace {

constexpr int TILE_N = 4, TILE_M = REGISTERS == 32 ? 6 : 3;
constexpr long BLOCK_BYTES = 384 << 10;  // of x, which is to stay in the second-level cache
constexpr int MOST_COLUMNS = 64, MOST_ROWS = 96;

// Lays out `m` rows of x as a tile reads them: step by step, the rows side by side.
template <class Format, class RowOfX>
void pack_inputs(RowOfX row_of_x, int m, int k, Floats* packed) {
  for (int row = 0; row < m; row++) {
    const float* x = row_of_x(row);
    for (long at = 0, step = 0; at < k; at += Format::STEP, step++)
      packed[step * m + row] = Format::inputs(x + at, k - at);
  }
}

// The products of M packed rows of x with TILE_N rows of weights, written to y[row * y_stride + n].
// Meanwhile it prefetches LINES cache lines of `ahead` for each step, each `pace` bytes further.
template <class Format, int M, int LINES>
INLINE void tile(const Row* w, const Floats* x, int k, float* y, long y_stride,
                 const uint8_t* ahead, long pace) {
  // A partial last step is loaded first: that may call memcpy, which would evict the sums.
  const long whole = k / Format::STEP * Format::STEP;
  Floats rest[TILE_N];
  if constexpr (!Format::QUANTIZED)
    for (int n = 0; whole < k && n < TILE_N; n++) rest[n] = Format::weights(w[n], whole, k - whole);
  Floats sums[M * TILE_N] = {};
  auto add_step = [&](auto load_weights) __attribute__((always_inline)) {
    UNROLLED_FOR (int line = 0; line < LINES; line++) __builtin_prefetch(ahead + 64 * line, 0, 2);
    auto weights = [&](int n) { return held(load_weights(n)); };
    auto add = [&](int row, int n, Floats weight, Floats input) {
      sums[row * TILE_N + n] = Format::add_product(sums[row * TILE_N + n], weight, input);
    };
    // The shorter side of the tile stays in registers. With only 16, no more would fit.
    if constexpr (M < TILE_N) {
      Floats inputs[M];
      UNROLLED_FOR (int row = 0; row < M; row++) inputs[row] = held(x[row]);
      UNROLLED_FOR (int n = 0; n < TILE_N; n++) {
        const Floats weight = weights(n);
        UNROLLED_FOR (int row = 0; row < M; row++) add(row, n, weight, inputs[row]);
      }
    } else {
      Floats kept[TILE_N];
      UNROLLED_FOR (int n = 0; n < TILE_N; n++) kept[n] = weights(n);
      UNROLLED_FOR (int row = 0; row < M; row++) {
        const Floats input = held(x[row]);
        UNROLLED_FOR (int n = 0; n < TILE_N; n++) add(row, n, kept[n], input);
      }
    }
    x += M, ahead += pace;
  };
  long at = 0;
  if constexpr (Format::QUANTIZED) {
    for (long group = 0; at < k; group++)
      for (long end = at + w[0].group_size; at < end; at += Format::STEP)
        add_step([&](int n) { return Format::weights(w[n], at, group); });
  } else {
    for (; at < whole; at += Format::STEP)
      add_step([&](int n) { return Format::weights(w[n], at); });
    if (whole < k) add_step([&](int n) { return rest[n]; });
  }
  sum_runs<M * TILE_N, LANES>(sums);
  UNROLLED_FOR (int i = 0; i < M * TILE_N; i++)
    y[i / TILE_N * y_stride + i % TILE_N] = sums[i / LANES][i % LANES];
}

// All `m` packed rows against one tile of weights. The prefetching of the weights that come next is
// spread over the whole call, so that memory is read while the arithmetic runs.
template <class Format>
void tiles(const Row* w, const Floats* x, int m, int k, float* y, const uint8_t* ahead,
           long bytes) {
  constexpr int LINES = pieces(TILE_N * Format::STEP_BYTES, 64);
  long steps = pieces(k, Format::STEP), pace = pieces(bytes, pieces(m, TILE_M) * steps);
  for (int row = 0; row < m; row += TILE_M, ahead += pace * steps) {
    const Floats* own = x + row * steps;
    float* to = y + row * MOST_COLUMNS;
    if (pace <= 64 && m - row >= TILE_M)
      tile<Format, TILE_M, 1>(w, own, k, to, MOST_COLUMNS, ahead, pace);
    else
      with_constant<TILE_M>(least(m - row, TILE_M), [&]<int M>() {
        tile<Format, M, LINES>(w, own, k, to, MOST_COLUMNS, ahead, pace);
      });
  }
}

// Adds the bias to a block of results and writes it to y.
inline void write_block(const Product& p, const float* block, long row, long m, long column,
                        long n) {
  for (long r = 0; r < m; r++)
    for (long c = 0; c < n; c += LANES) {
      Floats y = load<Floats>(block + r * MOST_COLUMNS + c);
      if (p.bias) y += load_floats(p.bias, Type::f32, column + c, n - c);
      store_floats(p.y, p.y_type, (row + r) * p.w.n + column + c, y, n - c);
    }
}

// One row of x multiplies quantized weights as they are decoded. More rows share a decoded copy.
template <class Format>
void quantized_tiles(Row* w, const Floats* x, int m, int k, float* y, const uint8_t* ahead,
                     long bytes) {
  if (m == 1) return tile<Format, 1, 1>(w, x, k, y, 0, ahead, TILE_N * Format::STEP_BYTES);
  long stride = k + 16;  // rows a power of two apart would compete for the same cache sets
  auto plain = static_cast<float*>(scratch(Slot::weights, TILE_N * stride * sizeof(float)));
  for (int n = 0; n < TILE_N; n++) {
    decode<Format>(w[n], k, plain + n * stride);
    w[n].data = reinterpret_cast<const uint8_t*>(plain + n * stride);
  }
  tiles<Dense<Type::f32>>(w, x, m, k, y, ahead, bytes);
}

template <class Format>
void float_block(const Product& p, const Floats* x, long row, int m, long first, long end) {
  const Matrix& w = p.w;
  alignas(64) float block[MOST_ROWS * MOST_COLUMNS];
  long stride = row_bytes(w), groups = w.k / w.group_size, bytes = TILE_N * stride;
  Scales scales(w, Format::QUANTIZED ? TILE_N : 0);
  for (long column = first; column < end; column += TILE_N) {
    long count = least(TILE_N, end - column);
    if constexpr (Format::QUANTIZED) scales.read(w, column, count);
    Row rows[TILE_N];
    for (int n = 0; n < TILE_N; n++) {
      long own = least(n, count - 1);  // a ragged last tile repeats its last row
      rows[n] = {w.data + (column + own) * stride, scales.scales + own * groups,
                 scales.biases + own * groups, w.group_size};
    }
    long place = (column - first) % MOST_COLUMNS;
    const uint8_t* ahead = rows[0].data + most(bytes, 4096);
    if constexpr (Format::QUANTIZED)
      quantized_tiles<Format>(rows, x, m, w.k, block + place, ahead, bytes);
    else
      tiles<Format>(rows, x, m, w.k, block + place, ahead, bytes);
    if (place + TILE_N == MOST_COLUMNS || column + count == end)
      write_block(p, block, row, m, column - place, place + count);
  }
}

// How many columns of the result one thread takes at a time: enough to read memory in long runs,
// and few enough that no thread waits long for the last part.
inline long columns_in_a_part(const Matrix& w, long m) {
  long by_size = (256 << 10) / row_bytes(w) / pieces(m, 8), by_threads = w.n / (2 * thread_count());
  return round_up(most(least(by_size, by_threads), 32), 32);
}

template <class Format>
void float_product(const Product& p) {
  const int k = p.w.k;
  long steps = pieces(k, Format::STEP), fitting = BLOCK_BYTES / (steps * VECTOR_BYTES);
  long blocks = pieces(p.m, least(most(fitting / TILE_M * TILE_M, 36), MOST_ROWS));
  long height = round_up(pieces(p.m, blocks), TILE_M),
       width = columns_in_a_part(p.w, least(p.m, height));
  auto x = static_cast<Floats*>(scratch(Slot::inputs, p.m * steps * VECTOR_BYTES));
  parallel(p.m, TILE_M * pieces(4096, k), [&](long first, long end) {
    for (long row = first; row < end; row += TILE_M)
      pack_inputs<Format>([&](int r) { return p.x + (row + r) * k; }, least(TILE_M, end - row), k,
                          x + row * steps);
  });
  long across = pieces(p.w.n, width);
  parallel(pieces(p.m, height) * across, 1, [&](long part, long) {
    long row = part / across * height, column = part % across * width;
    float_block<Format>(p, x + row * steps, row, least(height, p.m - row), column,
                        least(column + width, p.w.n));
  });
}

}  // namespace
}  // namespace mlxk
