"""Registers an MR on the first ib_device, and leaves it to the kernel to destroy."""

import ctypes

verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
for function in verbs.ibv_open_device, verbs.ibv_alloc_pd, verbs.ibv_reg_mr:
    function.restype = ctypes.c_void_p

context = verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
pd = verbs.ibv_alloc_pd(ctypes.c_void_p(context))
data = ctypes.create_string_buffer(64)
assert verbs.ibv_reg_mr(ctypes.c_void_p(pd), data, ctypes.c_size_t(len(data)), 0)
