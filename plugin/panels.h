// A kind of buffer that holds weights as panels. The CPU's device offers it as it does its own repacked weights.
#pragma once

#include "experts.h"

namespace inferstack {

inline ggml_backend_buffer_type panels_type;

inline bool is_in_panels(const ggml_tensor * tensor) {
    return tensor && tensor->buffer && tensor->buffer->buft == &panels_type;
}

template <typename F> void read_blocks(const ggml_tensor * tensor, int64_t row, range bytes, char * to) {
    for_pieces<F>(row, tensor->nb[1], bytes.first, bytes.end, [&](size_t plain, size_t packed, size_t count) {
        memcpy(to + (plain - bytes.first), (const char *)tensor->data + packed, count);
    });
}

inline void set_panels(ggml_backend_buffer_t, ggml_tensor * tensor, const void * data, size_t offset, size_t size) {
    const size_t row_bytes = tensor->nb[1];
    GGML_ASSERT(offset % row_bytes == 0 && size % row_bytes == 0);
    with_format(tensor->type, [&](auto format) {
        for (size_t done = 0; done < size; done += row_bytes) {
            const char * from = (const char *)data + done;
            char * to = (char *)tensor->data;
            for_pieces<decltype(format)>(
                (offset + done) / row_bytes, row_bytes, 0, row_bytes,
                [=](size_t plain, size_t packed, size_t bytes) { memcpy(to + packed, from + plain, bytes); });
        }
    });
}

inline void get_panels(ggml_backend_buffer_t, const ggml_tensor * tensor, void * data, size_t offset, size_t size) {
    const int64_t row_bytes = tensor->nb[1];
    GGML_ASSERT(offset % row_bytes == 0 && size % row_bytes == 0);
    with_format(tensor->type, [&](auto format) {
        for (size_t done = 0; done < size; done += row_bytes) {
            read_blocks<decltype(format)>(tensor, (offset + done) / row_bytes, { 0, row_bytes }, (char *)data + done);
        }
    });
}

template <typename F> void get_rows(const ggml_compute_params * params, ggml_tensor * result) {
    const ggml_tensor *table = result->src[0], *ids = result->src[1];
    const ggml_to_float_t to_float = ggml_get_type_traits(table->type)->to_float;
    const range own = own_part(params, ids->ne[0]);
    for (int64_t i = own.first; i < own.end; ++i) {
        const int32_t id = *(const int32_t *)((const char *)ids->data + i * ids->nb[0]);
        GGML_ASSERT(0 <= id && id < table->ne[1]);
        for (int64_t block = 0; block < table->ne[0] / F::WEIGHTS; ++block) {
            alignas(8) char plain[F::BYTES];
            read_blocks<F>(table, id, { block * F::BYTES, (block + 1) * F::BYTES }, plain);
            to_float(plain, (float *)row_of(result, i) + block * F::WEIGHTS, F::WEIGHTS);
        }
    }
}

// The engine asks this of each weight before it chooses a buffer for it.
inline bool panels_support(const ggml_tensor * op) {
    const ggml_tensor *weights = op->src[0], *input = op->src[1];
    if (!input || !is_in_panels(weights) || weights->view_src || weights->ne[1] % PANEL_ROWS || weights->ne[3] != 1 ||
        !with_format(weights->type, [](auto) {}) ||
        (input->buffer && !ggml_backend_buft_is_host(input->buffer->buft))) {
        return false;
    }
    const bool has_floats = input->type == GGML_TYPE_F32 && input->nb[0] == sizeof(float);
    switch (op->op) {
        // Else a model whose output layer is its table of tokens would hold that table twice.
        case GGML_OP_GET_ROWS: return ggml_is_vector(input) && strcmp(weights->name, "token_embd.weight") == 0;
        case GGML_OP_MUL_MAT: return has_floats && ggml_is_matrix(weights);
        case GGML_OP_MUL_MAT_ID: return has_floats && weights->ne[2] <= MOST_EXPERTS;
        default: return false;
    }
}

inline ggml_backend_buffer_t allocate_panels(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (buffer) {
        buffer->buft = type;
        buffer->iface.set_tensor = set_panels;
        buffer->iface.get_tensor = get_panels;
        buffer->iface.cpy_tensor = nullptr;
    }
    return buffer;
}

inline void offer_panels(ggml_backend_dev_t cpu) {
    panels_type.iface.get_name = [](ggml_backend_buffer_type_t) { return "CPU_PANELS"; };
    panels_type.iface.alloc_buffer = allocate_panels;
    panels_type.iface.get_alignment = [](ggml_backend_buffer_type_t) -> size_t { return 64; };
    panels_type.device = cpu;

    static ggml_backend_device_i device;
    device = cpu->iface;
    cpu->iface.supports_buft = [](ggml_backend_dev_t it, ggml_backend_buffer_type_t type) {
        return type == &panels_type || device.supports_buft(it, type);
    };
    cpu->iface.supports_op = [](ggml_backend_dev_t it, const ggml_tensor * op) {
        return std::any_of(op->src, op->src + GGML_MAX_SRC, is_in_panels) ? panels_support(op)
                                                                          : device.supports_op(it, op);
    };

    // Ours comes first, and null ends the list.
    static constexpr char EXTRA_TYPES[] = "ggml_backend_dev_get_extra_bufts";
    static ggml_backend_buffer_type_t types[8] = { &panels_type };
    static ggml_backend_reg_i registry;
    registry = cpu->reg->iface;
    const auto * stock = ((ggml_backend_dev_get_extra_bufts_t)registry.get_proc_address(cpu->reg, EXTRA_TYPES))(cpu);
    for (int i = 0; i < 6 && stock[i]; ++i) types[i + 1] = stock[i];
    cpu->reg->iface.get_proc_address = [](ggml_backend_reg_t it, const char * name) {
        const ggml_backend_dev_get_extra_bufts_t ours = [](ggml_backend_dev_t) { return +types; };
        return strcmp(name, EXTRA_TYPES) == 0 ? (void *)ours : registry.get_proc_address(it, name);
    };
}

}  // namespace inferstack
