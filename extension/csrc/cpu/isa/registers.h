// All that differs between instruction sets: the width of a register, partial and streaming
// memory accesses, and conversions of narrow elements.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define NK_INLINE inline __attribute__((always_inline))
#define NK_NOINLINE __attribute__((noinline))

namespace normkernels::cpu::OPFORGE_ISA {

#if defined(__AVX512BW__)
constexpr int kRegisterBytes = 64;
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32;
#else
constexpr int kRegisterBytes = 16;
#endif

template <class Element, int kBytes = kRegisterBytes>
struct RegisterOf {
  typedef Element Type __attribute__((vector_size(kBytes)));
};
template <class Element, int kBytes = kRegisterBytes>
using Register = typename RegisterOf<Element, kBytes>::Type;

using Bits = Register<long long>;
using Floats = Register<float>;
using Doubles = Register<double>;
using Ints = Register<int32_t>;

enum class BFloat16 : uint16_t {};
enum class Float16 : uint16_t {};

template <class Value>
NK_INLINE Value read(const void* address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Each level defines at least these functions:
//   fma(a, b, c)                        a * b + c
//   read_first(address, bytes)          a register's first bytes, and zeros after them
//   write_first(address, bits, bytes)   neither touches any other byte of memory
//   stream(address, bits), fence()      an aligned store past the cache, and a wait for such stores
//   widen(address)                      one register of floats from narrow elements
//   narrow(type, low, high)             two registers as 16-bit floats, rounded half to even
//   low_bytes(low, high)                two registers of integers as half a register of bytes
//
// On x86, bfloat16 is rounded on whole registers of upper halves: one goes up if its lower half,
// with the upper's last bit or-ed in, exceeds 0x8000. The saturating sum and the maximum keep the
// NaNs 0x7fff and 0xffff from wrapping around.

#if defined(__AVX512BW__)

NK_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
NK_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }

NK_INLINE __mmask64 first(int bytes) { return bytes < 64 ? (1ull << bytes) - 1 : ~0ull; }
NK_INLINE Bits read_first(const void* address, int bytes) {
  return _mm512_maskz_loadu_epi8(first(bytes), address);
}
NK_INLINE void write_first(void* address, Bits bits, int bytes) {
  _mm512_mask_storeu_epi8(address, first(bytes), bits);
}
NK_INLINE void stream(void* address, Bits bits) {
  _mm512_stream_si512(static_cast<__m512i*>(address), bits);
}
NK_INLINE void fence() { _mm_sfence(); }

// The all-ones masks below stand in for unmasked forms, on which GCC 12 warns falsely.
constexpr Register<uint16_t> kWordIndex = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                           11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                           22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

NK_INLINE Floats widen(const BFloat16* address) {
  const __m512i words = _mm512_castsi256_si512(read<__m256i>(address));
  return Floats(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, Bits(kWordIndex / 2), words));
}
NK_INLINE Floats widen(const Float16* address) {
  return _mm512_maskz_cvtph_ps(0xffff, read<__m256i>(address));
}
NK_INLINE Floats widen(const uint8_t* address) {
  const Ints integers = Ints(_mm512_maskz_cvtepu8_epi32(0xffff, read<__m128i>(address)));
  return __builtin_convertvector(integers, Floats);
}
NK_INLINE Floats widen(const int8_t* address) {
  const Ints integers = Ints(_mm512_maskz_cvtepi8_epi32(0xffff, read<__m128i>(address)));
  return __builtin_convertvector(integers, Floats);
}

NK_INLINE Bits narrow(BFloat16, Floats low, Floats high) {
  const Bits lower = _mm512_permutex2var_epi16(Bits(low), Bits(kWordIndex * 2), Bits(high));
  const Bits upper = _mm512_permutex2var_epi16(Bits(low), Bits(kWordIndex * 2 + 1), Bits(high));
  const Bits one = _mm512_set1_epi16(1), half = _mm512_set1_epi16(INT16_MIN);
  const __mmask32 up = _mm512_cmpgt_epu16_mask(lower | (upper & one), half);
  return _mm512_mask_max_epu16(upper, up, upper, _mm512_adds_epi16(upper, one));
}
NK_INLINE Bits narrow(Float16, Floats low, Floats high) {
  const __m256i first = _mm512_maskz_cvtps_ph(0xffff, low, _MM_FROUND_TO_NEAREST_INT);
  const __m256i second = _mm512_maskz_cvtps_ph(0xffff, high, _MM_FROUND_TO_NEAREST_INT);
  return _mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(first), second, 1);
}
NK_INLINE Bits low_bytes(Ints low, Ints high) {
  const Bits words = _mm512_permutex2var_epi16(Bits(low), Bits(kWordIndex * 2), Bits(high));
  return _mm512_castsi256_si512(_mm512_maskz_cvtepi16_epi8(~0u, words));
}

#elif defined(__AVX2__)

NK_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
NK_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }

// Masks cover whole 32-bit lanes only; a word and a byte may be left after the last of those.
constexpr Ints kLaneIndex = {0, 1, 2, 3, 4, 5, 6, 7};

NK_INLINE Bits read_first(const void* address, int bytes) {
  const int lanes = bytes >> 2;
  const uint8_t* tail = static_cast<const uint8_t*>(address) + (bytes & ~3);
  const int32_t word = bytes & 2 ? read<uint16_t>(tail) : 0;
  const int32_t byte = bytes & 1 ? tail[bytes & 2] << 8 * (bytes & 2) : 0;
  return _mm256_maskload_epi32(static_cast<const int*>(address), Bits(kLaneIndex < lanes)) |
         Bits((kLaneIndex == lanes) & (word | byte));
}
NK_INLINE void write_first(void* address, Bits bits, int bytes) {
  const int lanes = bytes >> 2;
  uint8_t* tail = static_cast<uint8_t*>(address) + (bytes & ~3);
  _mm256_maskstore_epi32(static_cast<int*>(address), Bits(kLaneIndex < lanes), bits);
  const uint32_t rest = Ints(_mm256_permutevar8x32_epi32(bits, _mm256_set1_epi32(lanes)))[0];
  if (bytes & 2) std::memcpy(tail, &rest, 2);
  if (bytes & 1) tail[bytes & 2] = rest >> 8 * (bytes & 2);
}
NK_INLINE void stream(void* address, Bits bits) {
  _mm256_stream_si256(static_cast<__m256i*>(address), bits);
}
NK_INLINE void fence() { _mm_sfence(); }

NK_INLINE Floats widen(const BFloat16* address) {
  const Bits twice = _mm256_broadcastsi128_si256(read<__m128i>(address));
  return Floats(_mm256_shuffle_epi8(twice, Bits(kLaneIndex * 0x02020000 + 0x01008080)));
}
NK_INLINE Floats widen(const Float16* address) { return _mm256_cvtph_ps(read<__m128i>(address)); }
NK_INLINE Floats widen(const uint8_t* address) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<long long>(address))));
}
NK_INLINE Floats widen(const int8_t* address) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read<long long>(address))));
}

// bfloat16 is a quarter quicker if nothing moves between the halves of a register. Two registers
// then hold elements 0-3 and 8-11, and 4-7 and 12-15.
#define NK_UNORDERED_BFLOAT16

NK_INLINE Floats widen_low(Bits words) { return Floats(_mm256_unpacklo_epi16(Bits{}, words)); }
NK_INLINE Floats widen_high(Bits words) { return Floats(_mm256_unpackhi_epi16(Bits{}, words)); }
NK_INLINE Bits narrow_unordered(Floats low, Floats high) {
  constexpr long long kLower = 0x0d0c090805040100, kUpper = 0x0f0e0b0a07060302;
  const Bits first = _mm256_shuffle_epi8(Bits(low), Bits{kLower, kUpper, kLower, kUpper});
  const Bits second = _mm256_shuffle_epi8(Bits(high), Bits{kUpper, kLower, kUpper, kLower});
  const Bits lower = _mm256_blend_epi32(first, second, 0xcc);
  const Bits upper = _mm256_alignr_epi8(second, first, 8);
  const Bits one = _mm256_set1_epi16(1), half = _mm256_set1_epi16(INT16_MIN);
  const Bits up = _mm256_min_epu16(_mm256_subs_epu16(lower | (upper & one), half), one);
  return _mm256_max_epu16(upper, _mm256_adds_epi16(upper, up));
}
// Turns either order into the other.
NK_INLINE void reorder(Floats& low, Floats& high) {
  const Floats first = _mm256_permute2f128_ps(low, high, 0x20);
  high = _mm256_permute2f128_ps(low, high, 0x31);
  low = first;
}

NK_INLINE Bits narrow(BFloat16, Floats low, Floats high) {
  return _mm256_permute4x64_epi64(narrow_unordered(low, high), 0xd8);
}
NK_INLINE Bits narrow(Float16, Floats low, Floats high) {
  return _mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                          _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
}
NK_INLINE Bits low_bytes(Ints low, Ints high) {
  const Bits words = _mm256_packus_epi32(Bits(low & 0xff), Bits(high & 0xff));
  return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words, words), Bits(Ints{0, 4, 1, 5}));
}

#else

template <class Value>
NK_INLINE Value fma(Value a, Value b, Value c) {
  return a * b + c;
}

NK_INLINE Bits read_first(const void* address, int bytes) {
  Bits bits{};
  std::memcpy(&bits, address, bytes);
  return bits;
}
NK_INLINE void write_first(void* address, Bits bits, int bytes) {
  std::memcpy(address, &bits, bytes);
}
NK_INLINE void stream(void* address, Bits bits) { std::memcpy(address, &bits, sizeof bits); }
NK_INLINE void fence() {}

using Words = Register<uint16_t, 8>;
using Unsigned = Register<uint32_t>;

NK_INLINE Unsigned read_words(const void* address) {
  return __builtin_convertvector(read<Words>(address), Unsigned);
}
NK_INLINE Bits join_words(Ints low, Ints high) {
  const Words words[] = {__builtin_convertvector(low, Words), __builtin_convertvector(high, Words)};
  return read<Bits>(words);
}

NK_INLINE Floats widen(const BFloat16* address) { return Floats(read_words(address) << 16); }
NK_INLINE Bits narrow(BFloat16, Floats low, Floats high) {
  const auto round = [](Floats value) {
    const Unsigned bits = Unsigned(value);
    return value == value ? Ints((bits + 0x7fff + (bits >> 16 & 1)) >> 16) : 0x7fc0;
  };
  return join_words(round(low), round(high));
}

template <class Byte>
NK_INLINE Floats widen(const Byte* address) {
  return __builtin_convertvector(Ints{address[0], address[1], address[2], address[3]}, Floats);
}
NK_INLINE Bits low_bytes(Ints low, Ints high) {
  const auto words = Register<uint16_t>(join_words(low, high));
  const auto bytes = __builtin_convertvector(words, Register<uint8_t, 8>);
  return Bits{read<long long>(&bytes)};
}

#if defined(__aarch64__)
NK_INLINE Floats widen(const Float16* address) { return vcvt_f32_f16(read<float16x4_t>(address)); }
NK_INLINE Bits narrow(Float16, Floats low, Floats high) {
  return Bits(vcombine_f16(vcvt_f16_f32(low), vcvt_f16_f32(high)));
}
#else
constexpr int32_t kRebias = (127 - 15) << 23;  // from float16's exponent field to float32's

NK_INLINE Floats widen(const Float16* address) {
  const Unsigned word = read_words(address);
  const Ints magnitude = Ints(word & 0x7fff);
  const Ints subnormal = Ints(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
  const Ints normal = (magnitude << 13) + kRebias + ((magnitude >= 0x7c00) & kRebias);
  return Floats((magnitude < 0x400 ? subnormal : normal) | Ints(word >> 15 << 31));
}
NK_INLINE Bits narrow(Float16, Floats low, Floats high) {
  const auto round = [](Floats value) {
    const Ints bits = Ints(value) & INT32_MAX;
    // The last place of 0.5f is float16's smallest step, so this sum does the rounding.
    const Ints subnormal = Ints(Floats(bits) + 0.5f) & 0x7ff;
    const Ints normal = Ints(Unsigned(bits) - kRebias + 0xfff + Unsigned(bits >> 13 & 1)) >> 13;
    const Ints number = normal < 0x400 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return (value == value ? number : 0x7e00) | (Ints(value) >> 16 & 0x8000);
  };
  return join_words(round(low), round(high));
}
#endif

#endif

}  // namespace normkernels::cpu::OPFORGE_ISA
