// Attention for many queries, as in a prompt. Lanes are queries, and the products are those of pairs.h.
#pragma once

#include "attention.h"

namespace inferstack {

class prompt_attention : public attention {
  public:
    using attention::attention;

    static size_t work_bytes(int threads) { return threads * sizeof(workplace) + alignof(workplace); }

    void compute(const ggml_compute_params * params) const {
        workplace & own = ((workplace *)GGML_PAD((uintptr_t)params->wdata, alignof(workplace)))[params->ith];
        const int tiles = groups_of(tokens * group, TILE), kv_heads = k->ne[2], caches = kv_heads * q->ne[3];
        const int a_cache =
            std::min<int>(tiles, std::max(groups_of(tiles, TILES_A_JOB), groups_of(2 * params->nth, caches)));
        share_jobs(params, a_cache * caches, [&](int job) {
            // Later tokens see more keys, and short jobs at the end keep all threads busy.
            const int cache = job % caches;
            attend(own, cache / kv_heads, cache % kv_heads, part_of(tiles, a_cache - 1 - job / caches, a_cache));
        });
    }

  private:
    // A tile of queries that share their keys meets KEYS of them at a time. A job's tiles share the keys' conversion.
    static constexpr int TILE = WIDEST * LANES, KEYS = 64, TILES_A_JOB = 6;
    // The largest share of a block becomes 2^SHARE_BITS. The shares' length is then at most twice LENGTH.
    static constexpr float SHARE_BITS = 12.99f;
    static constexpr uint16_t MASKED = 0xfc00;  // Minus infinity

    struct tile {
        ints queries[LARGEST_HEAD / 2][WIDEST];
        floats sums[LARGEST_HEAD][WIDEST], scales[WIDEST], highest[WIDEST], totals[WIDEST];
        // Its queries, among those of one head of the cache.
        int first, count;
        // Of the block at hand: a bit for each key that any query sees, and whether any of them has a bias.
        uint64_t seen;
        bool is_biased;
    };

    // Rows are no power of two apart, so that they spread over the processor's cache.
    static constexpr int KEY_ROW = LARGEST_HEAD / 2 + LANES, VALUE_ROW = LARGEST_HEAD + LANES;

    struct block {
        floats key_scales[KEYS / LANES], value_scales[LARGEST_HEAD / LANES];
        // A pair of values is the same place of two keys.
        int32_t keys[KEYS * KEY_ROW], values[KEYS / 2 * VALUE_ROW];
    };

    struct workplace {
        block cached;
        tile tiles[TILES_A_JOB];
    };

    void attend(workplace & own, int sequence, int kv_head, range part) const {
        tile *const tiles = own.tiles, *const end = tiles + (part.end - part.first);
        for (tile * it = tiles; it < end; ++it) begin(*it, sequence, kv_head, (part.first + (it - tiles)) * TILE);
        for (int first = 0; first < keys; first += KEYS) {
            uint64_t seen = 0;
            for (tile * it = tiles; it < end; ++it) seen |= survey(*it, sequence, first);
            if (!seen) continue;
            convert(own.cached, sequence, kv_head, first, seen);
            for (tile * it = tiles; it < end; ++it) {
                if (it->seen)
                    with_width(it->count, [&](auto width) { meet<width.VALUE>(*it, own.cached, sequence, first); });
            }
        }
        for (tile * it = tiles; it < end; ++it) finish(*it, sequence, kv_head);
    }

    void begin(tile & it, int sequence, int kv_head, int first) const {
        it.first = first;
        it.count = std::min(TILE, tokens * group - first);
        memset(it.sums, 0, size * sizeof(it.sums[0]));
        for (int w = 0; w * LANES < it.count; ++w) {
            const char * rows[LANES] = {};
            float highest[LANES] = {};
            for (int i = 0; i < LANES && w * LANES + i < it.count; ++i) {
                const int query = first + w * LANES + i, head = kv_head * group + query % group;
                rows[i] = at(q, query / group, head, sequence);
                highest[i] = first_highest(head);
            }
            it.scales[w] = narrow_to_lanes<from_f32>(rows, size, it.queries, w) * scale;
            it.highest[w] = loaded(highest);
            it.totals[w] = all(first_total());
        }
    }

    // A token's KEYS biases. Where the mask ends or is absent, they are made up in `spare`.
    const char * biases_of(int token, int sequence, int first, uint16_t (&spare)[KEYS]) const {
        const int count = std::min(KEYS, keys - first);
        if (mask && count == KEYS) return at(mask, token, 0, sequence) + first * 2;
        std::fill_n(spare, KEYS, MASKED);
        mask ? memcpy(spare, at(mask, token, 0, sequence) + first * 2, count * 2) : memset(spare, 0, count * 2);
        return (const char *)spare;
    }

    uint64_t survey(tile & it, int sequence, int first) const {
        __m256i hidden[4] = { ~__m256i{}, ~__m256i{}, ~__m256i{}, ~__m256i{} }, biased = {};
        uint16_t spare[KEYS];
        for (int token = it.first / group; token <= (it.first + it.count - 1) / group; ++token) {
            const char * biases = biases_of(token, sequence, first, spare);
            _mm_prefetch(biases + 2 * KEYS * 2, _MM_HINT_T0);
            for (int i = 0; i < 4; ++i) {
                const __m256i bias = _mm256_loadu_si256((const __m256i *)biases + i);
                hidden[i] &= _mm256_cmpeq_epi16(bias, _mm256_set1_epi16((short)MASKED));
                biased |= bias;
            }
        }
        const auto bits = [&](int i) -> uint64_t {
            return (uint32_t)_mm256_movemask_epi8(
                _mm256_permute4x64_epi64(_mm256_packs_epi16(hidden[i], hidden[i + 1]), 0xd8));
        };
        it.is_biased = !_mm256_testz_si256(biased, biased);
        return it.seen = ~(bits(0) | bits(2) << 32);
    }

    // A cell that is masked may hold anything, so it is not read.
    __attribute__((flatten)) void convert(block & to, int sequence, int kv_head, int first, uint64_t seen) const {
        static constexpr char NOTHING[LARGEST_HEAD * 2] = {};
        const char *key = at(k, first, kv_head, sequence), *value = at(v, first, kv_head, sequence);
        const char *key_rows[KEYS], *value_rows[KEYS];
        for (int j = 0; j < KEYS; ++j, key += k->nb[1], value += v->nb[1]) {
            key_rows[j] = seen >> j & 1 ? key : nullptr;
            value_rows[j] = seen >> j & 1 ? value : NOTHING;
            for (int byte = 0; byte < size * 2; byte += 64) {
                _mm_prefetch(key + KEYS * k->nb[1] + byte, _MM_HINT_T1);
                _mm_prefetch(value + KEYS * v->nb[1] + byte, _MM_HINT_T1);
            }
        }
        for (int j = 0; j < KEYS; j += LANES) {
            to.key_scales[j / LANES] = narrow_rows<from_f16>(key_rows + j, size, to.keys + j * KEY_ROW, KEY_ROW);
        }
        for (int d = 0; d < size / LANES; ++d) {
            floats values[KEYS], squares[4] = {};
            for (int j = 0; j < KEYS; j += 4) {
                for (int i = 0; i < 4; ++i) {
                    values[j + i] = widened(value_rows[j + i], d);
                    squares[i] = SIMD(fmadd_ps)(values[j + i], values[j + i], squares[i]);
                }
            }
            const scaling scales(squares[0] + squares[1] + squares[2] + squares[3]);
            to.value_scales[d] = scales.back;
            for (int j = 0; j < KEYS; j += 2) {
                const ints two =
                    paired(rounded(values[j] * scales.to_integers), rounded(values[j + 1] * scales.to_integers));
                store(to.values + j / 2 * VALUE_ROW + d * LANES, (floats)two);
            }
        }
    }

    void add_biases(floats (*scores)[WIDEST], const tile & it, int w, int sequence, int first) const {
        uint16_t spare[LANES][KEYS];
        const char * rows[LANES];
        for (int i = 0; i < LANES; ++i) {
            rows[i] = biases_of((it.first + std::min(w * LANES + i, it.count - 1)) / group, sequence, first, spare[i]);
        }
        for (int j = 0; j < KEYS; j += LANES) {
            ints biases[LANES];
            for (int i = 0; i < LANES; ++i) biases[i] = (ints)widened(rows[i] + j * 2);
            transpose(biases);
            for (int i = 0; i < LANES; ++i)
                scores[j + i][w] = SIMD(fmadd_ps)((floats)biases[i], all(LOG2_E), scores[j + i][w]);
        }
    }

    template <int WIDTH>
    __attribute__((flatten, noinline)) void meet(tile & it, const block & cached, int sequence, int first) const {
        // Keys before the first and after the last that are seen need no products.
        const int from = __builtin_ctzll(it.seen) / DEPTH * DEPTH,
                  to = GGML_PAD(KEYS - __builtin_clzll(it.seen), DEPTH);
        floats scores[KEYS][WIDEST], weights[WIDTH];
        ints shares[KEYS / 2][WIDEST];
        if (to - from < KEYS) memset(scores, 0, sizeof(scores));
        for (int j = from; j < to; j += DEPTH) {
            multiply_pairs<WIDTH>(
                cached.keys + j * KEY_ROW, KEY_ROW, 1, it.queries, size / 2, [&](int i, int w, floats dots) {
                    scores[j + i][w] = dots * it.scales[w] * ((const float *)cached.key_scales)[j + i];
                });
        }
        for (int w = 0; w < WIDTH; ++w) {
            if (it.is_biased) add_biases(scores, it, w, sequence, first);
            floats tops[4] = { all(-FLT_MAX), all(-FLT_MAX), all(-FLT_MAX), all(-FLT_MAX) };
            for (int j = from; j < to; j += 4)
                for (int i = 0; i < 4; ++i) tops[i] = SIMD(max_ps)(tops[i], scores[j + i][w]);
            const floats top = SIMD(max_ps)(SIMD(max_ps)(tops[0], tops[1]), SIMD(max_ps)(tops[2], tops[3])),
                         floor = top - SHARE_BITS;
            ints total = {};
            for (int j = from; j < to; j += 2) {
                const ints low = rounded(power_of_two(scores[j][w] - floor)),
                           high = rounded(power_of_two(scores[j + 1][w] - floor));
                shares[j / 2][w] = low | SIMD(slli_epi32)(high, 16);
                total = SIMD(add_epi32)(total, SIMD(add_epi32)(low, high));
            }
            if (lanes_where<_CMP_GT_OQ>(top, it.highest[w])) {
                const floats highest = SIMD(max_ps)(top, it.highest[w]), fade = power_of_two(it.highest[w] - highest);
                for (int d = 0; d < size; ++d) it.sums[d][w] *= fade;
                it.totals[w] *= fade;
                it.highest[w] = highest;
            }
            weights[w] = power_of_two(floor - it.highest[w]);
            it.totals[w] = SIMD(fmadd_ps)(as_floats(total), weights[w], it.totals[w]);
        }
        for (int d = 0; d < size; d += DEPTH) {
            const int32_t * values = cached.values + from / 2 * VALUE_ROW + d;
            multiply_pairs<WIDTH>(
                values, 1, VALUE_ROW, shares + from / 2, (to - from) / 2, [&](int i, int w, floats dots) {
                    it.sums[d + i][w] = SIMD(fmadd_ps)(dots * ((const float *)cached.value_scales)[d + i], weights[w],
                                                       it.sums[d + i][w]);
                });
        }
    }

    void finish(const tile & it, int sequence, int kv_head) const {
        for (int w = 0; w * LANES < it.count; ++w) {
            const int count = std::min(LANES, it.count - w * LANES);
            const floats factor = it.totals[w] == 0 ? floats{} : 1 / it.totals[w];
            float * rows[LANES];
            for (int i = 0, query = it.first + w * LANES; i < count; ++i, ++query) {
                rows[i] = output(query / group, kv_head * group + query % group, sequence);
            }
            for (int d = 0; d < size; d += LANES) {
                ints values[LANES];
                for (int i = 0; i < LANES; ++i) values[i] = (ints)(it.sums[d + i][w] * factor);
                transpose(values);
                for (int i = 0; i < count; ++i) store(rows[i] + d, (floats)values[i]);
            }
        }
    }
};

}  // namespace inferstack
