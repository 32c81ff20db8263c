// How llama.cpp's quantized weights lie in memory for our kernels, and how each format is unpacked.
//
// A panel has a row for each lane of two vectors. Its rows' blocks are interleaved in words of four bytes, so that no
// sum ever crosses lanes. It has the bytes of its rows, in another order.
#pragma once

#include "ggml.h"
#include "vectors.h"

namespace inferstack {

constexpr int PANEL_ROWS = 2 * LANES;
// Weights that share a scale. Inputs are quantized in runs of the same length.
constexpr int RUN = 32;

// One block of half a panel's rows.
struct stripe {
    const char * words;
    const char * scales;

    ints word(int index) const { return loaded(words + index * PANEL_ROWS * 4); }
    floats half() const { return widened(scales); }
};

// One run of half a panel's rows. A weight is `scale * (value - ZERO) - minimum`.
struct run {
    ints values[RUN / 4];
    floats scale;
    // The minimum, or the scale of the run's second half, in the formats that have one.
    floats extra;
};

enum class extra { none, minimum, second_scale };

inline ints field(ints words, int from, int mask) { return shifted(words, from) & all(mask); }
inline ints nibbles(ints words, int upper) { return field(words, 4 * upper, 0x0f0f0f0f); }

inline ints non_linear(ints indices) {
    const __m128i levels = _mm_setr_epi8(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);
    return SIMD(shuffle_epi8)(repeated(_mm_xor_si128(levels, _mm_set1_epi8(-128))), indices);
}

// SCALE_AT is where a block has a scale that fills no word, or -1. BITS are those of an unpacked value.
template <int weights, int bytes, int scale_at, int bits, int zero, extra more = extra::none> struct format {
    static constexpr int WEIGHTS = weights, BYTES = bytes, SCALE_AT = scale_at, BITS = bits, ZERO = zero;
    static constexpr extra EXTRA = more;
};

struct q4_0 : format<32, 18, 0, 4, 8> {
    static void unpack(stripe from, int, run & to) {
        for (int i = 0; i < 8; ++i) to.values[i] = nibbles(from.word(i % 4), i / 4);
        to.scale = from.half();
    }
};

struct iq4_nl : format<32, 18, 0, 8, 128> {
    static void unpack(stripe from, int, run & to) {
        for (int i = 0; i < 8; ++i) to.values[i] = non_linear(nibbles(from.word(i % 4), i / 4));
        to.scale = from.half();
    }
};

struct q5_0 : format<32, 22, 0, 5, 16> {
    static void unpack(stripe from, int, run & to) {
        for (int i = 0; i < 8; ++i)
            to.values[i] = nibbles(from.word(1 + i % 4), i / 4) | fifth_bits(shifted(from.word(0), 4 * i));
        to.scale = from.half();
    }
};

struct q8_0 : format<32, 34, 0, 8, 128> {
    static void unpack(stripe from, int, run & to) {
        for (int i = 0; i < 8; ++i) to.values[i] = from.word(i) ^ SIMD(set1_epi8)(-128);
        to.scale = from.half();
    }
};

// Its levels stand here doubled, and its scale is a power of two. The two smallest scales, below 1e-38, count as 0.
struct mxfp4 : format<32, 17, 0, 5, 12> {
    static void unpack(stripe from, int, run & to) {
        const ints levels = repeated(_mm_setr_epi8(12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0));
        for (int i = 0; i < 8; ++i) to.values[i] = SIMD(shuffle_epi8)(levels, nibbles(from.word(i % 4), i / 4));
        to.scale = (floats)SIMD(slli_epi32)(SIMD(subs_epu8)(extended_bytes(from.scales), all(1)), 23);
    }
};

// Q4_K and Q5_K keep eight scales and eight minima, of six bits each, in their words 1 to 3.
inline void unpack_scale_and_minimum(stripe from, int index, run & to) {
    const int byte = 8 * (index % 4);
    const auto six_bits = [&](int which) {
        const ints own = from.word(1 + which);
        return as_floats(index < 4 ? field(own, byte, 63)
                                   : field(from.word(3), byte + 4 * which, 15) | field(own, byte + 2, 48));
    };
    to.scale = low_half(from.word(0)) * six_bits(0);
    to.extra = low_half(shifted(from.word(0), 16)) * six_bits(1);
}

struct q4_k : format<256, 144, -1, 4, 0, extra::minimum> {
    static void unpack(stripe from, int index, run & to) {
        for (int i = 0; i < 8; ++i) to.values[i] = nibbles(from.word(4 + index / 2 * 8 + i), index % 2);
        unpack_scale_and_minimum(from, index, to);
    }
};

struct q5_k : format<256, 176, -1, 5, 0, extra::minimum> {
    static void unpack(stripe from, int index, run & to) {
        for (int i = 0; i < 8; ++i) {
            const ints fifth = SIMD(slli_epi32)(field(from.word(4 + i), index, 0x01010101), 4);
            to.values[i] = nibbles(from.word(12 + index / 2 * 8 + i), index % 2) | fifth;
        }
        unpack_scale_and_minimum(from, index, to);
    }
};

struct q6_k : format<256, 210, 208, 6, 32, extra::second_scale> {
    static void unpack(stripe from, int index, run & to) {
        const int part = index / 4, quarter = index % 4;
        for (int i = 0; i < 8; ++i) {
            const ints top = SIMD(slli_epi32)(field(from.word(32 + part * 8 + i), 2 * quarter, 0x03030303), 4);
            to.values[i] = nibbles(from.word(part * 16 + quarter % 2 * 8 + i), quarter / 2) | top;
        }
        const ints scales = shifted(from.word(48 + index / 2), index % 2 * 16);
        to.scale = from.half() * as_floats(SIMD(srai_epi32)(SIMD(slli_epi32)(scales, 24), 24));
        to.extra = from.half() * as_floats(SIMD(srai_epi32)(SIMD(slli_epi32)(scales, 16), 24));
    }
};

// Of its sixteen scales, the low four bits are in the words 24 and 25, and the high two in word 26.
struct q3_k : format<256, 110, 108, 3, 4, extra::second_scale> {
    static void unpack(stripe from, int index, run & to) {
        for (int i = 0; i < 8; ++i) {
            const ints third = SIMD(slli_epi32)(field(from.word(i), index, 0x01010101), 2);
            to.values[i] = field(from.word(8 + index / 4 * 8 + i), index % 4 * 2, 0x03030303) | third;
        }
        const auto scale = [&](int which) {
            const int byte = which % 4 * 8;
            const ints low = field(from.word(24 + which / 4 % 2), byte + which / 8 * 4, 15);
            const ints high = SIMD(slli_epi32)(field(from.word(26), byte + which / 4 * 2, 3), 4);
            return from.half() * as_floats(SIMD(sub_epi32)(low | high, all(32)));
        };
        to.scale = scale(2 * index);
        to.extra = scale(2 * index + 1);
    }
};

struct iq4_xs : format<256, 136, -1, 8, 128> {
    static void unpack(stripe from, int index, run & to) {
        for (int i = 0; i < 8; ++i) to.values[i] = non_linear(nibbles(from.word(2 + index * 4 + i % 4), i / 4));
        const ints scale = field(from.word(1), 4 * index, 15) | field(from.word(0), 12 + 2 * index, 48);
        to.scale = low_half(from.word(0)) * as_floats(SIMD(sub_epi32)(scale, all(32)));
    }
};

// Calls `use` with the type's format. False for a type that has none here.
template <typename Use> bool with_format(ggml_type type, Use use) {
    switch (type) {
        case GGML_TYPE_Q4_0: return use(q4_0{}), true;
        case GGML_TYPE_IQ4_NL: return use(iq4_nl{}), true;
        case GGML_TYPE_Q5_0: return use(q5_0{}), true;
        case GGML_TYPE_Q8_0: return use(q8_0{}), true;
        case GGML_TYPE_MXFP4: return use(mxfp4{}), true;
        case GGML_TYPE_Q3_K: return use(q3_k{}), true;
        case GGML_TYPE_Q4_K: return use(q4_k{}), true;
        case GGML_TYPE_Q5_K: return use(q5_k{}), true;
        case GGML_TYPE_Q6_K: return use(q6_k{}), true;
        case GGML_TYPE_IQ4_XS: return use(iq4_xs{}), true;
        default: return false;
    }
}

// Calls `copy(offset in the row, offset in the tensor, bytes)` for each piece of a row, from its byte `first` to `end`.
template <typename F, typename Copy>
void for_pieces(int64_t row, size_t row_bytes, size_t first, size_t end, Copy copy) {
    constexpr int SCALE_BYTES = F::BYTES % 4;
    const size_t panel = row / PANEL_ROWS * PANEL_ROWS * row_bytes, lane = row % PANEL_ROWS;
    for (size_t block = first; block < end; block += F::BYTES) {
        const size_t start = panel + block * PANEL_ROWS, first_word = block + (F::SCALE_AT == 0 ? SCALE_BYTES : 0);
        for (int i = 0; i < F::BYTES / 4; ++i) copy(first_word + 4 * i, start + 4 * (i * PANEL_ROWS + lane), 4);
        if (SCALE_BYTES)
            copy(block + F::SCALE_AT, start + (F::BYTES - SCALE_BYTES) * PANEL_ROWS + SCALE_BYTES * lane, SCALE_BYTES);
    }
}

template <typename F> stripe stripe_of(const char * block, int side) {
    return { block + side * LANES * 4, block + F::BYTES / 4 * 4 * PANEL_ROWS + side * LANES * (F::BYTES % 4) };
}

}  // namespace inferstack
