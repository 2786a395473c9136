// Attention, RoPE, norms, softmax and activations, with the arguments of MLX's own operators.
#pragma once

#include <cmath>
#include <variant>

#include "products.h"

namespace mlxk {

inline Type float32_or_16(const mx::array& x) {
  require(x.dtype() == mx::float32 || x.dtype() == mx::float16, "float32 or float16");
  return type_of(x);
}

using Mask = std::optional<std::variant<mx::array, std::string>>;

inline mx::array attention(const mx::array& q, const mx::array& k, const mx::array& v, float scale,
                           const Mask& mask, const MaybeArray& sinks) {
  require(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4 && q.dtype() == mx::float32,
          "four axes of float32");
  Attention a{.batch = q.shape(0),
              .heads = q.shape(1),
              .kv_heads = k.shape(1),
              .queries = q.shape(2),
              .keys = k.shape(2),
              .key_width = q.shape(3),
              .value_width = v.shape(3),
              .scale = scale};
  require(k.shape() == mx::Shape{a.batch, a.kv_heads, a.keys, a.key_width} &&
              v.shape() == mx::Shape{a.batch, a.kv_heads, a.keys, a.value_width} &&
              a.kv_heads > 0 && a.heads % a.kv_heads == 0,
          "keys and values that fit the queries");
  a.k.type = float32_or_16(k), a.v.type = float32_or_16(v);
  std::vector<mx::array> inputs{q, k, v};
  if (auto given = mask ? std::get_if<mx::array>(&*mask) : nullptr) {
    a.masking = given->dtype() == mx::bool_ ? Attention::boolean : Attention::additive;
    inputs.push_back(mx::broadcast_to(a.masking == Attention::boolean ? *given : as_float32(*given),
                                      {a.batch, a.heads, a.queries, a.keys}));
  } else if (mask) {
    require(std::get<std::string>(*mask) == "causal" && a.queries <= a.keys,
            "a causal mask or an array");
    a.masking = Attention::causal;
  }
  require(!sinks || sinks->shape() == mx::Shape{a.heads}, "one sink for each head");
  if (sinks) inputs.push_back(as_float32(*sinks));
  auto run = [a, has_sinks = bool(sinks)](const Kernels& kernels, Inputs& in, void* y) mutable {
    a.q = in[0].heads(Type::f32), a.k = in[1].heads(a.k.type), a.v = in[2].heads(a.v.type);
    if (a.masking >= Attention::boolean) a.mask = in[3].heads(Type::f32);
    if (has_sinks) a.sinks = in.back().dense<float>();
    a.y = static_cast<float*>(y);
    kernels.attention(a);
  };
  // Models put the heads of a token side by side again, which in this layout copies nothing.
  mx::Shape shape{a.batch, a.queries, a.heads, a.value_width};
  return mx::swapaxes(lazily("MlxkAttention", shape, mx::float32, std::move(inputs), run), 1, 2);
}

inline mx::array rope(const mx::array& x, int dims, bool traditional, std::optional<float> base,
                      float scale, const std::variant<mx::array, int>& offset,
                      const MaybeArray& freqs) {
  require(x.ndim() == 4 && dims > 0 && dims % 2 == 0 && dims <= x.shape(3),
          "four axes and an even width");
  require(freqs ? !base && freqs->shape() == mx::Shape{dims / 2} : bool(base),
          "a base or frequencies");
  Rope r{.x = {.type = float32_or_16(x)},
         .batch = x.shape(0),
         .heads = x.shape(1),
         .length = x.shape(2),
         .width = x.shape(3),
         .dims = dims,
         .traditional = traditional,
         .scale = scale};
  std::vector<mx::array> inputs{x};
  if (freqs) inputs.push_back(as_float32(*freqs));
  const int* common = std::get_if<int>(&offset);
  if (!common)
    inputs.push_back(
        mx::broadcast_to(mx::astype(std::get<mx::array>(offset), mx::int32), {r.batch}));
  auto run = [r, base, start = common ? std::optional(*common) : std::nullopt](
                 const Kernels& kernels, Inputs& in, void* y) mutable {
    std::vector<int> offsets(r.batch, start.value_or(0));
    std::vector<float> frequencies(r.dims / 2);
    double power = 1, ratio = base ? std::pow(double(*base), -2.0 / r.dims) : 0;
    for (int i = 0; i < r.dims / 2; i++, power *= ratio)
      frequencies[i] = base ? power : 1 / in[1].dense<float>()[i];
    r.offsets = start ? offsets.data() : in.back().dense<int>();
    r.x = in[0].heads(r.x.type), r.frequencies = frequencies.data(), r.y = y;
    kernels.rope(r);
  };
  return lazily("MlxkRope", x.shape(), x.dtype(), std::move(inputs), run);
}

// The result has the type of x, so that keys stay float16 through a key norm.
inline mx::array norm(const mx::array& x, const MaybeArray& weight, const MaybeArray& bias,
                      float eps, bool centered) {
  require(x.ndim() > 0 && x.size() > 0, "rows");
  Norm n{.type = float32_or_16(x),
         .m = long(x.size() / x.shape(-1)),
         .width = x.shape(-1),
         .centered = centered,
         .eps = eps};
  std::vector<mx::array> inputs{x};
  for (const MaybeArray& factor : {weight, bias}) {
    require(!factor || factor->shape() == mx::Shape{n.width}, "a weight and a bias as wide as x");
    if (factor) inputs.push_back(as_float32(*factor));
  }
  auto run = [n, has_weight = bool(weight), has_bias = bool(bias)](const Kernels& kernels,
                                                                   Inputs& in, void* y) mutable {
    if (has_weight) n.weight = in[1].dense<float>();
    if (has_bias) n.bias = in.back().dense<float>();
    n.x = in[0].dense(), n.y = y;
    kernels.norm(n);
  };
  return lazily("MlxkNorm", x.shape(), x.dtype(), std::move(inputs), run);
}

inline mx::array softmax(const mx::array& x, int axis) {
  require(x.dtype() == mx::float32 && x.ndim() > 0 && (axis == -1 || axis + 1 == int(x.ndim())),
          "the last axis of float32");
  auto run = [count = long(x.size()), width = x.shape(-1)](const Kernels& kernels, Inputs& in,
                                                           void* y) {
    kernels.softmax(in[0].dense<float>(), static_cast<float*>(y), count / width, width);
  };
  return lazily("MlxkSoftmax", x.shape(), mx::float32, {x}, run);
}

template <Activation KIND>
mx::array activation(const mx::array& x) {
  require(x.dtype() == mx::float32, "float32");
  auto run = [count = long(x.size())](const Kernels& kernels, Inputs& in, void* y) {
    kernels.activation(KIND, in[0].dense<float>(), static_cast<float*>(y), count);
  };
  return lazily("MlxkActivation", x.shape(), mx::float32, {x}, run);
}

}  // namespace mlxk
