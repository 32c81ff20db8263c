// The widest vectors of this processor, AVX-512's or AVX2's, and all that the two do differently.
#pragma once

#include <immintrin.h>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace inferstack {

#if defined(__AVX512BW__) && defined(__AVX512DQ__)

#define SIMD(name) _mm512_##name
using floats = __m512;
using ints = __m512i;
constexpr int LANES = 16, REGISTERS = 32;

inline ints loaded(const void * from) { return _mm512_loadu_si512(from); }
inline ints repeated(__m128i bytes) { return _mm512_broadcast_i32x4(bytes); }
inline floats widened(const char * halves) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)halves)); }
inline ints extended(const char * shorts) { return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)shorts)); }
inline ints extended_bytes(const char * bytes) { return _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)bytes)); }
inline floats low_half(ints words) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words)); }
inline void store_bytes(void * to, ints values) { _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(values)); }

inline float largest_of(floats v) { return _mm512_reduce_max_ps(v); }
inline float sum_of(floats v) { return _mm512_reduce_add_ps(v); }
inline int sum_of(ints v) { return _mm512_reduce_add_epi32(v); }

template <int PREDICATE> unsigned lanes_where(floats a, floats b) { return _mm512_cmp_ps_mask(a, b, PREDICATE); }

// A word's four lowest bits, each as the fifth of a byte.
inline ints fifth_bits(ints words) {
    const ints spread = _mm512_setr_epi32(0x00000000, 0x00000010, 0x00001000, 0x00001010, 0x00100000, 0x00100010,
                                          0x00101000, 0x00101010, 0x10000000, 0x10000010, 0x10001000, 0x10001010,
                                          0x10100000, 0x10100010, 0x10101000, 0x10101010);
    return _mm512_permutexvar_epi32(words, spread);
}

// Lane i is the sum of vector i's lanes.
inline floats sums_of(floats (&v)[LANES]) {
    for (int i = 0; i < 8; ++i)
        v[i] = _mm512_unpacklo_ps(v[2 * i], v[2 * i + 1]) + _mm512_unpackhi_ps(v[2 * i], v[2 * i + 1]);
    for (int i = 0; i < 4; ++i)
        v[i] = _mm512_shuffle_ps(v[2 * i], v[2 * i + 1], 0x44) + _mm512_shuffle_ps(v[2 * i], v[2 * i + 1], 0xee);
    for (int i = 0; i < 2; ++i)
        v[i] = _mm512_shuffle_f32x4(v[2 * i], v[2 * i + 1], 0x88) + _mm512_shuffle_f32x4(v[2 * i], v[2 * i + 1], 0xdd);
    return _mm512_shuffle_f32x4(v[0], v[1], 0x88) + _mm512_shuffle_f32x4(v[0], v[1], 0xdd);
}

// The last steps of `transpose`, on blocks of four lanes.
inline void transpose_blocks(ints (&v)[LANES]) {
    for (int i = 0; i < 4; ++i) {
        const ints even[2] = { _mm512_shuffle_i32x4(v[i], v[i + 4], 0x88),
                               _mm512_shuffle_i32x4(v[i + 8], v[i + 12], 0x88) };
        const ints odd[2] = { _mm512_shuffle_i32x4(v[i], v[i + 4], 0xdd),
                              _mm512_shuffle_i32x4(v[i + 8], v[i + 12], 0xdd) };
        v[i] = _mm512_shuffle_i32x4(even[0], even[1], 0x88);
        v[i + 4] = _mm512_shuffle_i32x4(odd[0], odd[1], 0x88);
        v[i + 8] = _mm512_shuffle_i32x4(even[0], even[1], 0xdd);
        v[i + 12] = _mm512_shuffle_i32x4(odd[0], odd[1], 0xdd);
    }
}

#else

#define SIMD(name) _mm256_##name
using floats = __m256;
using ints = __m256i;
constexpr int LANES = 8, REGISTERS = 16;

inline __m128i narrowed(ints words) {
    return _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
}

inline ints loaded(const void * from) { return _mm256_loadu_si256((const __m256i *)from); }
inline ints repeated(__m128i bytes) { return _mm256_broadcastsi128_si256(bytes); }
inline floats widened(const char * halves) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves)); }
inline ints extended(const char * shorts) { return _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)shorts)); }
inline ints extended_bytes(const char * bytes) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes)); }
inline floats low_half(ints words) {
    return _mm256_cvtph_ps(narrowed(_mm256_srai_epi32(_mm256_slli_epi32(words, 16), 16)));
}
inline void store_bytes(void * to, ints values) {
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(narrowed(values), __m128i{}));
}

template <typename Join> floats folded(floats v, Join join) {
    v = join(v, _mm256_permute2f128_ps(v, v, 1));
    v = join(v, _mm256_permute_ps(v, 0x4e));
    return join(v, _mm256_permute_ps(v, 0xb1));
}

inline float largest_of(floats v) {
    return folded(v, [](floats a, floats b) { return _mm256_max_ps(a, b); })[0];
}
inline float sum_of(floats v) {
    return folded(v, [](floats a, floats b) { return a + b; })[0];
}
// Exact below 2^24.
inline int sum_of(ints v) { return sum_of(_mm256_cvtepi32_ps(v)); }

template <int PREDICATE> unsigned lanes_where(floats a, floats b) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, PREDICATE));
}

inline ints fifth_bits(ints words) {
    return _mm256_mullo_epi32(words & _mm256_set1_epi32(15), _mm256_set1_epi32(0x02040810)) & _mm256_set1_epi8(16);
}

inline floats sums_of(floats (&v)[LANES]) {
    for (int i = 0; i < 4; ++i)
        v[i] = _mm256_unpacklo_ps(v[2 * i], v[2 * i + 1]) + _mm256_unpackhi_ps(v[2 * i], v[2 * i + 1]);
    for (int i = 0; i < 2; ++i)
        v[i] = _mm256_shuffle_ps(v[2 * i], v[2 * i + 1], 0x44) + _mm256_shuffle_ps(v[2 * i], v[2 * i + 1], 0xee);
    return _mm256_permute2f128_ps(v[0], v[1], 0x20) + _mm256_permute2f128_ps(v[0], v[1], 0x31);
}

inline void transpose_blocks(ints (&v)[LANES]) {
    for (int i = 0; i < 4; ++i) {
        const ints low = _mm256_permute2x128_si256(v[i], v[i + 4], 0x20);
        v[i + 4] = _mm256_permute2x128_si256(v[i], v[i + 4], 0x31);
        v[i] = low;
    }
}

#endif

inline floats all(float value) { return SIMD(set1_ps)(value); }
inline ints all(int32_t word) { return SIMD(set1_epi32)(word); }
inline floats as_floats(ints words) { return SIMD(cvtepi32_ps)(words); }
inline floats widened(const char * halves, int vector) { return widened(halves + vector * LANES * 2); }
inline ints shifted(ints words, int by) { return SIMD(srlv_epi32)(words, all(by)); }
inline floats loaded(const float * from) { return SIMD(loadu_ps)(from); }
inline void store(void * to, floats values) { SIMD(storeu_ps)((float *)to, values); }
inline ints rounded(floats values) { return SIMD(cvtps_epi32)(values); }

// Lane j of vector i becomes lane i of vector j.
inline void transpose(ints (&v)[LANES]) {
    for (int i = 0; i < LANES; i += 4) {
        const ints low[2] = { SIMD(unpacklo_epi32)(v[i], v[i + 1]), SIMD(unpacklo_epi32)(v[i + 2], v[i + 3]) };
        const ints high[2] = { SIMD(unpackhi_epi32)(v[i], v[i + 1]), SIMD(unpackhi_epi32)(v[i + 2], v[i + 3]) };
        v[i] = SIMD(unpacklo_epi64)(low[0], low[1]);
        v[i + 1] = SIMD(unpackhi_epi64)(low[0], low[1]);
        v[i + 2] = SIMD(unpacklo_epi64)(high[0], high[1]);
        v[i + 3] = SIMD(unpackhi_epi64)(high[0], high[1]);
    }
    transpose_blocks(v);
}

constexpr float LOG2_E = 1.44269504f;

// Within 4e-6 of 2^x, for x up to 127. It is 0 far below zero, where subnormal numbers would slow the products down.
inline floats power_of_two(floats x) {
    // Adding this rounds to a whole number, which then stands in the lowest bits.
    const floats rounder = all(12582912.0f), least = all(-100.0f);
    const floats bounded = SIMD(max_ps)(least, x), whole = bounded + rounder, rest = bounded - (whole - rounder);
    floats power = all(0.00957009667f);
    for (const float term : { 0.0559178599f, 0.240247450f, 0.693121815f, 0.999999261f })
        power = SIMD(fmadd_ps)(power, rest, all(term));
    return x <= least ? floats{} : power * (floats)SIMD(slli_epi32)(SIMD(add_epi32)((ints)whole, all(127)), 23);
}

}  // namespace inferstack
