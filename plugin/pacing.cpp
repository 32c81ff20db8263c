// Paces llama-server's steps by watching the calls that it makes to its libraries, and by answering two of them.
// It makes them all on one thread.
#include "pacing.h"
#include "engine.h"
#include "sampling.h"
#include "speculative.h"

#define STOCK_CPP(function, symbol) FOUND_ONCE(RTLD_NEXT, function, symbol)

namespace inferstack {
namespace {

// llama.cpp's own limit.
constexpr int MOST_SLOTS = 256;

struct slot_state {
    draft_pace drafts;
    // The tokens of the draft that is being checked.
    int drafted = 0;
    bool is_replying = false;
} slots[MOST_SLOTS];

// The batch that was filled last.
struct batch_state {
    int tokens = 0, outputs = 0;
    llama_seq_id last_slot = 0;
    bool has_output[MOST_SLOTS] = {};
} batch;

prompt_pace prompts;
// The context of the model that serves. A draft model has another.
const llama_context * serving;
// After it has sampled, the server's next question for the size of a batch is how many tokens it may add to one.
bool has_sampled;

}  // namespace
}  // namespace inferstack

using namespace inferstack;

EXPORTED uint32_t llama_n_batch(const llama_context * context) {
    const int most = STOCK(llama_n_batch)(context);
    serving = context;
    if (!std::exchange(has_sampled, false)) return most;
    int of_replies = 0;
    for (const slot_state & it : slots) of_replies += it.is_replying ? 1 + it.drafted : 0;
    return of_replies ? std::min(most, of_replies + prompts.allowance()) : most;
}

EXPORTED llama_token common_sampler_sample(common_sampler * sampler, llama_context * context, int place,
                                           bool grammar_first) {
    has_sampled |= context == serving;
    return STOCK_CPP(common_sampler_sample, "_Z21common_sampler_sampleP14common_samplerP13llama_contextib")(
        sampler, context, place, grammar_first);
}

// The server calls this when a slot takes a request, and when it is done with it.
EXPORTED bool llama_set_sampler(llama_context * context, llama_seq_id slot, llama_sampler * sampler) {
    if (context == serving && 0 <= slot && slot < MOST_SLOTS) slots[slot] = {};
    return STOCK(llama_set_sampler)(context, slot, sampler);
}

EXPORTED void llama_batch_ext_clear(llama_batch_ext * it) {
    batch = {};
    STOCK(llama_batch_ext_clear)(it);
}

EXPORTED int32_t llama_batch_ext_add_token(llama_batch_ext * it, llama_seq_id slot, llama_token token) {
    ++batch.tokens;
    batch.last_slot = std::clamp(slot, 0, MOST_SLOTS - 1);
    return STOCK(llama_batch_ext_add_token)(it, slot, token);
}

EXPORTED bool llama_batch_ext_set_output_logits(llama_batch_ext * it, int32_t place, bool is_wanted) {
    if (is_wanted && place == batch.tokens - 1) {
        ++batch.outputs;
        batch.has_output[batch.last_slot] = true;
    }
    return STOCK(llama_batch_ext_set_output_logits)(it, place, is_wanted);
}

EXPORTED int32_t llama_process(llama_context * context, llama_process_type type, llama_batch_ext * it) {
    const int64_t started = ggml_time_us();
    const int32_t status = STOCK(llama_process)(context, type, it);
    if (context == serving && status == 0) {
        prompts.note(batch.tokens - batch.outputs, ggml_time_us() - started);
        for (int i = 0; i < MOST_SLOTS; ++i) slots[i].is_replying |= batch.has_output[i];
    }
    return status;
}

EXPORTED void common_speculative_draft(common_speculative * drafter) {
    const int count = std::min<int>(MOST_SLOTS, llama_n_seq_max(serving));
    const int replies = std::count_if(slots, slots + count, [](const slot_state & it) { return it.is_replying; });
    bool is_drafting[MOST_SLOTS];
    for (int i = 0; i < count; ++i) {
        common_speculative_draft_params & wish = common_speculative_get_draft_params(drafter, i);
        if (wish.drafting) wish.n_max = std::min(wish.n_max, slots[i].drafts.allowance(replies, count));
        is_drafting[i] = wish.drafting = wish.drafting && wish.n_max > 0;
    }
    STOCK_CPP(common_speculative_draft, "_Z24common_speculative_draftP18common_speculative")(drafter);
    for (int i = 0; i < count; ++i) {
        if (is_drafting[i]) slots[i].drafted = common_speculative_get_draft_params(drafter, i).result->size();
    }
}

EXPORTED void common_speculative_accept(common_speculative * drafter, llama_seq_id slot, uint16_t accepted) {
    if (0 <= slot && slot < MOST_SLOTS && slots[slot].drafted)
        slots[slot].drafts.note(std::exchange(slots[slot].drafted, 0), accepted);
    STOCK_CPP(common_speculative_accept, "_Z25common_speculative_acceptP18common_speculativeit")(drafter, slot,
                                                                                                 accepted);
}
