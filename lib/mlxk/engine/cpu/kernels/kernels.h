// What the kernels offer, in plain memory and without MLX.
//
// Every kernel computes a row of its result in an order that does not depend on the other rows.
// So a job gets the same bits alone, in a batch, and however its prompt was cut into chunks.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace mlxk {

enum class Type : int { f32, f16, bf16 };
enum class Mode : int { dense, affine, mxfp4, nvfp4, mxfp8 };
enum class Activation : int { silu, gelu, gelu_tanh };

// Weights as MLX stores them: `n` rows of `k` values. `type` is that of dense values, or of the
// scales and biases of affine groups. The other modes have one byte of scale for each group.
struct Matrix {
  const uint8_t *data, *scales, *biases;
  Mode mode;
  Type type;
  int bits, group_size, n, k;
};

// y = x @ w.T + bias, for `m` rows of x. The bias may be null, and y is float32 or float16.
struct Product {
  Matrix w;
  const float *x, *bias;
  void* y;
  Type y_type;
  int m;
};

// An array of batch, head, position and one more axis, with its strides in bytes.
struct Heads {
  const uint8_t* data;
  Type type;
  long strides[4];
};

// Scaled dot-product attention. Queries are float32, keys and values float32 or float16, and the
// last axis of each is contiguous. The result is laid out as batch, position, head, value.
struct Attention {
  Heads q, k, v, mask;
  enum Masking : int { none, causal, boolean, additive } masking;
  const float* sinks;
  float* y;
  int batch, heads, kv_heads, queries, keys, key_width, value_width;
  float scale;
};

// Rotary position embedding of the first `dims` values of each head. Sequence b starts at position
// offsets[b]. The result is contiguous, and has the type of x.
struct Rope {
  Heads x;
  const int* offsets;
  const float* frequencies;
  void* y;
  int batch, heads, length, width, dims;
  bool traditional;
  float scale;
};

// RMS norm or, if `centered`, layer norm of `m` rows. The weight and the bias may be null.
struct Norm {
  const void* x;
  const float *weight, *bias;
  void* y;
  Type type;
  long m;
  int width;
  bool centered;
  float eps;
};

// The kernels as they were compiled for one instruction set.
struct Kernels {
  const char* name;
  void (*product)(const Product&);
  void (*lookup)(const Matrix&, const int32_t* rows, long count, float* y);
  void (*attention)(const Attention&);
  void (*rope)(const Rope&);
  void (*norm)(const Norm&);
  void (*activation)(Activation, const float* x, float* y, long count);
  void (*softmax)(const float* x, float* y, long m, int width);
};

// The variants that this processor can run, the fastest first. A null pointer ends the list.
const Kernels* const* variants();

// Calls part(job, 0) up to part(job, count - 1) on whichever threads are free.
void share(void (*part)(const void* job, long index), const void* job, long count);
int thread_count();

// Memory of the calling thread, aligned to 64 bytes. It lasts until the slot is asked for again.
enum class Slot : int { inputs, weights, scales, sums, count };
void* scratch(Slot slot, long bytes);

}  // namespace mlxk
#pragma GCC visibility pop

namespace mlxk {
namespace {  // each variant needs its own copy of inline code, compiled for its instruction set

constexpr long pieces(long length, long size) { return (length + size - 1) / size; }
constexpr long round_up(long length, long size) { return pieces(length, size) * size; }
constexpr long least(long a, long b) { return a < b ? a : b; }
constexpr long most(long a, long b) { return a > b ? a : b; }
constexpr int size_of(Type type) { return type == Type::f32 ? 4 : 2; }

// Calls body(first, end) for ranges of `size` that cover 0 to `count`.
template <class Body>
void parallel(long count, long size, const Body& body) {
  auto range = [&](long index) { body(index * size, least(count, (index + 1) * size)); };
  share([](const void* job, long index) { (*static_cast<const decltype(range)*>(job))(index); },
        &range, pieces(count, size));
}

}  // namespace
}  // namespace mlxk
