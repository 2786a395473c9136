// An MLX primitive that runs one of the kernels on MLX's CPU stream.
#pragma once

#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

#include "../kernels/kernels.h"
#include "mlx/backend/cpu/encoder.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace mlxk {

namespace mx = mlx::core;

// The variant that new operations use.
inline const Kernels* chosen = variants()[0];

// Python sees a ValueError, and leaves the case to MLX's own operator.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("mlxk's CPU kernels need ") + what);
}

inline Type type_of(const mx::array& x) {
  mx::Dtype type = x.dtype();
  require(type == mx::float32 || type == mx::float16 || type == mx::bfloat16, "floats");
  return type == mx::float32 ? Type::f32 : type == mx::float16 ? Type::f16 : Type::bf16;
}

inline mx::array as_float32(const mx::array& x) { return mx::astype(x, mx::float32); }

// The memory of an evaluated input. MLX keeps it alive until the kernel has run.
class Input {
 public:
  explicit Input(const mx::array& x)
      : data_(x.data<uint8_t>()), shape_(x.shape()), strides_(x.strides()), size_(x.itemsize()),
        dense_(x.flags().row_contiguous) {}

  // The values without gaps. Only an array that is laid out otherwise is copied.
  template <class T = uint8_t>
  const T* dense() {
    if (!dense_) compact();
    return reinterpret_cast<const T*>(data_);
  }

  // An array of four axes. A mask may have any strides; other arrays need a contiguous last axis.
  Heads heads(Type type, bool is_mask = false) {
    if (!is_mask && strides_[3] != 1) dense();
    Heads result{data_, type, {}};
    for (int axis = 0; axis < 4; axis++) result.strides[axis] = strides_[axis] * size_;
    return result;
  }

 private:
  void compact() {
    mx::Strides packed(shape_.size());
    long count = 1;
    for (int axis = shape_.size() - 1; axis >= 0; count *= shape_[axis--]) packed[axis] = count;
    copy_.resize(count * size_);
    uint8_t* to = copy_.data();
    copy_axis(0, data_, to);
    data_ = copy_.data(), strides_ = packed, dense_ = true;
  }

  void copy_axis(size_t axis, const uint8_t* from, uint8_t*& to) const {
    bool is_run = axis + 1 == shape_.size() && strides_[axis] == 1;
    if (is_run || axis == shape_.size()) {
      long bytes = size_ * (is_run ? shape_[axis] : 1);
      std::memcpy(to, from, bytes);
      to += bytes;
      return;
    }
    for (long i = 0; i < shape_[axis]; i++) copy_axis(axis + 1, from + i * strides_[axis] * size_, to);
  }

  const uint8_t* data_;
  mx::Shape shape_;
  mx::Strides strides_;
  long size_;
  bool dense_;
  std::vector<uint8_t> copy_;
};

using Inputs = std::vector<Input>;

template <class Run>
class KernelPrimitive : public mx::UnaryPrimitive {
 public:
  KernelPrimitive(const char* name, Run run)
      : UnaryPrimitive(mx::default_stream(mx::Device::cpu)), name_(name), run_(std::move(run)) {}

  const char* name() const override { return name_; }

  void eval_cpu(const std::vector<mx::array>& inputs, mx::array& out) override {
    out.set_data(mx::allocator::malloc(out.nbytes()));
    auto task = [run = run_, kernels = kernels_, in = Inputs(inputs.begin(), inputs.end()),
                 y = out.data<uint8_t>()]() mutable { run(*kernels, in, y); };
    mx::cpu::get_command_encoder(stream()).dispatch(std::move(task));
  }

  void eval_gpu(const std::vector<mx::array>&, mx::array&) override {
    throw std::runtime_error("mlxk's CPU kernels cannot run on a GPU");
  }

 private:
  const char* name_;
  const Kernels* kernels_ = chosen;
  Run run_;
};

// A lazy array whose values come from run(kernels, inputs, memory of the result).
template <class Run>
mx::array lazily(const char* name, mx::Shape shape, mx::Dtype type, std::vector<mx::array> inputs, Run run) {
  for (const mx::array& input : inputs) require(input.size() > 0, "arrays that are not empty");
  auto primitive = std::make_shared<KernelPrimitive<Run>>(name, std::move(run));
  return mx::array(std::move(shape), type, std::move(primitive), std::move(inputs));
}

}  // namespace mlxk
