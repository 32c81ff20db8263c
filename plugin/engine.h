// How the plug-in joins llama.cpp. It is preloaded, so the engine's libraries call our function of a name in place of
// their own.
#pragma once

#include "ggml-backend-impl.h"
#include "ggml-cpu-impl.h"
#include "ggml-cpu.h"

#include <dlfcn.h>

#define EXPORTED __attribute__((visibility("default")))

namespace inferstack {

// The variant of libggml-cpu that the engine chose for this processor. Its names are not global.
inline void * cpu_library;

}  // namespace inferstack

#define FOUND_ONCE(library, function, symbol)                                                   \
    ([] {                                                                                       \
        static void * found;                                                                    \
        void * known = __atomic_load_n(&found, __ATOMIC_RELAXED);                               \
        if (!known) __atomic_store_n(&found, known = dlsym(library, symbol), __ATOMIC_RELAXED); \
        return (decltype(&function))known;                                                      \
    }())

// The engine's own function of that name.
#define STOCK(function) FOUND_ONCE(RTLD_NEXT, function, #function)
#define STOCK_CPU(function) FOUND_ONCE(inferstack::cpu_library, function, #function)
