// The product with 4-bit weights for a few rows of x, which is bound by reading the weights.
#pragma once

#include "float_product.h"
#include "int_inputs.h"

namespace mlxk {
namespace {

constexpr int FEW_ROWS = LANES / 2 - 1;
typedef float Quad __attribute__((vector_size(16)));

// One row of x against two rows of weights, LANES groups at a time, with the lanes along k.
template <int GROUP, Type TYPE>
INLINE void row_by_pair(const Matrix& w, long first, long second, const RoundedRow& x, float* y) {
  constexpr int VECTORS = GROUP / 8;
  const long stride = w.k / 2, groups = w.k / GROUP, rows[] = {first, second};
  Quad sums[2] = {};
  auto add_groups = [&]<bool WHOLE>(long group) __attribute__((always_inline)) {
    Ints dots[2][VECTORS] = {};
    UNROLLED_FOR (int v = 0; v < VECTORS; v++) {
      const long at = group * GROUP / 2 + v * VECTOR_BYTES;
      if (!WHOLE && at >= stride) break;
      const Ints even = held(load<Ints>(x.even + at)), odd = held(load<Ints>(x.odd + at));
      UNROLLED_FOR (int n = 0; n < 2; n++) {
        const uint8_t* from = w.data + rows[n] * stride + at;
        __builtin_prefetch(w.data + second * stride + stride + 2048 + 2 * at + n * VECTOR_BYTES, 0,
                           2);
        Ints both = held(WHOLE || stride - at >= VECTOR_BYTES ? load<Ints>(from)
                                                              : load_part<Ints>(from, stride - at));
        dots[n][v] = widen_dots(dot4(dot4(Ints{}, low_halves(both), even), high_halves(both), odd));
      }
    }
    UNROLLED_FOR (int n = 0; n < 2; n++) {
      sum_runs<VECTORS, VECTORS>(dots[n]);
      const long at = rows[n] * groups + group, left = WHOLE ? LANES : groups - group;
      __builtin_prefetch(w.scales + at * size_of(TYPE) + 512, 0, 2);
      __builtin_prefetch(w.biases + at * size_of(TYPE) + 512, 0, 2);
      Floats terms = group_term(dots[n][0], load_floats(w.scales, TYPE, at, left),
                                load_floats(w.biases, TYPE, at, left),
                                load<Floats>(x.steps + group), load<Floats>(x.sums + group));
      UNROLLED_FOR (int i = 0; i < LANES; i += 4)
        sums[n] += Quad{terms[i], terms[i + 1], terms[i + 2], terms[i + 3]};
    }
  };
  long group = 0;
  for (; group + LANES <= groups; group += LANES) add_groups.template operator()<true>(group);
  if (group < groups) add_groups.template operator()<false>(group);
  UNROLLED_FOR (int n = 0; n < 2; n++) y[n] = sum_of_four(sums[n]);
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

template <int GROUP>
void few_rows(const Product& p) {
  if (p.w.type == Type::bf16)
    few_rows<GROUP, Type::bf16>(p);
  else if (p.w.type == Type::f16)
    few_rows<GROUP, Type::f16>(p);
  else
    few_rows<GROUP, Type::f32>(p);
}

inline void few_rows(const Product& p) {
  if (p.w.group_size == 32) return few_rows<32>(p);
  if (p.w.group_size == 64) return few_rows<64>(p);
  few_rows<128>(p);
}

}  // namespace
}  // namespace mlxk
