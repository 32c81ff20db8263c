// Products in 16-bit integers, of which a word holds a pair. One instruction does twice as many of them as of floats.
//
// A row is scaled to the length LENGTH, so no dot product of two rows overflows 32 bits. Up to 256 values, that keeps
// about as many digits as a 16-bit float has.
#pragma once

#include "vectors.h"

namespace inferstack {

constexpr float LENGTH = 32766;
// A block of sums has DEPTH rows of up to WIDEST vectors. It fills three quarters of the registers.
constexpr int DEPTH = REGISTERS / 4, WIDEST = 3;

struct from_f32 {
    static floats at(const char * row, int vector) { return loaded((const float *)row + vector * LANES); }
};

struct from_f16 {
    static floats at(const char * row, int vector) { return widened(row, vector); }
};

struct from_bf16 {
    static floats at(const char * row, int vector) {
        return (floats)SIMD(slli_epi32)(extended(row + vector * LANES * 2), 16);
    }
};

inline ints paired(ints low, ints high) { return (low & all(0xffff)) | SIMD(slli_epi32)(high, 16); }

struct scaling {
    floats to_integers, back;

    explicit scaling(floats squares) : back(SIMD(sqrt_ps)(squares) * (1 / LENGTH)) {
        to_integers = back > 0 ? 1 / back : floats{};
    }
};

// Turns the first `size` values of LANES rows into pairs, and returns the rows' scales. A null row is all zero.
template <typename From> floats narrow_rows(const char * const * rows, int size, int32_t * pairs, int64_t stride) {
    floats squares[LANES] = {};
    for (int i = 0; i < LANES; ++i) {
        floats sums[2] = {};
        for (int v = 0; rows[i] && v < size / LANES; v += 2) {
            for (int side = 0; side < 2; ++side)
                sums[side] = SIMD(fmadd_ps)(From::at(rows[i], v + side), From::at(rows[i], v + side), sums[side]);
        }
        squares[i] = sums[0] + sums[1];
    }
    const scaling scales(sums_of(squares));
    for (int i = 0; i < LANES; ++i) {
        const float factor = scales.to_integers[i];
        for (int v = 0; v < size / LANES; v += 2) {
            const ints two =
                rows[i] ? paired(rounded(From::at(rows[i], v) * factor), rounded(From::at(rows[i], v + 1) * factor))
                        : ints{};
            store(pairs + i * stride + v / 2 * LANES, (floats)two);
        }
    }
    return scales.back;
}

constexpr int LONGEST_ROW = 256;

// The same, but each row becomes a lane of `columns[...][column]`.
template <typename From>
floats narrow_to_lanes(const char * const * rows, int size, ints (*columns)[WIDEST], int column) {
    ints pairs[LANES][LONGEST_ROW / 2 / LANES];
    const floats scales = narrow_rows<From>(rows, size, (int32_t *)pairs, LONGEST_ROW / 2);
    for (int v = 0; v < size / 2 / LANES; ++v) {
        ints block[LANES];
        for (int i = 0; i < LANES; ++i) block[i] = pairs[i][v];
        transpose(block);
        for (int i = 0; i < LANES; ++i) columns[v * LANES + i][column] = block[i];
    }
    return scales;
}

inline ints add_pair_dots(ints sums, ints a, ints b) {
#ifdef __AVX512VNNI__
    // Left to itself, the compiler splits this into two instructions.
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    return SIMD(add_epi32)(sums, SIMD(madd_epi16)(a, b));
#endif
}

// Calls `use(row, column, dots)` with the dot products of DEPTH rows of `count` pairs and each of `columns`' lanes.
template <int WIDTH, typename Use>
__attribute__((always_inline)) inline void multiply_pairs(const int32_t * pairs, int row_stride, int pair_stride,
                                                          const ints (*columns)[WIDEST], int count, Use use) {
    ints sums[DEPTH][WIDTH] = {};
    for (int i = 0; i < count; ++i, pairs += pair_stride) {
#pragma GCC unroll 8
        for (int row = 0; row < DEPTH; ++row) {
            int32_t pair;
            memcpy(&pair, pairs + row * row_stride, sizeof(pair));
            for (int w = 0; w < WIDTH; ++w) sums[row][w] = add_pair_dots(sums[row][w], columns[i][w], all(pair));
        }
    }
#pragma GCC unroll 8
    for (int row = 0; row < DEPTH; ++row) {
#pragma GCC unroll 3
        for (int w = 0; w < WIDTH; ++w) use(row, w, as_floats(sums[row][w]));
    }
}

template <int N> struct width {
    static constexpr int VALUE = N;
};

// Calls `use` with the number of vectors that `count` lanes take, as a type.
template <typename Use> void with_width(int64_t count, Use use) {
    count > 2 * LANES ? use(width<3>{}) : count > LANES ? use(width<2>{}) : use(width<1>{});
}

}  // namespace inferstack
