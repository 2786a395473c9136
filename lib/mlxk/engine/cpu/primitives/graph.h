// Captures the graph of one decoding step, to run it again with other inputs.
//
// Building and scheduling a step's thousand nodes takes MLX longer than a small model's arithmetic.
// A captured graph keeps the memory of every node, so views need no work at all, and a step is just
// the list of its kernels. This is what CUDA graphs do for vLLM.
#pragma once

#include <unordered_map>

#include "mlx/transforms.h"
#include "primitive.h"

namespace mlxk {

// Writes one token's keys or values into the memory of `cache`, which nothing else may share.
inline mx::array write_token(const mx::array& cache, const mx::array& token,
                             const mx::array& position) {
  require(cache.ndim() == 4 &&
              token.shape() == mx::Shape{cache.shape(0), cache.shape(1), 1, cache.shape(3)} &&
              token.dtype() == cache.dtype() && position.dtype() == mx::int32,
          "a token that fits the cache");
  require(cache.is_available() && cache.flags().row_contiguous, "an evaluated cache without gaps");
  const long heads = cache.shape(0) * cache.shape(1), room = cache.shape(2),
             bytes = token.nbytes() / heads;
  auto run = [=](const Kernels&, Inputs& in, void* y) {
    long at = least(most(*in[2].dense<int32_t>(), 0), room - 1);
    for (long head = 0; head < heads; head++)
      std::memcpy(static_cast<uint8_t*>(y) + (head * room + at) * bytes,
                  in[1].dense() + head * bytes, bytes);
  };
  return lazily("MlxkWriteToken", cache.shape(), cache.dtype(), {cache, token, position}, run,
                true);
}

class Graph {
 public:
  // Evaluates `output`. The inputs must still be lazy: had the model read their values in Python,
  // the graph would hold for those values only.
  Graph(std::vector<mx::array> inputs, mx::array output) : state_(new State{inputs, output}) {
    std::unordered_map<std::uintptr_t, bool> varies;
    for (const mx::array& input : inputs) {
      require(input.status() == mx::array::unscheduled, "a step that does not look at its inputs");
      varies[input.id()] = true;
    }
    require(collect(output, varies), "a result that depends on the inputs");
    mx::eval(output);  // the nodes are all referenced here, so none gives its memory to another
    require(output.flags().row_contiguous, "a result without gaps");
    for (Node& node : state_->nodes) record(node);
  }

  mx::array operator()(const std::vector<mx::array>& inputs) const {
    require(inputs.size() == state_->inputs.size(), "the inputs that were captured");
    for (size_t i = 0; i < inputs.size(); i++)
      require(inputs[i].shape() == state_->inputs[i].shape() &&
                  inputs[i].itemsize() == state_->inputs[i].itemsize(),
              "inputs like those that were captured");
    auto run = [state = state_](const Kernels&, Inputs& in, void* y) {
      for (size_t i = 0; i < in.size(); i++)
        if (mx::array& own = state->inputs[i]; own.is_available())
          std::memcpy(own.data<uint8_t>(), in[i].dense(), own.nbytes());
      for (auto& task : state->tasks) task();
      std::memcpy(y, state->output.data<uint8_t>(), state->output.nbytes());
    };
    return lazily("MlxkGraph", state_->output.shape(), state_->output.dtype(), inputs, run);
  }

 private:
  // Evaluation detaches an array from its primitive and inputs, so they are kept here.
  struct Node {
    mx::array out;
    std::shared_ptr<mx::Primitive> primitive;
    std::vector<mx::array> inputs;
  };

  struct State {
    std::vector<mx::array> inputs;
    mx::array output;
    std::vector<Node> nodes;
    std::vector<std::function<void()>> tasks;
  };

  // Lists, in order, the nodes that depend on the inputs. Returns whether `x` is one of them.
  bool collect(const mx::array& x, std::unordered_map<std::uintptr_t, bool>& varies) {
    if (auto known = varies.find(x.id()); known != varies.end()) return known->second;
    bool result = false;
    if (x.status() == mx::array::unscheduled)
      for (const mx::array& input : x.inputs()) result |= collect(input, varies);
    if (result) state_->nodes.push_back({x, x.primitive_ptr(), x.inputs()});
    return varies[x.id()] = result;
  }

  void record(Node& node) {
    std::string_view name = node.primitive->name();
    if (auto kernel = dynamic_cast<KernelPrimitive*>(node.primitive.get()))
      state_->tasks.push_back(kernel->task(node.inputs, node.out));
    else if (name == "Add")
      record_elementwise(node, std::plus<float>());
    else if (name == "Multiply")
      record_elementwise(node, std::multiplies<float>());
    else if (name == "Divide")
      record_elementwise(node, std::divides<float>());
    else
      require(node.inputs.size() == 1 && node.out.buffer().ptr() == node.inputs[0].buffer().ptr(),
              "a step of kernels, views and plain arithmetic");
  }

  template <class Operation>
  void record_elementwise(Node& node, Operation operation) {
    require(node.out.dtype() == mx::float32 && node.out.flags().row_contiguous,
            "float32 arithmetic");
    state_->tasks.push_back([=, y = node.out.data<float>(), count = node.out.size(),
                             left = Input(node.inputs[0]),
                             right = Input(node.inputs[1])]() mutable {
      left.forget_copy(), right.forget_copy();
      const float *a = left.dense<float>(), *b = right.dense<float>();
      for (size_t i = 0; i < count; i++) y[i] = operation(a[i], b[i]);
    });
  }

  std::shared_ptr<State> state_;
};

}  // namespace mlxk
