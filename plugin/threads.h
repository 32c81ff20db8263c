// How the threads of one graph wait for each other and share work.
#pragma once

#include "engine.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <atomic>
#include <climits>

namespace inferstack {

// OpenMP's barrier spins or sleeps. Spinning holds up a thread that waits for this very core, as happens whenever
// another program takes one, and sleeping is too slow for the hundreds of barriers in a token. So this one yields.
class barrier {
  public:
    void wait(int threads) {
        const int round = rounds.load(std::memory_order_acquire);
        if (arrived.fetch_add(1, std::memory_order_acq_rel) == threads - 1) {
            arrived.store(0, std::memory_order_relaxed);
            rounds.fetch_add(1);
            if (sleepers.load()) syscall(SYS_futex, &rounds, FUTEX_WAKE_PRIVATE, INT_MAX);
            return;
        }
        const uint64_t started = __rdtsc();
        while (rounds.load(std::memory_order_acquire) == round) {
            const uint64_t waited = __rdtsc() - started;
            if (waited < SPIN_CYCLES) {
                _mm_pause();
            } else if (waited < YIELD_CYCLES) {
                sched_yield();
            } else {
                // An idle core takes over the thread that all are waiting for.
                sleepers.fetch_add(1);
                syscall(SYS_futex, &rounds, FUTEX_WAIT_PRIVATE, round, nullptr);
                sleepers.fetch_sub(1);
            }
        }
    }

  private:
    static constexpr uint64_t SPIN_CYCLES = 2'000, YIELD_CYCLES = 300'000;
    alignas(64) std::atomic<int> arrived{ 0 };
    alignas(64) std::atomic<int> rounds{ 0 };
    std::atomic<int> sleepers{ 0 };
};

// One graph is computed at a time.
inline barrier graph_barrier;

inline void wait_for_all(const ggml_compute_params * params) {
    if (params->nth > 1) graph_barrier.wait(params->nth);
}

struct range {
    int64_t first, end;
};

inline range part_of(int64_t count, int64_t part, int64_t parts) {
    return { count * part / parts, count * (part + 1) / parts };
}
inline range own_part(const ggml_compute_params * params, int64_t count) {
    return part_of(count, params->ith, params->nth);
}

struct alignas(64) counter {
    std::atomic<int64_t> value{ 0 };
};

inline counter jobs_taken[GGML_MAX_N_THREADS], threads_done;

// A thread does its own part first, whose input is still in its core's cache, and then helps the others.
// A barrier must stand between two calls.
template <typename Work> void share_jobs(const ggml_compute_params * params, int64_t jobs, Work work) {
    for (int i = 0; i < params->nth; ++i) {
        const int owner = (params->ith + i) % params->nth;
        const range part = part_of(jobs, owner, params->nth);
        auto & taken = jobs_taken[owner].value;
        while (part.first + taken.load(std::memory_order_relaxed) < part.end) {
            if (const int64_t job = part.first + taken.fetch_add(1, std::memory_order_relaxed); job < part.end)
                work(job);
        }
    }
    if (threads_done.value.fetch_add(1, std::memory_order_acq_rel) == params->nth - 1) {
        for (int i = 0; i < params->nth; ++i) jobs_taken[i].value.store(0, std::memory_order_relaxed);
        threads_done.value.store(0, std::memory_order_relaxed);
    }
}

inline int64_t groups_of(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Rows are counted through all dimensions.
inline char * row_of(const ggml_tensor * tensor, int64_t row) {
    const int64_t plane = row / tensor->ne[1];
    return (char *)tensor->data + row % tensor->ne[1] * tensor->nb[1] + plane % tensor->ne[2] * tensor->nb[2] +
           plane / tensor->ne[2] * tensor->nb[3];
}

}  // namespace inferstack
