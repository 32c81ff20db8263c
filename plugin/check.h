// Before any model loads: one small graph for each of our kernels, against llama.cpp's own on this very processor.
#pragma once

#include "engine.h"
#include "ggml-alloc.h"
#include "panels.h"

#include <cmath>

namespace inferstack {

// While this is set, all operations are left to llama.cpp.
inline bool is_standing_aside;

class check {
  public:
    check(ggml_backend_dev_t cpu, const int64_t * operations)
        : backend(ggml_backend_dev_init(cpu, nullptr)), operations(operations) {
        STOCK_CPU(ggml_backend_cpu_set_n_threads)(backend, 2);
    }

    ~check() { ggml_backend_free(backend); }

    // The name of a type or an operation, or null if all agree.
    const char * first_wrong() {
        for (int number = 0; number < GGML_TYPE_COUNT; ++number) {
            const auto type = (ggml_type)number;
            if (!with_format(type, [](auto) {}) && type != GGML_TYPE_F16 && type != GGML_TYPE_BF16) continue;
            if (!agrees([&] { return ggml_mul_mat(graphs, weights(type, 1), input(GGML_TYPE_F32, 256, 17, 1)); }))
                return ggml_type_name(type);
        }
        const bool experts = agrees([&] {
            ggml_tensor * choices = ggml_argsort_top_k(graphs, input(GGML_TYPE_F32, 4, 3, 1), 2);
            return ggml_mul_mat_id(graphs, weights(GGML_TYPE_Q8_0, 4), input(GGML_TYPE_F32, 256, 1, 3), choices);
        });
        if (!experts) return "experts";
        for (const int tokens : { 1, 20 }) {
            const bool attends = agrees([&] {
                ggml_tensor *q = input(GGML_TYPE_F32, 64, tokens, 2), *k = input(GGML_TYPE_F16, 64, 96, 1);
                ggml_tensor *v = input(GGML_TYPE_F16, 64, 96, 1), *mask = input(GGML_TYPE_F16, 96, tokens, 1);
                return ggml_flash_attn_ext(graphs, q, k, v, mask, 0.5f, 0, 0);
            });
            if (!attends) return "attention";
        }
        const auto rows = [&] { return input(GGML_TYPE_F32, 96, 3, 1); };
        const bool norms = agrees([&] { return ggml_norm(graphs, rows(), 1e-5f); }) &&
                           agrees([&] { return ggml_rms_norm(graphs, rows(), 1e-5f); });
        return !norms ? "norms" : !agrees([&] { return ggml_gelu(graphs, rows()); }) ? "GELU" : nullptr;
    }

  private:
    static constexpr int MOST_VALUES = 256 * PANEL_ROWS * 4, MOST_RESULTS = 4096;
    // The two round their inputs differently.
    static constexpr float TOLERANCE = 0.03f;

    ggml_backend_t backend;
    const int64_t * operations;
    ggml_context *graphs, *packed;

    ggml_tensor * input(ggml_type type, int64_t a, int64_t b, int64_t c) {
        return ggml_new_tensor_3d(graphs, type, a, b, c);
    }

    ggml_tensor * weights(ggml_type type, int matrices) {
        return ggml_new_tensor_3d(is_standing_aside || !ggml_is_quantized(type) ? graphs : packed, type, 256,
                                  PANEL_ROWS, matrices);
    }

    static void fill(ggml_tensor * tensor, uint32_t seed) {
        static float values[MOST_VALUES], bytes[MOST_VALUES];
        for (int64_t i = 0; i < ggml_nelements(tensor); ++i)
            values[i] = (int32_t)(seed = seed * 1664525 + 1013904223) * 0x1p-31f;
        ggml_quantize_chunk(tensor->type, values, bytes, 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
        ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
    }

    // Returns how many results there are, or 0 if the wrong side computed them.
    template <typename Build> int64_t run(Build build, float * results) {
        const ggml_init_params room = { 32 * ggml_tensor_overhead() + ggml_graph_overhead_custom(32, false), nullptr,
                                        true };
        graphs = ggml_init(room), packed = ggml_init(room);
        ggml_tensor * result = build();
        ggml_cgraph * graph = ggml_new_graph_custom(graphs, 32, false);
        ggml_build_forward_expand(graph, result);
        ggml_backend_buffer_t buffers[] = { ggml_backend_alloc_ctx_tensors_from_buft(packed, &panels_type),
                                            ggml_backend_alloc_ctx_tensors(graphs, backend) };
        uint32_t seed = 0;
        fill_sources(result, seed);
        const int64_t before = operations[result->op];
        ggml_backend_graph_compute(backend, graph);
        const int64_t count = (operations[result->op] == before) == is_standing_aside ? ggml_nelements(result) : 0;
        ggml_backend_tensor_get(result, results, 0, ggml_nbytes(result));
        for (ggml_backend_buffer_t it : buffers) ggml_backend_buffer_free(it);
        ggml_free(graphs), ggml_free(packed);
        return count;
    }

    static void fill_sources(ggml_tensor * tensor, uint32_t & seed) {
        if (tensor->op == GGML_OP_NONE) fill(tensor, ++seed);
        for (ggml_tensor * source : tensor->src)
            if (source) fill_sources(source, seed);
    }

    template <typename Build> bool agrees(Build build) {
        float stock[MOST_RESULTS], ours[MOST_RESULTS], error = 0, size = 0;
        is_standing_aside = true;
        const int64_t count = run(build, stock);
        is_standing_aside = false;
        if (run(build, ours) != count) return false;
        for (int64_t i = 0; i < count; ++i)
            error += (ours[i] - stock[i]) * (ours[i] - stock[i]), size += stock[i] * stock[i];
        return error < TOLERANCE * TOLERANCE * size;
    }
};

}  // namespace inferstack
