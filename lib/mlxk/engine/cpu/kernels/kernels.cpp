// One variant of the kernels. setup.py sets VARIANT to its name, and the compiler's flags.

#include "attention.h"
#include "float_product.h"
#include "int_product.h"
#include "rows.h"

#define QUOTED(name) #name
#define NAME_OF(variant) QUOTED(variant)

namespace mlxk {
namespace {

void product(const Product& p) {
  if (p.w.mode == Mode::affine && p.w.bits == 4) return int_product(p);
  with_format(p.w, [&]<class Format>() { float_product<Format>(p); });
}

}  // namespace

extern const Kernels VARIANT = {
    NAME_OF(VARIANT), product, attention, rope, norm, activation, softmax,
};

}  // namespace mlxk
