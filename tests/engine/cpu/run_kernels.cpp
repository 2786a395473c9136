// Runs kernels of one variant for test_neon.py, which cannot load code for another processor.
//
// Stdin is an image of memory for a fixed address, and stdout is that image after the calls. The
// image begins with the calls: five numbers for each, which are a kernel and its arguments.

#include <sys/mman.h>

#include <cstdio>

#include "kernels.h"

namespace mlxk {
extern const Kernels VARIANT;
}
using namespace mlxk;

int main() {
  const long room = 1 << 26;
  void* image = mmap((void*)(1L << 32), room, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  long size = std::fread(image, 1, room, stdin);
  for (long* c = static_cast<long*>(image); c[0]; c += 5) {
    if (c[0] == 1) VARIANT.product(*(Product*)c[1]);
    if (c[0] == 2) VARIANT.attention(*(Attention*)c[1]);
    if (c[0] == 3) VARIANT.rope(*(Rope*)c[1]);
    if (c[0] == 4) VARIANT.norm(*(Norm*)c[1]);
    if (c[0] == 5) VARIANT.activation(Activation(c[1]), (float*)c[2], (float*)c[3], c[4]);
    if (c[0] == 6) VARIANT.softmax((float*)c[1], (float*)c[2], c[3], c[4]);
  }
  std::fwrite(image, 1, size, stdout);
}
