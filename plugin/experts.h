// The products of a mixture of experts: each token meets the few matrices that were chosen for it.
#pragma once

#include "matmul.h"

namespace inferstack {

constexpr int MOST_EXPERTS = 1024;

// All of the input, and for each thread a tile of one expert's tokens.
inline size_t experts_work_bytes(int threads, const ggml_tensor * input) {
    return sizeof(input_run) * input->ne[0] / RUN * (ggml_nrows(input) + threads * TILE_TOKENS);
}

template <typename F> void multiply_experts(const ggml_compute_params * params, ggml_tensor * result) {
    const ggml_tensor *weights = result->src[0], *input = result->src[1], *choices = result->src[2];
    const int64_t runs = input->ne[0] / RUN, rows = ggml_nrows(input), panels = weights->ne[1] / PANEL_ROWS;
    auto *const quantized = (input_run *)params->wdata, *const tile =
                                                            quantized + (rows + params->ith * TILE_TOKENS) * runs;

    const range own = own_part(params, rows * runs);
    for (int64_t at = own.first; at < own.end;) {
        const auto * values = (const float *)row_of(input, at / runs);
        for (int64_t i = at % runs; i < runs && at < own.end; ++i) quantize_run<F>(values + i * RUN, quantized[at++]);
    }
    const auto for_choices = [&](auto use) {
        for (int64_t token = 0; token < choices->ne[1]; ++token) {
            const char * chosen = (const char *)choices->data + token * choices->nb[1];
            for (int64_t rank = 0; rank < choices->ne[0]; ++rank)
                use(token, rank, *(const int32_t *)(chosen + rank * choices->nb[0]));
        }
    };
    bool is_used[MOST_EXPERTS] = {};
    int32_t used[MOST_EXPERTS], count = 0;
    for_choices([&](int64_t, int64_t, int32_t expert) {
        GGML_ASSERT(0 <= expert && expert < weights->ne[2]);
        if (!is_used[expert]) is_used[used[count++] = expert] = true;
    });
    wait_for_all(params);

    const int64_t shares = std::min(panels, groups_of(8 * params->nth, count));
    share_jobs(params, count * shares, [&](int64_t job) {
        const int32_t expert = used[job / shares];
        const input_run * inputs[TILE_TOKENS];
        float * outputs[TILE_TOKENS];
        int width = 0;

        const auto multiply = [&] {
            for (int64_t i = 0; i < runs; ++i)
                for (int j = 0; j < width; ++j) tile[i * width + j] = inputs[j][i];
            multiply_tile<F>(weights, expert, part_of(panels, job % shares, shares), tile, width, outputs);
            width = 0;
        };
        for_choices([&](int64_t token, int64_t rank, int32_t chosen) {
            if (chosen != expert) return;
            if (width == TILE_TOKENS) multiply();
            inputs[width] = quantized + (token * input->ne[1] + rank % input->ne[1]) * runs;
            outputs[width++] = (float *)((char *)result->data + token * result->nb[2] + rank * result->nb[1]);
        });
        multiply();
    });
}

}  // namespace inferstack
