// What goes into llama-server's next step, beside one token for each running reply.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace inferstack {

// How many tokens one reply may draft. Checking a draft costs arithmetic whether or not it is accepted.
class draft_pace {
  public:
    // Called once a step. `replies` are running, on a server of `slots`.
    int allowance(int replies, int slots) {
        if (resting > 0) {
            --resting;
            return 0;
        }
        // A step has arithmetic to spare only while it carries few replies.
        const bool is_crowded = replies > std::max(1, std::min(FEW_REPLIES, slots / 2));
        return is_crowded ? 0 : length;
    }

    void note(int drafted, int accepted) {
        length = accepted == drafted ? std::min(LONGEST, std::max(length, 4 * drafted))
                                     : std::max(SHORTEST, (length + accepted) / 2);
        rest = accepted ? rest / 2 : std::min(LONGEST_REST, 2 * rest + 1);
        resting = accepted ? 0 : rest / 2;
    }

  private:
    static constexpr int FEW_REPLIES = 4, SHORTEST = 2, LONGEST = 64, LONGEST_REST = 64;
    int length = 4, rest = 0, resting = 0;
};

// How many prompt tokens a step may take without holding up the running replies for long.
class prompt_pace {
  public:
    int allowance() const { return tokens; }

    void note(int prompt_tokens, int64_t microseconds) {
        // A short prompt that was over in time says nothing about a long one.
        if (prompt_tokens >= tokens || (prompt_tokens > 0 && microseconds > STEP_MICROSECONDS)) {
            const int64_t fitting = prompt_tokens * STEP_MICROSECONDS / std::max<int64_t>(1, microseconds);
            tokens = std::clamp<int64_t>(fitting, FEWEST, std::min(MOST, 2 * tokens));
        }
    }

  private:
    static constexpr int64_t STEP_MICROSECONDS = 250000;
    static constexpr int FEWEST = 16, MOST = 1 << 16;
    int tokens = 2 * FEWEST;
};

}  // namespace inferstack
