"""Drives the stock engine's own ggml libraries, in a process into which the plug-in was preloaded."""

import ctypes
import os
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np
from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

_TYPES = {np.dtype(np.float32): Type.F32, np.dtype(np.float16): Type.F16, np.dtype(np.int32): Type.I32}
_RESULTS = {"ggml_nbytes": c_size_t, "ggml_backend_buft_name": ctypes.c_char_p, "ggml_op_name": ctypes.c_char_p}
_RESULTS |= {"ggml_backend_supports_op": c_bool, "ggml_backend_graph_compute": c_int}


class _Room(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, folder):
        # It looks for the CPU's library in the working directory.
        os.chdir(folder)
        for name in ("libggml-base.so", "libggml.so"):
            ctypes.CDLL(f"{folder}/{name}", ctypes.RTLD_GLOBAL)
        self._all = ctypes.CDLL(None)
        self.call("backend_load_all")
        self.device = self.call("backend_dev_by_type", 0)
        self.backend = self.call("backend_dev_init", self.device, None)
        extra = self._offered("ggml_backend_dev_get_extra_bufts", ctypes.POINTER(c_void_p), c_void_p)
        self.panels = c_void_p(extra(self.device)[0])
        assert self.call("backend_buft_name", self.panels) == b"CPU_PANELS"

    def call(self, name, *arguments):
        function = getattr(self._all, f"ggml_{name}")
        function.restype = _RESULTS.get(f"ggml_{name}", c_void_p)
        kinds = {int: c_int64, float: c_float}
        result = function(*(kinds[type(it)](it) if type(it) in kinds else it for it in arguments))
        return c_void_p(result) if function.restype is c_void_p else result

    def use_threads(self, count):
        self._offered("ggml_backend_set_n_threads", None, c_void_p, c_int)(self.backend, count)

    def times_ours_ran(self, operation):
        number = next(it for it in range(200) if self.call("op_name", it) == operation.encode())
        return (c_int64 * (number + 1)).in_dll(self._all, "inferstack_operations")[number]

    def _offered(self, name, *signature):
        address = self.call(
            "backend_reg_get_proc_address", self.call("backend_dev_backend_reg", self.device), name.encode()
        )
        return ctypes.CFUNCTYPE(*signature)(address.value)


class Graph:
    """Shapes are numpy's, so the reverse of ggml's. Each tensor has a buffer of its own, for the sanitizer's sake."""

    def __init__(self, ggml):
        self._ggml, self._contexts, self._buffers = ggml, [], []
        self._context = self._new_context()

    def tensor(self, values, kind=None, in_panels=False):
        """With `kind`, `values` are its bytes."""
        shape = list(values.shape)
        if kind is not None:
            weights, size = GGML_QUANT_SIZES[kind]
            shape[-1] = shape[-1] // size * weights
        call, context = self._ggml.call, self._new_context()
        number = int(_TYPES[values.dtype] if kind is None else kind)
        tensor = call("new_tensor_4d", context, number, *[*reversed(shape), 1, 1, 1][:4])
        call("set_name", tensor, b"token_embd.weight")
        where = self._ggml.panels if in_panels else call("backend_cpu_buffer_type")
        self._buffers.append(call("backend_alloc_ctx_tensors_from_buft", context, where))
        values = np.ascontiguousarray(values)
        call("backend_tensor_set", tensor, c_void_p(values.ctypes.data), 0, values.nbytes)
        return tensor

    def operation(self, name, *arguments):
        return self._ggml.call(name, self._context, *arguments)

    def bytes_of(self, tensor):
        content = np.empty(self._ggml.call("nbytes", tensor), np.uint8)
        self._ggml.call("backend_tensor_get", tensor, c_void_p(content.ctypes.data), 0, content.nbytes)
        return content

    def computed(self, result, shape, kind=np.float32):
        call, backend = self._ggml.call, self._ggml.backend
        assert call("backend_supports_op", backend, result)
        call("build_forward_expand", graph := call("new_graph", self._context), result)
        self._buffers.append(call("backend_alloc_ctx_tensors", self._context, backend))
        # What a kernel leaves unwritten stays NaN.
        if self._buffers[-1]:
            call("backend_buffer_clear", self._buffers[-1], 0xFF)
        assert call("backend_graph_compute", backend, graph) == 0
        values = self.bytes_of(result).view(kind).reshape(shape)
        for name, each in (("backend_buffer_free", self._buffers), ("free", self._contexts)):
            for it in each:
                call(name, it)
        return values

    def _new_context(self):
        self._contexts.append(self._ggml.call("init", _Room(2**19, None, True)))
        return self._contexts[-1]
