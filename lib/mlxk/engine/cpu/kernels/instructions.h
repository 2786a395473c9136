// The few operations that are written for each instruction set. All else uses the compiler's
// vector types. (Highway would do this too, but no package index that pip reads has it.)
//
// `dot4` adds to each 32-bit lane the four products of its bytes: weights from 0 to 15, and signed
// inputs. Where NARROW_DOTS holds, its sums have 16 bits, and need `widen_dots` after eight calls.
#pragma once

#include <cstdint>

#if defined(PORTABLE)
#define VECTOR_BYTES 16
#elif defined(__AVX512F__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#else
#include <arm_neon.h>
#define VECTOR_BYTES 16
#endif

#define INLINE [[gnu::always_inline]] inline

namespace mlxk {
namespace {

constexpr int LANES = VECTOR_BYTES / 4;
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES / 4)));

#if defined(X86)

#if VECTOR_BYTES == 64
constexpr int REGISTERS = 32;
using Whole = __m512i;
using Half = __m256i;
INLINE Words widen(Bytes x) { return Words(_mm512_cvtepu8_epi32(__m128i(x))); }
#else
constexpr int REGISTERS = 16;
using Whole = __m256i;
using Half = __m128i;
INLINE Words widen(Bytes x) { return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(int64_t(x)))); }
#endif

INLINE Words widen(Halves x) { return Words(X86(cvtepu16_epi32)(Half(x))); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE Floats from_f16(Halves x) { return X86(cvtph_ps)(Half(x)); }
INLINE Halves to_f16(Floats x) { return Halves(X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT)); }

#ifdef __AVX512VNNI__
constexpr bool NARROW_DOTS = false;
INLINE Ints dot4(Ints sum, Ints w, Ints x) {
  return Ints(_mm512_dpbusd_epi32(Whole(sum), Whole(w), Whole(x)));
}
INLINE Ints widen_dots(Ints sum) { return sum; }
#else
constexpr bool NARROW_DOTS = true;
INLINE Ints dot4(Ints sum, Ints w, Ints x) {
  return Ints(X86(add_epi16)(Whole(sum), X86(maddubs_epi16)(Whole(w), Whole(x))));
}
INLINE Ints widen_dots(Ints sum) { return Ints(X86(madd_epi16)(Whole(sum), X86(set1_epi16)(1))); }
#endif

#elif !defined(PORTABLE)

constexpr int REGISTERS = 32;
INLINE Words widen(Halves x) { return Words(vmovl_u16(uint16x4_t(x))); }
INLINE Words widen(Bytes x) {
  return widen(Halves(vget_low_u16(vmovl_u8(vcreate_u8(uint32_t(x))))));
}
INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats from_f16(Halves x) { return vcvt_f32_f16(float16x4_t(x)); }
INLINE Halves to_f16(Floats x) { return Halves(vcvt_f16_f32(x)); }

constexpr bool NARROW_DOTS = false;
INLINE Ints widen_dots(Ints sum) { return sum; }
INLINE Ints dot4(Ints sum, Ints w, Ints x) {
  int8x16_t a = int8x16_t(w), b = int8x16_t(x);
#ifdef __ARM_FEATURE_DOTPROD
  return vdotq_s32(sum, a, b);
#else
  int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
  return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(a, b)));
#endif
}

#else

constexpr int REGISTERS = 16;
INLINE Words widen(Halves x) { return __builtin_convertvector(x, Words); }
INLINE Words widen(Bytes x) { return __builtin_convertvector(x, Words); }
INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

INLINE Floats from_f16(Halves x) {
  Words bits = widen(x), size = bits & 0x7fff;
  Words subnormal = Words(__builtin_convertvector(Ints(size), Floats) * 0x1p-24f);
  Words normal = (size << 13) + (112u << 23), special = normal + (112u << 23);
  return Floats((size < 0x400 ? subnormal : size < 0x7c00 ? normal : special) | (bits >> 15) << 31);
}

INLINE Halves to_f16(Floats x) {
  Words size = Words(x) & 0x7fffffff;
  Words subnormal = Words(Floats(size) + 0.5f) - (126u << 23);
  Words normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  Words bits = size < 113u << 23 ? subnormal : size < 143u << 23 ? normal : Words{} + 0x7e00;
  return __builtin_convertvector(bits | (Words(x) >> 31) << 15, Halves);
}

constexpr bool NARROW_DOTS = true;
typedef int16_t Shorts __attribute__((vector_size(VECTOR_BYTES)));
INLINE Ints widen_dots(Ints sum) { return (sum << 16 >> 16) + (sum >> 16); }
INLINE Ints dot4(Ints sum, Ints w, Ints x) {
  Shorts a = Shorts(w), b = Shorts(x);
  return Ints(Shorts(sum) + (a & 255) * (b << 8 >> 8) + (a >> 8) * (b >> 8));
}

#endif

// Keeps a loaded vector in a register. For x86, the compiler would load it again for every use.
template <class V>
INLINE V held(V x) {
#ifdef X86
  asm volatile("" : "+v"(x));
#endif
  return x;
}

// Loads `bytes` bytes, which are no more than a V holds, and fills up with zeros.
template <class V>
INLINE V load_part(const void* from, long bytes) {
  V x{};
#if VECTOR_BYTES == 64
  __m512i whole = _mm512_maskz_loadu_epi8(bytes < 64 ? (1ull << bytes) - 1 : ~0ull, from);
  __builtin_memcpy(&x, &whole, sizeof x);
#else
  __builtin_memcpy(&x, from, bytes);
#endif
  return x;
}

}  // namespace
}  // namespace mlxk
