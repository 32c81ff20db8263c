// Operations on each row by itself, which llama.cpp does one value at a time: norms and GELU.
#pragma once

#include "threads.h"
#include "vectors.h"

#include <cmath>

namespace inferstack {

inline bool has_plain_rows(const ggml_tensor * it) {
    return it->type == GGML_TYPE_F32 && it->nb[0] == sizeof(float) && it->ne[0] % LANES == 0;
}

// With `weights`, a row of the same length, each result is multiplied by them.
inline void normalize(const ggml_compute_params * params, const ggml_tensor * op, const ggml_tensor * result,
                      const float * weights) {
    const int64_t size = op->ne[0];
    const range own = own_part(params, ggml_nrows(op));
    for (int64_t row = own.first; row < own.end; ++row) {
        const auto * from = (const float *)row_of(op->src[0], row);
        auto * to = (float *)row_of(result, row);

        const auto mean_of = [&](auto term) {
            floats sums[4] = {};
            int64_t i = 0;
            for (; i + 4 * LANES <= size; i += 4 * LANES)
                for (int j = 0; j < 4; ++j) sums[j] += term(loaded(from + i + j * LANES));
            for (; i < size; i += LANES) sums[0] += term(loaded(from + i));
            return sum_of(sums[0] + sums[1] + sums[2] + sums[3]) / size;
        };
        const float mean = op->op == GGML_OP_NORM ? mean_of([](floats x) { return x; }) : 0;
        const float spread = mean_of([=](floats x) { return (x - mean) * (x - mean); });
        const float factor = 1 / sqrtf(spread + ggml_get_op_params_f32(op, 0));
        for (int64_t i = 0; i < size; i += LANES) {
            const floats normal = (loaded(from + i) - mean) * factor;
            store(to + i, weights ? normal * loaded(weights + i) : normal);
        }
    }
}

inline bool is_gelu(const ggml_tensor * op) {
    const bool is_plain = op->op == GGML_OP_UNARY && ggml_get_unary_op(op) == GGML_UNARY_OP_GELU;
    const bool is_gated =
        op->op == GGML_OP_GLU && ggml_get_glu_op(op) == GGML_GLU_OP_GEGLU && op->src[1] && has_plain_rows(op->src[1]);
    return (is_plain || is_gated) && has_plain_rows(op->src[0]) && has_plain_rows(op);
}

// The form with tanh, as llama.cpp has it. Half of one plus tanh(u) is the sigmoid of 2u.
inline void gelu(const ggml_compute_params * params, const ggml_tensor * op) {
    constexpr float LINEAR = -2 * 0.7978845608f * LOG2_E, CUBIC = LINEAR * 0.044715f;
    const range own = own_part(params, ggml_nrows(op));
    for (int64_t row = own.first; row < own.end; ++row) {
        const auto *from = (const float *)row_of(op->src[0], row),
                   *gate = op->src[1] ? (const float *)row_of(op->src[1], row) : nullptr;
        auto * to = (float *)row_of(op, row);
        for (int64_t i = 0, size = op->ne[0]; i < size; i += LANES) {
            const floats x = loaded(from + i),
                         y = x / (1 + power_of_two(SIMD(min_ps)(all(100.0f), x * (LINEAR + CUBIC * x * x))));
            store(to + i, gate ? y * loaded(gate + i) : y);
        }
    }
}

}  // namespace inferstack
