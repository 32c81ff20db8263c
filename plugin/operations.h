// Which of a graph's operations our kernels take over. All others stay with llama.cpp's.
#pragma once

#include "attention_prompt.h"
#include "attention_reply.h"
#include "dense.h"
#include "panels.h"
#include "rows.h"

namespace inferstack {

inline bool work_bytes_of(int threads, const ggml_tensor * op, size_t & bytes) {
    if (is_in_panels(op->src[0])) {
        bytes = op->op == GGML_OP_MUL_MAT      ? matmul_work_bytes(threads, op->src[1])
                : op->op == GGML_OP_MUL_MAT_ID ? experts_work_bytes(threads, op->src[1])
                                               : 0;
    } else if (op->op == GGML_OP_MUL_MAT && dense_matmul::handles(op)) {
        bytes = dense_matmul(op).work_bytes();
    } else if (op->op == GGML_OP_FLASH_ATTN_EXT && attention::handles(op)) {
        bytes = prompt_attention::work_bytes(threads);
    } else {
        return false;
    }
    return true;
}

inline bool compute(const ggml_compute_params * params, ggml_tensor * op) {
    if (is_in_panels(op->src[0])) {
        GGML_ASSERT(panels_support(op));
        return with_format(op->src[0]->type, [&](auto format) {
            using F = decltype(format);
            (op->op == GGML_OP_MUL_MAT      ? matmul<F>
             : op->op == GGML_OP_MUL_MAT_ID ? multiply_experts<F>
                                            : get_rows<F>)(params, op);
        });
    }
    switch (op->op) {
        case GGML_OP_MUL_MAT: return dense_matmul::handles(op) && (dense_matmul(op).compute(params), true);
        case GGML_OP_FLASH_ATTN_EXT:
            if (!attention::handles(op)) return false;
            attention(op).is_reply() ? reply_attention(op).compute(params) : prompt_attention(op).compute(params);
            return true;
        case GGML_OP_NORM:
        case GGML_OP_RMS_NORM:
            return has_plain_rows(op->src[0]) && has_plain_rows(op) && (normalize(params, op, op, nullptr), true);
        default: return is_gelu(op) && (gelu(params, op), true);
    }
}

// llama.cpp joins an RMS norm and the product that follows it before it offers either.
inline bool compute_joined(const ggml_compute_params * params, const ggml_tensor * norm, const ggml_tensor * product) {
    const ggml_tensor * weights = product->src[product->src[0] == norm];
    if (!has_plain_rows(norm->src[0]) || !has_plain_rows(product) || !has_plain_rows(weights) ||
        !ggml_is_vector(weights))
        return false;
    return normalize(params, norm, product, (const float *)weights->data), true;
}

}  // namespace inferstack
