// One variant of the kernels. setup.py sets VARIANT to its name, and the compiler's flags.

#include "attention.h"
#include "float_product.h"
#include "int_few_rows.h"
#include "int_many_rows.h"
#include "rows.h"

#define QUOTED(name) #name
#define NAME_OF(variant) QUOTED(variant)

namespace mlxk {
namespace {

void product(const Product& p) {
  if (p.w.mode == Mode::affine && p.w.bits == 4) return p.m > FEW_ROWS ? many_rows(p) : few_rows(p);
  with_format(p.w, [&]<class Format>() { float_product<Format>(p); });
}

// Rows of the weights as floats, for an embedding. As in MLX, a negative number counts from the
// end.
void lookup(const Matrix& w, const int32_t* rows, long count, float* y) {
  for (long i = 0; i < count; i++, y += w.k) {
    long row = least(most(rows[i] < 0 ? rows[i] + w.n : rows[i], 0), w.n - 1);
    with_format(w, [&]<class Format>() {
      if constexpr (Format::QUANTIZED) {
        Scales scales(w, 1);
        scales.read(w, row, 1);
        decode<Format>({w.data + row * row_bytes(w), scales.scales, scales.biases, w.group_size},
                       w.k, y);
      } else {
        for (long at = 0; at < w.k; at += LANES)
          store_floats(y, Type::f32, at, load_floats(w.data, w.type, row * w.k + at, w.k - at),
                       w.k - at);
      }
    });
  }
}

}  // namespace

extern const Kernels VARIANT = {
    NAME_OF(VARIANT), product, lookup, attention, rope, norm, activation, softmax,
};

}  // namespace mlxk
