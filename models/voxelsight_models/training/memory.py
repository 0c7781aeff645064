"""Telling that a GPU's memory ran out, and handing memory back. It imports no torch."""

import ctypes
import gc
import re
import sys

# Only PyTorch's own allocator raises OutOfMemoryError. The rest are RuntimeErrors with these words.
OUT_OF_MEMORY = re.compile(
    "|".join(
        [
            r"(CUDA|cuda).*out of memory",  # the runtime, the driver and Triton
            r"CUDA_ERROR_OUT_OF_MEMORY|NVRTC_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",
            r"CU\w+_ALLOC(ATION)?_FAILED",  # cuBLAS, cuSOLVER, cuSPARSE, cuFFT, cuRAND and cuDNN
            # A library that has no room for its handle seldom says why.
            r"CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_NOT_INITIALIZED",
            r"when calling `(cublas|cublasLt|cusolverDn|cusparse)Create",
            # cuDNN skips each algorithm whose workspace it cannot get, until none is left.
            r"unable to find an engine|Unable to find a valid cuDNN algorithm",
            r"Not enough memory for workspace",
        ]
    )
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error`, or one that led to it, is a way in which CUDA says that it is full."""
    while error:
        if type(error).__name__ == "OutOfMemoryError":
            return True
        if isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def release_memory(collect: bool = True) -> None:
    """Hand back what finished work left, for the other processes on the card and the host.

    `collect` first frees reference cycles, which takes a fifth of a second with PyTorch loaded.
    """
    if collect:
        gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(0)
