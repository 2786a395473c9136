// Products with weights as they are stored: for a linear layer, and for a mixture of experts.
#pragma once

#include <optional>
#include <string_view>

#include "primitive.h"

namespace mlxk {

using MaybeArray = std::optional<mx::array>;

// The arrays of a layer's weights, checked against each other.
struct Weights {
  Matrix matrix{};  // of one expert, and without addresses, which only evaluated arrays have
  std::vector<mx::array> arrays;

  Weights(const mx::array& w, const MaybeArray& scales, const MaybeArray& biases, int group_size,
          int bits, std::string_view mode)
      : arrays{w} {
    require(w.ndim() >= 2, "weights with rows");
    if (!scales) {
      matrix = {.mode = Mode::dense,
                .type = type_of(w),
                .group_size = 1,
                .n = w.shape(-2),
                .k = w.shape(-1)};
      return;
    }
    matrix = {.bits = bits, .group_size = group_size, .n = w.shape(-2)};
    arrays.push_back(*scales);
    if (mode == "affine") {
      require(bits >= 2 && bits <= 8 && bits != 7, "2 to 6 or 8 bits");
      require(group_size == 32 || group_size == 64 || group_size == 128, "groups of 32, 64 or 128");
      require(biases && biases->shape() == scales->shape() && biases->dtype() == scales->dtype(),
              "biases like the scales");
      matrix.mode = Mode::affine, matrix.type = type_of(*scales);
      arrays.push_back(*biases);
    } else {
      require(mode == "mxfp4" || mode == "nvfp4" || mode == "mxfp8", "a mode that they know");
      matrix.mode = mode == "mxfp4" ? Mode::mxfp4 : mode == "nvfp4" ? Mode::nvfp4 : Mode::mxfp8;
      require(bits == (mode == "mxfp8" ? 8 : 4) && group_size == (mode == "nvfp4" ? 16 : 32) &&
                  scales->dtype() == mx::uint8,
              "the mode's own bits, groups and scales");
    }
    matrix.k = long(w.shape(-1)) * 32 / bits;
    mx::Shape expected = w.shape();
    expected.back() = matrix.k / group_size;
    require(w.dtype() == mx::uint32 &&
                long(expected.back()) * group_size * bits == 32L * w.shape(-1) &&
                scales->shape() == expected,
            "one scale for each group of packed weights");
  }
};

// The matrix of one expert, whose arrays are the first of `in`.
inline Matrix located(Matrix w, Inputs& in, long expert) {
  long values = expert * w.n * w.k, groups = values / w.group_size;
  w.data = in[0].dense() + (w.mode == Mode::dense ? values * size_of(w.type) : values * w.bits / 8);
  if (w.mode != Mode::dense)
    w.scales = in[1].dense() + groups * (w.mode == Mode::affine ? size_of(w.type) : 1);
  if (w.mode == Mode::affine) w.biases = in[2].dense() + groups * size_of(w.type);
  return w;
}

inline mx::array linear(const mx::array& x, Weights weights, const MaybeArray& bias, bool half) {
  const Matrix w = weights.matrix;
  require(weights.arrays[0].ndim() == 2 && x.ndim() > 0 && x.shape(-1) == w.k,
          "x as wide as one matrix");
  require(!bias || bias->shape() == mx::Shape{w.n}, "one bias for each row of weights");
  size_t at = weights.arrays.size();
  weights.arrays.push_back(as_float32(x));
  if (bias) weights.arrays.push_back(as_float32(*bias));
  mx::Shape shape = x.shape();
  shape.back() = w.n;
  int m = x.size() / most(w.k, 1);
  return lazily("MlxkLinear", shape, half ? mx::float16 : mx::float32, std::move(weights.arrays),
                [=](const Kernels& kernels, Inputs& in, void* y) {
                  const float* added = in.size() > at + 1 ? in[at + 1].dense<float>() : nullptr;
                  kernels.product({located(w, in, 0), in[at].dense<float>(), added, y,
                                   half ? Type::f16 : Type::f32, m});
                });
}

inline mx::array embedding(const mx::array& ids, Weights weights) {
  const Matrix w = weights.matrix;
  require(weights.arrays[0].ndim() == 2 && mx::issubdtype(ids.dtype(), mx::integer),
          "whole numbers as rows");
  weights.arrays.push_back(ids.itemsize() == 4 ? ids : mx::astype(ids, mx::int32));
  mx::Shape shape = ids.shape();
  shape.push_back(w.k);
  return lazily("MlxkEmbedding", shape, mx::float32, std::move(weights.arrays),
                [w, count = long(ids.size())](const Kernels& kernels, Inputs& in, void* y) {
                  kernels.lookup(located(w, in, 0), in.back().dense<int32_t>(), count,
                                 static_cast<float*>(y));
                });
}

// Each matrix of x times the expert that `indices` names for it. The rows that go to one expert are
// multiplied together, so its weights are read once.
inline mx::array gathered_linear(const mx::array& x, Weights weights, const mx::array& indices) {
  const Matrix w = weights.matrix;
  require(weights.arrays[0].ndim() == 3 && x.ndim() >= 2 && x.shape(-1) == w.k,
          "x as wide as the experts");
  require(mx::issubdtype(indices.dtype(), mx::integer) && x.size() > 0, "whole numbers as indices");
  const long m = x.shape(-2), experts = weights.arrays[0].shape(0), at = weights.arrays.size();
  mx::array numbers = mx::arange(x.size() / (m * w.k), mx::uint32);
  auto pairs =
      mx::broadcast_arrays({mx::reshape(numbers, mx::Shape(x.shape().begin(), x.shape().end() - 2)),
                            mx::astype(indices, mx::uint32)});
  weights.arrays.insert(weights.arrays.end(), {as_float32(x), pairs[0], pairs[1]});
  mx::Shape shape = pairs[0].shape();
  shape.push_back(m), shape.push_back(w.n);
  const long count = pairs[0].size(), x_size = m * w.k, y_size = m * w.n;
  return lazily(
      "MlxkGatheredLinear", shape, mx::float32, std::move(weights.arrays),
      [=](const Kernels& kernels, Inputs& in, void* result) {
        const uint32_t *sources = in[at + 1].dense<uint32_t>(),
                       *choices = in[at + 2].dense<uint32_t>();
        std::vector<std::vector<long>> users(experts);
        for (long i = 0; i < count; i++) users[least(choices[i], experts - 1)].push_back(i);
        std::vector<float> x, y;
        for (long expert = 0; expert < experts; expert++) {
          const std::vector<long>& own = users[expert];
          if (own.empty()) continue;
          x.resize(own.size() * x_size), y.resize(own.size() * y_size);
          for (size_t i = 0; i < own.size(); i++)
            std::copy_n(in[at].dense<float>() + sources[own[i]] * x_size, x_size, &x[i * x_size]);
          kernels.product({located(w, in, expert), x.data(), nullptr, y.data(), Type::f32,
                           int(own.size() * m)});
          for (size_t i = 0; i < own.size(); i++)
            std::copy_n(&y[i * y_size], y_size, static_cast<float*>(result) + own[i] * y_size);
        }
      });
}

}  // namespace mlxk
