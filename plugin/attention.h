// What both kinds of attention over a 16-bit cache share. Scores are counted in powers of two.
#pragma once

#include "pairs.h"
#include "threads.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace inferstack {

class attention {
  public:
    static constexpr int LARGEST_HEAD = LONGEST_ROW;

    static bool handles(const ggml_tensor * op) {
        const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3];
        const bool has_alibi_or_cap = ggml_get_op_params_f32(op, 1) != 0 || ggml_get_op_params_f32(op, 2) != 0;
        return !has_alibi_or_cap && (!mask || (mask->type == GGML_TYPE_F16 && mask->ne[2] == 1)) &&
               q->type == GGML_TYPE_F32 && k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 &&
               k->ne[0] == v->ne[0] && k->ne[2] == v->ne[2] && k->ne[0] % 32 == 0 && k->ne[0] <= LARGEST_HEAD &&
               k->ne[3] == q->ne[3] && v->ne[3] == q->ne[3];
    }

    explicit attention(const ggml_tensor * op)
        : result(op),
          q(op->src[0]),
          k(op->src[1]),
          v(op->src[2]),
          mask(op->src[3]),
          sinks(op->src[4]),
          size(q->ne[0]),
          tokens(q->ne[1]),
          heads(q->ne[2]),
          group(heads / k->ne[2]),
          keys(k->ne[1]),
          scale(ggml_get_op_params_f32(op, 0) * LOG2_E) {}

    // Too few queries share their keys to fill a vector.
    bool is_reply() const { return tokens * group < LANES / 2 && mask && keys % LANES == 0; }

  protected:
    const ggml_tensor *result, *q, *k, *v, *mask, *sinks;
    const int size, tokens, heads, group, keys;
    const float scale;

    static const char * at(const ggml_tensor * of, int64_t token, int64_t head, int64_t sequence) {
        return (const char *)of->data + token * of->nb[1] + head * of->nb[2] + sequence % of->ne[3] * of->nb[3];
    }

    float * output(int token, int head, int sequence) const { return (float *)at(result, head, token, sequence); }

    // A sink is one more key, with a fixed score and no value. These are the highest score and the shares' total before
    // any other.
    float first_highest(int head) const { return sinks ? ((const float *)sinks->data)[head] * LOG2_E : -FLT_MAX; }
    float first_total() const { return sinks ? 1 : 0; }
};

}  // namespace inferstack
