// Attention for a few queries at a time, which read their keys and values together.
//
// A query's softmax starts at its first visible key, and its values are added one after the other.
// So padding before or after its keys changes no bit of the result.
#pragma once

#include "float_product.h"
#include "rows.h"

namespace mlxk {
namespace {

constexpr int VALUE_VECTORS = 4;

struct Query {
  long head, position;
  long first, end;  // the keys that it can see lie in between
  const uint8_t* mask;
};

INLINE const uint8_t* place_in(const Heads& array, long b, long head, long position) {
  return array.data + b * array.strides[0] + head * array.strides[1] + position * array.strides[2];
}

inline Query query_at(const Attention& a, long b, long head, long position) {
  Query q{head, position, 0, a.keys, a.mask.data ? place_in(a.mask, b, head, position) : nullptr};
  if (a.masking == Attention::causal) q.end = most(0, a.keys - a.queries + position + 1);
  if (a.masking == Attention::boolean) {
    while (q.end > 0 && !q.mask[q.end - 1]) q.end--;
    while (q.first < q.end && !q.mask[q.first]) q.first++;
  }
  return q;
}

// Turns a query's scores for the keys from `first` to `end` into weights. Returns their factor.
inline float weigh(const Attention& a, const Query& q, float* scores, long first, long end) {
  for (long key = q.first; key < q.end; key += LANES) {
    const long left = least(q.end - key, LANES);
    Floats x = load<Floats>(scores + key) * a.scale;
    if (a.masking == Attention::additive) x += load_floats(q.mask, Type::f32, key, left);
    if (a.masking == Attention::boolean) {
      Bytes visible =
          left == LANES ? load<Bytes>(q.mask + key) : load_part<Bytes>(q.mask + key, left);
      x = widen(visible) != 0 ? x : all(MINUS_INFINITY);
    }
    store(scores + key, x);
  }
  for (long key = first; key < q.first; key++) scores[key] = 0;
  for (long key = most(first, q.end); key < end; key++) scores[key] = 0;
  float sink = a.sinks ? a.sinks[q.head] : MINUS_INFINITY;
  return exponentials(scores + q.first, scores + q.first, q.end - q.first, sink);
}

template <Type TYPE, int M>
void score(const Attention& a, const uint8_t* keys, const Floats* queries, long first, long end,
           float* scores, long stride) {
  const long step = a.k.strides[2];
  for (long key = first; key < end; key += TILE_N) {
    Row rows[TILE_N];
    UNROLLED_FOR (int n = 0; n < TILE_N; n++) rows[n].data = keys + least(key + n, end - 1) * step;
    constexpr int BYTES = TILE_N * Dense<TYPE>::STEP_BYTES;
    tile<Dense<TYPE>, M, M == TILE_M ? 0 : pieces(BYTES, 64)>(
        rows, queries, a.key_width, scores + key, stride, keys + (key + 16) * step, BYTES);
  }
}

// Adds up VECTORS vectors of the values, from `column` on. Only the last can be partial.
template <Type TYPE, int M, int VECTORS>
void mix(const Attention& a, const uint8_t* values, const float* weights, long stride, long first,
         long end, long column, const float* factors, float* const* y) {
  const long step = a.v.strides[2], left = VECTORS == 1 ? a.value_width - column : LANES;
  Floats sums[M][VECTORS] = {};
  for (long key = first; key < end; key++) {
    Floats v[VECTORS];
    UNROLLED_FOR (int i = 0; i < VECTORS; i++)
      v[i] = load_floats(values + key * step, TYPE, column + i * LANES, left);
    UNROLLED_FOR (int row = 0; row < M; row++) {
      Floats weight = all(weights[row * stride + key]);
      UNROLLED_FOR (int i = 0; i < VECTORS; i++) sums[row][i] = fma(weight, v[i], sums[row][i]);
    }
  }
  UNROLLED_FOR (int row = 0; row < M; row++) {
    UNROLLED_FOR (int i = 0; i < VECTORS; i++)
      store_floats(y[row], Type::f32, column + i * LANES, sums[row][i] * factors[row], left);
  }
}

// M of the queries that share a key/value head, counted by position and then by head.
template <int M>
void attend(const Attention& a, long b, long kv_head, long number) {
  const long sharing = a.heads / a.kv_heads, stride = round_up(a.keys + LANES, 16);
  Query queries[M];
  float *y[M], factors[M];
  long first = a.keys, end = 0;
  for (int row = 0; row < M; row++, number++) {
    Query& q = queries[row] =
        query_at(a, b, kv_head * sharing + number % sharing, number / sharing);
    y[row] = a.y + ((b * a.queries + q.position) * a.heads + q.head) * a.value_width;
    if (q.first < q.end) first = least(first, q.first), end = most(end, q.end);
  }
  auto packed =
      static_cast<Floats*>(scratch(Slot::weights, M * pieces(a.key_width, LANES) * VECTOR_BYTES));
  auto scores = static_cast<float*>(scratch(Slot::sums, M * stride * sizeof(float)));
  pack_inputs<FloatInputs>(
      [&](int row) {
        return reinterpret_cast<const float*>(
            place_in(a.q, b, queries[row].head, queries[row].position));
      },
      M, a.key_width, packed);
  auto scorer = a.k.type == Type::f16 ? score<Type::f16, M> : score<Type::f32, M>;
  scorer(a, place_in(a.k, b, kv_head, 0), packed, first, end, scores, stride);
  for (int row = 0; row < M; row++)
    factors[row] = weigh(a, queries[row], scores + row * stride, first, end);
  for (long column = 0; column < a.value_width;) {
    bool wide = a.value_width - column >= VALUE_VECTORS * LANES;
    auto mixer = a.v.type == Type::f16
                     ? wide ? mix<Type::f16, M, VALUE_VECTORS> : mix<Type::f16, M, 1>
                 : wide ? mix<Type::f32, M, VALUE_VECTORS>
                        : mix<Type::f32, M, 1>;
    mixer(a, place_in(a.v, b, kv_head, 0), scores, stride, first, end, column, factors, y);
    column += wide ? VALUE_VECTORS * LANES : LANES;
  }
}

inline void attention(const Attention& a) {
  const long rows = long(a.queries) * (a.heads / a.kv_heads), blocks = pieces(rows, TILE_M);
  const long work = least(rows, TILE_M) * a.keys * (a.key_width + a.value_width);
  parallel(long(a.batch) * a.kv_heads * blocks, pieces(1 << 16, work), [&](long first, long end) {
    for (long part = first; part < end; part++) {
      long number = part % blocks * TILE_M, head = part / blocks;
      with_constant<TILE_M>(least(TILE_M, rows - number), [&]<int M>() {
        attend<M>(a, head / a.kv_heads, head % a.kv_heads, number);
      });
    }
  });
}

}  // namespace
}  // namespace mlxk
