// 16-bit weights times many tokens, as in encoders of text and of images. The weights stay as llama.cpp has them.
#pragma once

#include "pairs.h"
#include "threads.h"

#include <algorithm>

namespace inferstack {

class dense_matmul {
  public:
    static bool handles(const ggml_tensor * op) {
        const ggml_tensor *weights = op->src[0], *input = op->src[1];
        const bool is_plain =
            weights->buffer && ggml_backend_buffer_is_host(weights->buffer) && ggml_is_contiguous(weights);
        return (weights->type == GGML_TYPE_F16 || weights->type == GGML_TYPE_BF16) && is_plain &&
               ggml_is_matrix(weights) && weights->ne[0] % 32 == 0 && weights->ne[1] % LANES == 0 &&
               input->type == GGML_TYPE_F32 && input->nb[0] == sizeof(float) && ggml_nrows(input) >= FEWEST_TOKENS;
    }

    explicit dense_matmul(const ggml_tensor * op)
        : weights(op->src[0]),
          input(op->src[1]),
          output((float *)op->data),
          rows(weights->ne[1]),
          tokens(ggml_nrows(input)),
          groups(groups_of(tokens, LANES)),
          chunks(groups_of(input->ne[0], CHUNK)),
          usual_size(GGML_PAD(groups_of(input->ne[0], chunks), 32)) {}

    size_t work_bytes() const { return chunks * groups * sizeof(group) + alignof(group); }

    void compute(const ggml_compute_params * params) const {
        auto * const inputs = (group *)GGML_PAD((uintptr_t)params->wdata, alignof(group));
        const range own = own_part(params, groups * chunks);
        for (int64_t at = own.first; at < own.end; ++at) {
            const int64_t chunk = at % chunks, first = at / chunks * LANES;
            const char * from[LANES] = {};
            for (int i = 0; i < LANES && first + i < tokens; ++i)
                from[i] = row_of(input, first + i) + chunk * usual_size * sizeof(float);
            group & to = inputs[chunk * groups + at / chunks];
            to.scales = narrow_rows<from_f32>(from, size_of(chunk), to.pairs, size_of(chunk) / 2);
        }
        wait_for_all(params);

        const int64_t panels = groups_of(rows, PANEL),
                      worth_a_thread = std::clamp<int64_t>(tokens / TOKENS_A_THREAD, 1, params->nth);
        const int64_t tiles = std::max(groups_of(groups, TILE / LANES), worth_a_thread);
        share_jobs(params, panels * tiles, [&](int64_t job) {
            const int64_t row = job % panels * PANEL;
            with_width(rows - row,
                       [&](auto width) { multiply<width.VALUE>(row, inputs, part_of(groups, job / panels, tiles)); });
        });
    }

  private:
    // Below this, converting the weights costs more than it gains.
    static constexpr int FEWEST_TOKENS = 16;
    // With so many, a thread keeps to its own tokens, though it must then convert all the weights.
    static constexpr int TOKENS_A_THREAD = 128;
    // The most values of a row that share a scale; rows in a job; and tokens in a job.
    static constexpr int CHUNK = LONGEST_ROW, PANEL = WIDEST * LANES, TILE = 512;

    // One chunk of LANES tokens.
    struct group {
        floats scales;
        int32_t pairs[LANES * CHUNK / 2];
    };

    const ggml_tensor *weights, *input;
    float * output;
    const int64_t rows, tokens, groups, chunks, usual_size;

    int size_of(int64_t chunk) const { return std::min<int64_t>(usual_size, input->ne[0] - chunk * usual_size); }

    template <int WIDTH>
    __attribute__((flatten, noinline)) void multiply(int64_t row, const group * inputs, range part) const {
        const int64_t first = part.first * LANES, count = std::min(tokens, part.end * LANES) - first;
        ints columns[CHUNK / 2][WIDEST];
        floats scales[WIDTH], sums[TILE][WIDTH];
        memset(sums, 0, GGML_PAD(count, DEPTH) * sizeof(sums[0]));
        for (int64_t chunk = 0; chunk < chunks; ++chunk) {
            const int size = size_of(chunk);
            for (int w = 0; w < WIDTH; ++w) {
                const char * from[LANES];
                for (int i = 0; i < LANES; ++i) {
                    from[i] =
                        (const char *)weights->data + (row + w * LANES + i) * weights->nb[1] + chunk * usual_size * 2;
                }
                scales[w] = weights->type == GGML_TYPE_F16 ? narrow_to_lanes<from_f16>(from, size, columns, w)
                                                           : narrow_to_lanes<from_bf16>(from, size, columns, w);
            }
            // The next chunk, or the next panel's first, arrives while this one is multiplied.
            const char * next =
                (const char *)weights->data + (chunk + 1 < chunks ? row * weights->nb[1] + (chunk + 1) * usual_size * 2
                                                                  : (row + PANEL) * weights->nb[1]);
            int asked = 0;
            for (int64_t token = 0; token < count; token += DEPTH) {
                for (; asked < std::min<int64_t>(PANEL, PANEL * (token + DEPTH) / count); ++asked) {
                    for (int byte = 0; byte < usual_size * 2; byte += 64)
                        _mm_prefetch(next + asked * weights->nb[1] + byte, _MM_HINT_T1);
                }
                const group & of = inputs[chunk * groups + part.first + token / LANES];
                const int lane = token % LANES;
                multiply_pairs<WIDTH>(
                    of.pairs + lane * size / 2, size / 2, 1, columns, size / 2, [&](int i, int w, floats dots) {
                        sums[token + i][w] =
                            SIMD(fmadd_ps)(dots * scales[w], all(of.scales[lane + i]), sums[token + i][w]);
                    });
            }
        }
        for (int64_t token = 0; token < count; ++token)
            memcpy(output + (first + token) * rows + row, sums[token], sizeof(sums[0]));
    }
};

}  // namespace inferstack
