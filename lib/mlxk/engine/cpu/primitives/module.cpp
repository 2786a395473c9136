// The Python module `_primitives`. _primitives.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "graph.h"
#include "operators.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace mlxk;

NB_MODULE(_primitives, module) {
  using Array = const mx::array&;
  using Maybe = const MaybeArray&;
  module.def("variants", [] {
    std::vector<std::string> names;
    for (auto variant = variants(); *variant; variant++) names.push_back((*variant)->name);
    return names;
  });
  module.def("use", [](std::string_view name) {
    auto variant = variants();
    while (*variant && (*variant)->name != name) variant++;
    require(*variant, "a variant that this processor can run");
    chosen = *variant;
  });

  module.def(
      "linear",
      [](Array x, Array w, Maybe bias, bool half, Maybe scales, Maybe biases, int group_size,
         int bits, std::string_view mode) {
        return linear(x, {w, scales, biases, group_size, bits, mode}, bias, half);
      },
      "x"_a, "w"_a, "bias"_a = nb::none(), "half"_a = false, "scales"_a = nb::none(),
      "biases"_a = nb::none(), "group_size"_a = 0, "bits"_a = 0, "mode"_a = "");
  module.def(
      "gathered_linear",
      [](Array x, Array w, Array indices, Maybe scales, Maybe biases, int group_size, int bits,
         std::string_view mode) {
        return gathered_linear(x, {w, scales, biases, group_size, bits, mode}, indices);
      },
      "x"_a, "w"_a, "indices"_a, "scales"_a = nb::none(), "biases"_a = nb::none(),
      "group_size"_a = 0, "bits"_a = 0, "mode"_a = "");
  module.def(
      "embedding",
      [](Array ids, Array w, Maybe scales, Maybe biases, int group_size, int bits,
         std::string_view mode) {
        return embedding(ids, {w, scales, biases, group_size, bits, mode});
      },
      "ids"_a, "w"_a, "scales"_a = nb::none(), "biases"_a = nb::none(), "group_size"_a = 0,
      "bits"_a = 0, "mode"_a = "");

  module.def("write_token", write_token);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<std::vector<mx::array>, mx::array>(), nb::call_guard<nb::gil_scoped_release>())
      .def("__call__", &Graph::operator());

  module.def("scaled_dot_product_attention", attention, "q"_a, "k"_a, "v"_a, nb::kw_only(),
             "scale"_a, "mask"_a = nb::none(), "sinks"_a = nb::none());
  module.def("rope", rope, "a"_a, "dims"_a, nb::kw_only(), "traditional"_a, "base"_a.none(),
             "scale"_a, "offset"_a, "freqs"_a = nb::none());
  module.def(
      "rms_norm", [](Array x, Maybe weight, float eps) { return norm(x, weight, {}, eps, false); },
      "x"_a, "weight"_a.none(), "eps"_a);
  module.def(
      "layer_norm",
      [](Array x, Maybe weight, Maybe bias, float eps) { return norm(x, weight, bias, eps, true); },
      "x"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a);
  module.def(
      "softmax", [](Array x, int axis, bool) { return mlxk::softmax(x, axis); }, "a"_a, "axis"_a,
      nb::kw_only(), "precise"_a = false);
  module.def("silu", activation<Activation::silu>);
  module.def("gelu", activation<Activation::gelu>);
  module.def("gelu_approx", activation<Activation::gelu_tanh>);
}
