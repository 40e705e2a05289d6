"""The way into cuda/launches.c, which counts the kernels that wait for their values."""

import ctypes

card = ctypes.PyDLL("libcuda.so.1")
card.simulator_most_on_host.restype = ctypes.c_size_t


def first_sentence(error: Exception) -> str:
    """The reason to give beside the name of something that got no values."""
    return " ".join(str(error).split()).split(". ")[0]
