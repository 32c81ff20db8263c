// Puts our kernels into the engine when it loads its backends, or ends it with the reason why not.
#include "check.h"
#include "llama.h"
#include "operations.h"

#include <pthread.h>
#include <cstdio>

extern "C" {
bool ggml_cpu_extra_compute_forward(ggml_compute_params * params, ggml_tensor * op);
bool ggml_cpu_extra_work_size(int threads, const ggml_tensor * op, size_t * bytes);
void ggml_compute_forward_rms_norm_mul_fused(const ggml_compute_params * params, ggml_tensor * norm,
                                             ggml_tensor * product);
int omp_get_num_threads();

// By ggml's number of an operation: how often our kernels have computed it.
EXPORTED int64_t inferstack_operations[GGML_OP_COUNT];
}

namespace inferstack {
namespace {

[[noreturn]] void refuse(const char * reason, const char * detail = "") {
    fprintf(stderr, "inferstack: no kernels: %s%s\n", reason, detail);
    _exit(1);
}

// Git shortens a commit to 7 digits or more. An image's build adds "-dirty", because its files are copies.
bool is_our_commit(const char * commit) {
    const size_t digits = strcspn(commit, "-");
    return digits >= 7 && strncmp(commit, INFERSTACK_COMMIT, digits) == 0;
}

void join_engine() {
    // Only this much is the same in every commit.
    const auto commit_of = STOCK(ggml_commit);
    if (!commit_of || !is_our_commit(commit_of()))
        refuse("the engine is another commit of llama.cpp: ", commit_of ? commit_of() : "unknown");

    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    Dl_info library;
    if (!cpu || !dladdr((void *)cpu->iface.get_name, &library) ||
        !(cpu_library = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD))) {
        refuse("the engine has no library for this processor");
    }
    if (!STOCK_CPU(omp_get_num_threads)) refuse("the engine was built without OpenMP");

    offer_panels(cpu);
    if (const char * wrong = check(cpu, inferstack_operations).first_wrong())
        refuse("this processor gave a wrong result in ", wrong);
    fprintf(stderr, "inferstack: kernels: %s\n", INFERSTACK_VARIANT);
}

}  // namespace
}  // namespace inferstack

using namespace inferstack;

EXPORTED void ggml_backend_load_all() {
    STOCK(ggml_backend_load_all)();
    if (!cpu_library) join_engine();
}

// An engine that is linked to its CPU backend loads none.
EXPORTED void llama_backend_init() {
    STOCK(llama_backend_init)();
    if (!cpu_library) join_engine();
}

EXPORTED ggml_status ggml_graph_compute(ggml_cgraph * graph, ggml_cplan * plan) {
    static pthread_mutex_t alone = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&alone);
    const ggml_status status = STOCK_CPU(ggml_graph_compute)(graph, plan);
    pthread_mutex_unlock(&alone);
    return status;
}

EXPORTED void ggml_barrier(ggml_threadpool *) {
    if (const int threads = STOCK_CPU(omp_get_num_threads)(); threads > 1) graph_barrier.wait(threads);
}

EXPORTED bool ggml_cpu_extra_work_size(int threads, const ggml_tensor * op, size_t * bytes) {
    return (!is_standing_aside && work_bytes_of(threads, op, *bytes)) ||
           STOCK_CPU(ggml_cpu_extra_work_size)(threads, op, bytes);
}

EXPORTED bool ggml_cpu_extra_compute_forward(ggml_compute_params * params, ggml_tensor * op) {
    if (is_standing_aside || !compute(params, op)) return STOCK_CPU(ggml_cpu_extra_compute_forward)(params, op);
    if (params->ith == 0) ++inferstack_operations[op->op];
    return true;
}

EXPORTED void ggml_compute_forward_rms_norm_mul_fused(const ggml_compute_params * params, ggml_tensor * norm,
                                                      ggml_tensor * product) {
    if (is_standing_aside || !compute_joined(params, norm, product))
        return STOCK_CPU(ggml_compute_forward_rms_norm_mul_fused)(params, norm, product);
    if (params->ith == 0) ++inferstack_operations[product->op];
}
