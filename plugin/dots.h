// Dot products of a run of weights with one token's 8-bit values, with VNNI and without.
#pragma once

#include "formats.h"

#include <algorithm>

namespace inferstack {

#if defined(__AVX512VNNI__) && defined(__AVX512BW__) && defined(__AVX512DQ__)

struct input_values {
    int32_t words[RUN / 4];

    template <typename F> void store(int vector, ints values) { store_bytes(words + vector * LANES / 4, values); }

    // Each sum waits for its last product, so several tokens take turns.
    static constexpr int TOKENS_AT_ONCE = 4;

    template <typename F, int WORDS, int TOKENS, typename Input>
    static void add_dots(const Input * inputs, const run (&weights)[2], int first, ints (&dots)[TOKENS][2]) {
        for (int i = first; i < first + WORDS; ++i) {
            for (int token = 0; token < TOKENS; ++token) {
                const ints four = all(inputs[token].values.words[i]);
                // As an intrinsic, the compiler would put each token's products back together.
                for (int side = 0; side < 2; ++side)
                    asm volatile("vpdpbusd %2, %1, %0"
                                 : "+v"(dots[token][side])
                                 : "v"(weights[side].values[i]), "v"(four));
            }
        }
    }
};

#else

// Products are summed in 16 bits for as long as those cannot overflow. With 8-bit weights two products would, so the
// values are then split into two digits of base 16, each between -8 and 8.
struct input_values {
    template <typename F> static constexpr bool IS_SPLIT = F::BITS == 8;

    int32_t digits[2][RUN / 4];

    template <typename F> void store(int vector, ints values) {
        if (IS_SPLIT<F>) {
            const ints high = SIMD(srai_epi32)(SIMD(add_epi32)(values, all(8)), 4);
            store_bytes(digits[1] + vector * LANES / 4, high);
            values = SIMD(sub_epi32)(values, SIMD(slli_epi32)(high, 4));
        }
        store_bytes(digits[0] + vector * LANES / 4, values);
    }

    static constexpr int TOKENS_AT_ONCE = 1;

    template <typename F, int WORDS, int TOKENS, typename Input>
    static void add_dots(const Input * input, const run (&weights)[2], int first, ints (&sums)[TOKENS][2]) {
        const auto & digits = input->values.digits;
        auto & dots = sums[0];
        constexpr int MOST_A_WORD = 2 * ((1 << F::BITS) - 1) * (IS_SPLIT<F> ? 8 : 127);
        constexpr int AT_ONCE = std::min(WORDS, INT16_MAX / MOST_A_WORD);
        static_assert(WORDS % AT_ONCE == 0);
        for (int digit = 0; digit <= IS_SPLIT<F>; ++digit) {
            for (int start = first; start < first + WORDS; start += AT_ONCE) {
                ints pairs[2] = {};
                for (int i = start; i < start + AT_ONCE; ++i) {
                    const ints four = all(digits[digit][i]);
                    for (int side = 0; side < 2; ++side) {
                        pairs[side] = SIMD(add_epi16)(pairs[side], SIMD(maddubs_epi16)(weights[side].values[i], four));
                    }
                }
                for (int side = 0; side < 2; ++side) {
                    dots[side] =
                        SIMD(add_epi32)(dots[side], SIMD(madd_epi16)(pairs[side], SIMD(set1_epi16)(digit ? 16 : 1)));
                }
            }
        }
    }
};

#endif

}  // namespace inferstack
