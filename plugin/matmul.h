// Quantized weights times any number of tokens.
#pragma once

#include "dots.h"
#include "threads.h"

#include <algorithm>

namespace inferstack {

// Tokens that share the unpacking of a run.
constexpr int TILE_TOKENS = 64;
// Up to here each thread quantizes the input for itself, which is cheaper than to wait for the others.
constexpr int FEW_TOKENS = 2;
// Left to the processor's own prefetching, one core draws much less from memory than it can.
constexpr int BYTES_AHEAD = 4096;

// One run of one token. `offsets` take the weights' ZERO out of its dot product, or out of each half's.
struct input_run {
    input_values values;
    int32_t offsets[2];
    float scale;
    float sum;
};

inline size_t matmul_work_bytes(int threads, const ggml_tensor * input) {
    const int64_t tokens = ggml_nrows(input);
    return sizeof(input_run) * input->ne[0] / RUN * std::max(tokens, std::min<int64_t>(tokens, FEW_TOKENS) * threads);
}

template <typename F> void quantize_run(const float * from, input_run & to) {
    constexpr int VECTORS = RUN / LANES;
    floats values[VECTORS], sizes = {};
    for (int i = 0; i < VECTORS; ++i) {
        values[i] = SIMD(loadu_ps)(from + i * LANES);
        sizes = SIMD(max_ps)(sizes, SIMD(andnot_ps)(all(-0.0f), values[i]));
    }
    const float largest = largest_of(sizes), factor = largest > 1e-30f ? 127 / largest : 0;
    ints halves[2] = {};
    for (int i = 0; i < VECTORS; ++i) {
        const ints whole = SIMD(cvtps_epi32)(values[i] * factor);
        to.values.store<F>(i, whole);
        halves[2 * i / VECTORS] = SIMD(add_epi32)(halves[2 * i / VECTORS], whole);
    }
    to.scale = largest / 127;
    if (F::EXTRA == extra::second_scale) {
        for (int i = 0; i < 2; ++i) to.offsets[i] = -F::ZERO * sum_of(halves[i]);
    } else {
        const int sum = sum_of(SIMD(add_epi32)(halves[0], halves[1]));
        to.offsets[0] = -F::ZERO * sum;
        to.sum = to.scale * sum;
    }
}

// Within a tile, all tokens' first runs come first.
template <typename F> void quantize_tokens(const ggml_tensor * input, range part, input_run * tiles) {
    const int64_t runs = input->ne[0] / RUN, tokens = ggml_nrows(input);
    for (int64_t token = part.first; token < part.end; ++token) {
        const int64_t tile = token / TILE_TOKENS * TILE_TOKENS, width = std::min<int64_t>(TILE_TOKENS, tokens - tile);
        const auto * row = (const float *)row_of(input, token);
        for (int64_t i = 0; i < runs; ++i)
            quantize_run<F>(row + i * RUN, tiles[tile * runs + i * width + token - tile]);
    }
}

template <typename F, int TOKENS>
inline void add_run(const run (&weights)[2], const input_run * inputs, floats (*sums)[2]) {
    constexpr int PARTS = F::EXTRA == extra::second_scale ? 2 : 1, WORDS = RUN / 4 / PARTS;
    floats scaled[TOKENS][2];
    for (int part = 0; part < PARTS; ++part) {
        ints dots[TOKENS][2];
        for (int i = 0; i < TOKENS; ++i) dots[i][0] = dots[i][1] = all(F::ZERO ? inputs[i].offsets[part] : 0);
        input_values::add_dots<F, WORDS>(inputs, weights, part * WORDS, dots);
        for (int i = 0; i < TOKENS; ++i) {
            for (int side = 0; side < 2; ++side) {
                const floats dot = as_floats(dots[i][side]);
                scaled[i][side] =
                    part ? SIMD(fmadd_ps)(dot, weights[side].extra, scaled[i][side]) : dot * weights[side].scale;
            }
        }
    }
    for (int i = 0; i < TOKENS; ++i) {
        for (int side = 0; side < 2; ++side) {
            const floats sum = SIMD(fmadd_ps)(scaled[i][side], all(inputs[i].scale), sums[i][side]);
            sums[i][side] =
                F::EXTRA == extra::minimum ? SIMD(fnmadd_ps)(weights[side].extra, all(inputs[i].sum), sum) : sum;
        }
    }
}

template <typename F> inline void unpack_run(const char * block, int index, run (&weights)[2]) {
    constexpr int LINES_A_RUN = (F::BYTES * PANEL_ROWS * RUN + 64 * F::WEIGHTS - 1) / (64 * F::WEIGHTS);
    for (int line = 0; line < LINES_A_RUN; ++line)
        _mm_prefetch(block + BYTES_AHEAD + 64 * (index * LINES_A_RUN + line), _MM_HINT_T0);
    for (int side = 0; side < 2; ++side) F::unpack(stripe_of<F>(block, side), index, weights[side]);
}

// For one token, all stays in the registers.
template <typename F>
__attribute__((flatten, noinline)) void multiply_panel(const char * block, int64_t blocks, const input_run * input,
                                                       float * output) {
    floats sums[1][2] = {};
    for (; blocks--; block += F::BYTES * PANEL_ROWS) {
#pragma GCC unroll 8
        for (int index = 0; index < F::WEIGHTS / RUN; ++index) {
            run weights[2];
            unpack_run<F>(block, index, weights);
            add_run<F, 1>(weights, input++, sums);
        }
    }
    memcpy(output, sums, sizeof(sums));
}

template <typename F>
__attribute__((flatten, noinline)) void multiply_panel(const char * block, int64_t blocks, const input_run * input,
                                                       int tokens, float * const * outputs, int64_t row) {
    constexpr int AT_ONCE = std::max(1, input_values::TOKENS_AT_ONCE / (F::EXTRA == extra::second_scale ? 2 : 1));
    floats sums[TILE_TOKENS][2];
    memset(sums, 0, tokens * sizeof(sums[0]));
    for (; blocks--; block += F::BYTES * PANEL_ROWS) {
        // Unrolled, it would keep more than the registers hold.
#pragma GCC unroll 1
        for (int index = 0; index < F::WEIGHTS / RUN; ++index, input += tokens) {
            run weights[2];
            unpack_run<F>(block, index, weights);
            int token = 0;
            for (; token + AT_ONCE <= tokens; token += AT_ONCE)
                add_run<F, AT_ONCE>(weights, input + token, sums + token);
#pragma GCC unroll 1
            for (; AT_ONCE > 1 && token < tokens; ++token) add_run<F, 1>(weights, input + token, sums + token);
        }
    }
    for (int token = 0; token < tokens; ++token) memcpy(outputs[token] + row, sums[token], sizeof(sums[0]));
}

template <typename F>
void multiply_tile(const ggml_tensor * weights, int64_t matrix, range panels, const input_run * tile, int tokens,
                   float * const * outputs) {
    for (int64_t row = panels.first * PANEL_ROWS; row < panels.end * PANEL_ROWS; row += PANEL_ROWS) {
        const char * panel = (const char *)weights->data + matrix * weights->nb[2] + row * weights->nb[1];
        const int64_t blocks = weights->ne[0] / F::WEIGHTS;
        tokens == 1 ? multiply_panel<F>(panel, blocks, tile, outputs[0] + row)
                    : multiply_panel<F>(panel, blocks, tile, tokens, outputs, row);
    }
}

template <typename F> void matmul(const ggml_compute_params * params, ggml_tensor * result) {
    const ggml_tensor *weights = result->src[0], *input = result->src[1];
    const int64_t rows = weights->ne[1], panels = rows / PANEL_ROWS, runs = input->ne[0] / RUN,
                  tokens = ggml_nrows(input);
    auto * tiles = (input_run *)params->wdata;

    const auto multiply = [&](int64_t tile, range part) {
        const int64_t first = tile * TILE_TOKENS, count = std::min<int64_t>(TILE_TOKENS, tokens - first);
        float * outputs[TILE_TOKENS];
        for (int i = 0; i < count; ++i) outputs[i] = (float *)result->data + (first + i) * rows;
        multiply_tile<F>(weights, 0, part, tiles + first * runs, count, outputs);
    };
    if (tokens <= FEW_TOKENS) {
        tiles += params->ith * tokens * runs;
        quantize_tokens<F>(input, { 0, tokens }, tiles);
        return multiply(0, own_part(params, panels));
    }
    quantize_tokens<F>(input, own_part(params, tokens), tiles);
    wait_for_all(params);
    const int64_t shares = std::min<int64_t>(panels, 4 * params->nth);
    share_jobs(params, groups_of(tokens, TILE_TOKENS) * shares,
               [&](int64_t job) { multiply(job / shares, part_of(panels, job % shares, shares)); });
}

}  // namespace inferstack
