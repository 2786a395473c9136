// An MLX primitive that runs one of the kernels on MLX's CPU stream.
#pragma once

#include <cstring>
#include <functional>
#include <numeric>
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
      : data_(x.data<uint8_t>()),
        shape_(x.shape()),
        strides_(x.strides()),
        size_(x.itemsize()),
        dense_(x.flags().row_contiguous) {}

  // The values without gaps. Only an array that is laid out otherwise is copied.
  template <class T = uint8_t>
  const T* dense() {
    if (!dense_ && copy_.empty()) {
      copy_.resize(std::reduce(shape_.begin(), shape_.end(), size_, std::multiplies<long>()));
      uint8_t* to = copy_.data();
      copy_axis(0, data_, to);
    }
    return reinterpret_cast<const T*>(dense_ ? data_ : copy_.data());
  }

  // An array of four axes, the last of them contiguous.
  Heads heads(Type type) {
    bool as_it_is = strides_[3] == 1 || shape_[3] == 1;
    Heads result{as_it_is ? data_ : dense(), type, {}};
    for (long axis = 3, packed = size_; axis >= 0; packed *= shape_[axis--])
      result.strides[axis] = as_it_is ? strides_[axis] * size_ : packed;
    return result;
  }

  void forget_copy() { copy_.clear(); }

 private:
  void copy_axis(size_t axis, const uint8_t* from, uint8_t*& to) const {
    bool is_run = axis + 1 == shape_.size() && strides_[axis] == 1;
    if (is_run || axis == shape_.size()) {
      long bytes = size_ * (is_run ? shape_[axis] : 1);
      std::memcpy(to, from, bytes);
      to += bytes;
      return;
    }
    for (long i = 0; i < shape_[axis]; i++)
      copy_axis(axis + 1, from + i * strides_[axis] * size_, to);
  }

  const uint8_t* data_;
  mx::Shape shape_;
  mx::Strides strides_;
  long size_;
  bool dense_;
  std::vector<uint8_t> copy_;
};

using Inputs = std::vector<Input>;
using Run = std::function<void(const Kernels&, Inputs&, void* result)>;

class KernelPrimitive : public mx::UnaryPrimitive {
 public:
  KernelPrimitive(const char* name, Run run, bool in_place)
      : UnaryPrimitive(mx::default_stream(mx::Device::cpu)),
        name_(name),
        run_(std::move(run)),
        in_place_(in_place) {}

  const char* name() const override { return name_; }

  // The work on arrays that have their memory. It can be done again after their values changed.
  auto task(const std::vector<mx::array>& inputs, mx::array& out) const {
    return [run = run_, kernels = kernels_, in = Inputs(inputs.begin(), inputs.end()),
            y = out.data<uint8_t>()]() mutable {
      for (Input& input : in) input.forget_copy();
      run(*kernels, in, y);
    };
  }

  void eval_cpu(const std::vector<mx::array>& inputs, mx::array& out) override {
    if (in_place_)
      out.copy_shared_buffer(inputs[0]);
    else
      out.set_data(mx::allocator::malloc(out.nbytes()));
    mx::cpu::get_command_encoder(stream()).dispatch(task(inputs, out));
  }

  void eval_gpu(const std::vector<mx::array>&, mx::array&) override {
    throw std::runtime_error("mlxk's CPU kernels cannot run on a GPU");
  }

 private:
  const char* name_;
  const Kernels* kernels_ = chosen;
  Run run_;
  bool in_place_;
};

// A lazy array whose values come from `run`. One that is `in_place` has the first input's memory.
inline mx::array lazily(const char* name, mx::Shape shape, mx::Dtype type,
                        std::vector<mx::array> inputs, Run run, bool in_place = false) {
  for (const mx::array& input : inputs) require(input.size() > 0, "arrays that are not empty");
  auto primitive = std::make_shared<KernelPrimitive>(name, std::move(run), in_place);
  return mx::array(std::move(shape), type, std::move(primitive), std::move(inputs));
}

}  // namespace mlxk
