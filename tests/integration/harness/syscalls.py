"""System calls by name and number, from libseccomp's tables."""

import ctypes

_library = ctypes.CDLL("libseccomp.so.2")
_library.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
NATIVE = 0


def number(name):
    return _library.seccomp_syscall_resolve_name(name.encode())


def name(number):
    found = _library.seccomp_syscall_resolve_num_arch(NATIVE, number)
    return found.decode() if found else str(number)
