// Attention for the next token of a reply. Lanes are keys. llama.cpp's own goes through them one at a time.
#pragma once

#include "attention.h"

namespace inferstack {

class reply_attention : public attention {
  public:
    using attention::attention;

    // Each thread takes some heads of every token, so that sequences of unequal length keep all of them busy.
    void compute(const ggml_compute_params * params) const {
        for (int index = 0; index < tokens * q->ne[3]; ++index) {
            const range own = part_of(heads, (params->ith + index) % params->nth, params->nth);
            for (int head = own.first; head < own.end; head += HEADS_AT_ONCE) {
                one_token(index % tokens, index / tokens, head, std::min<int>(HEADS_AT_ONCE, own.end - head));
            }
        }
    }

  private:
    static constexpr int HEADS_AT_ONCE = 16;

    struct running {
        floats sums[LARGEST_HEAD / LANES], total;
        float highest;
    };

    void one_token(int token, int sequence, int first_head, int count) const {
        running state[HEADS_AT_ONCE];
        const int vectors = size / LANES;
        for (int i = 0; i < count; ++i) {
            memset(state[i].sums, 0, size * sizeof(float));
            state[i].total = all(first_total() / LANES);
            state[i].highest = first_highest(first_head + i);
        }
        const char *biases = at(mask, token, 0, sequence), *queries = at(q, token, 0, sequence);
        const char *all_keys = at(k, 0, 0, sequence), *all_values = at(v, 0, 0, sequence);
        for (int first = 0; first < keys; first += LANES) {
            const floats bias = widened(biases, first / LANES);
            if (!lanes_where<_CMP_NEQ_OQ>(bias, all(-INFINITY))) continue;
            for (int head = first_head, end = first_head + count; head < end;) {
                const int kv_head = head / group,
                          together = std::min({ WIDEST, end - head, (kv_head + 1) * group - head });
                const char * key = all_keys + first * k->nb[1] + kv_head * k->nb[2];
                const char * value = all_values + first * v->nb[1] + kv_head * v->nb[2];
                with_width(together * LANES, [&](auto width) {
                    meet<width.VALUE>(queries + head * q->nb[2], key, value, bias, state + head - first_head);
                });
                head += together;
            }
        }
        for (int i = 0; i < count; ++i) {
            const float total = sum_of(state[i].total);
            float * to = output(token, first_head + i, sequence);
            for (int d = 0; d < vectors; ++d) store(to + d * LANES, state[i].sums[d] * (total == 0 ? 0 : 1 / total));
        }
    }

    // HEADS heads meet the LANES keys that they share.
    template <int HEADS>
    __attribute__((flatten)) void meet(const char * queries, const char * first_key, const char * first_value,
                                       floats bias, running * state) const {
        const unsigned seen = lanes_where<_CMP_NEQ_OQ>(bias, all(-INFINITY));
        const int vectors = size / LANES;
        const size_t key_stride = k->nb[1], value_stride = v->nb[1];
        floats dots[HEADS][LANES], shares[HEADS];
        for (int j = 0; j < LANES; j += 4) {
            floats sums[HEADS][4] = {};
            for (int d = 0; d < vectors; d += 2) {
                for (int i = 0; i < 4; ++i) {
                    const char * key = first_key + (j + i) * key_stride + d * LANES * 2;
                    _mm_prefetch(key + LANES * key_stride, _MM_HINT_T1);
                    _mm_prefetch(first_value + (j + i + LANES) * value_stride + d * LANES * 2, _MM_HINT_T1);
                    const floats low = widened(key), high = widened(key, 1);
                    for (int h = 0; h < HEADS; ++h) {
                        const char * query = queries + h * q->nb[2];
                        sums[h][i] = SIMD(fmadd_ps)(high, from_f32::at(query, d + 1),
                                                    SIMD(fmadd_ps)(low, from_f32::at(query, d), sums[h][i]));
                    }
                }
            }
            for (int h = 0; h < HEADS; ++h)
                for (int i = 0; i < 4; ++i) dots[h][j + i] = sums[h][i];
        }
        for (int h = 0; h < HEADS; ++h) {
            running & own = state[h];
            const floats biased = SIMD(fmadd_ps)(sums_of(dots[h]), all(scale), bias * LOG2_E),
                         scores = bias == -INFINITY ? bias : biased;
            if (lanes_where<_CMP_GT_OQ>(scores, all(own.highest))) {
                const float top = largest_of(scores);
                const floats fade = power_of_two(all(own.highest - top));
                for (int d = 0; d < vectors; ++d) own.sums[d] *= fade;
                own.total *= fade;
                own.highest = top;
            }
            own.total += shares[h] = power_of_two(scores - all(own.highest));
        }
        for (int d = 0; d < vectors; d += 2) {
            floats parts[HEADS][2] = {};
            const char * value = first_value + d * LANES * 2;
#pragma GCC unroll 16
            for (int j = 0; j < LANES; ++j, value += value_stride) {
                // A cell that is masked may hold anything.
                if (!(seen >> j & 1)) continue;
                for (int side = 0; side < 2; ++side) {
                    for (int h = 0; h < HEADS; ++h)
                        parts[h][side] = SIMD(fmadd_ps)(widened(value, side), all(shares[h][j]), parts[h][side]);
                }
            }
            for (int h = 0; h < HEADS; ++h)
                for (int side = 0; side < 2; ++side) state[h].sums[d + side] += parts[h][side];
        }
    }
};

}  // namespace inferstack
