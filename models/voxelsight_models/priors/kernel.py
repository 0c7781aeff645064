"""`FusedConv` as one Triton kernel.

BigGAN's batch norms differ for each picture, so they cannot be folded into weights. Applied as
passes of their own they move more bytes than the convolutions do; here they cost none.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

ROWS = 128


@triton.jit
def _activate(values, scale, shift, stride, pictures, channels):  # type: ignore[no-untyped-def]
    at = pictures * stride + channels[None, :]
    normed = values * tl.load(scale + at) + tl.load(shift + at)
    # By default a NaN would become 0, and hide an overflow of fp16 from the caller's check.
    return tl.maximum(normed, 0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit  # type: ignore[untyped-decorator]
def _convolve(  # type: ignore[no-untyped-def]
    x, taps, bias, out, skip,
    scale_in, shift_in, stride_in, scale_out, shift_out, stride_out,
    pixels, side, inputs, outputs, skip_side, skip_channels,
    KERNEL: tl.constexpr, ONE_PICTURE: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """A tile of ROWS pixels by COLUMNS channels of one phase. Tensors are channels last."""
    GROW: tl.constexpr = 2 if KERNEL == 2 else 1
    tiles = outputs // COLUMNS
    program = tl.program_id(0)
    channel = program % tiles * COLUMNS + tl.arange(0, COLUMNS)
    phase = program // tiles % (GROW * GROW)
    first = program // (tiles * GROW * GROW) * ROWS
    pixel = first + tl.arange(0, ROWS)
    real = pixel < pixels
    picture, row, column = pixel // (side * side), pixel // side % side, pixel % side
    owner = first // (side * side) if ONE_PICTURE else tl.where(real, picture, 0)[:, None]

    depth = tl.arange(0, DEPTH)
    slices = inputs // DEPTH
    weights = (
        taps + (phase * outputs + channel[None, :]) * (KERNEL * KERNEL * inputs) + depth[:, None]
    )
    sources = x + pixel[:, None] * inputs + depth[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(KERNEL * KERNEL * slices):
        tap, start = step // slices, step % slices * DEPTH
        down = tap // KERNEL - KERNEL // 2 + phase // 2
        across = tap % KERNEL - KERNEL // 2 + phase % 2
        inside = real & (row + down >= 0) & (row + down < side)
        inside &= (column + across >= 0) & (column + across < side)
        values = tl.load(sources + ((down * side + across) * inputs + start), inside[:, None], 0.0)
        if scale_in is not None:  # only before 1 x 1 kernels, which have no padding to disturb
            values = _activate(values, scale_in, shift_in, stride_in, owner, start + depth)
        total = tl.dot(values.to(tl.float16), tl.load(weights + step * DEPTH), total)

    total += tl.load(bias + channel)[None, :]
    if skip is not None:
        shrink = side // skip_side
        at = (picture * skip_side + row // shrink) * skip_side + column // shrink
        total += tl.load(skip + at[:, None] * skip_channels + channel[None, :], real[:, None], 0.0)
    if scale_out is not None:
        total = _activate(total, scale_out, shift_out, stride_out, owner, channel)
    at = ((picture * side + row) * GROW + phase // 2) * (side * GROW) + column * GROW + phase % 2
    tl.store(out + at[:, None] * outputs + channel[None, :], total.to(tl.float16), real[:, None])


def tiling(inputs: int, outputs: int, norm_for_each_row: bool) -> dict[str, int]:
    """Within the 99 KiB of shared memory that consumer GPUs have."""
    columns = min(128, outputs & -outputs)  # the largest power of two that divides them
    return {
        "ROWS": ROWS,
        "COLUMNS": columns,
        "DEPTH": min(16 if norm_for_each_row else 64, inputs),  # such norms are staged there too
        "num_warps": 4 if columns < 128 else 8,
        "num_stages": 3,
    }


def fused_conv(
    x: Tensor,
    taps: Tensor,
    bias: Tensor,
    kernel: int,
    before: tuple[Tensor, Tensor] | None,
    after: tuple[Tensor, Tensor] | None,
    skip: Tensor | None,
) -> Tensor:
    """`taps` is (phases, outputs, kernel * kernel * inputs); four phases double the side."""
    x = x.contiguous(memory_format=torch.channels_last)
    count, inputs, side, _ = x.shape
    phases, outputs, _ = taps.shape
    grown = side * (2 if phases == 4 else 1)
    out = x.new_empty(count, grown, grown, outputs)
    assert max(x.numel(), out.numel()) < 2**31, "the kernel's offsets are 32-bit"
    one_picture = side * side >= ROWS
    tile = tiling(inputs, outputs, before is not None and not one_picture)
    pixels = count * side * side
    programs = triton.cdiv(pixels, ROWS) * phases * outputs // tile["COLUMNS"]
    affines = [(*part, part[0].stride(0)) if part else (None, None, 0) for part in (before, after)]
    skip_shape = (0, 0) if skip is None else (skip.shape[-1], skip.shape[1])
    _convolve[(programs,)](
        x, taps, bias, out, skip, *affines[0], *affines[1],
        pixels, side, inputs, outputs, *skip_shape,
        KERNEL=kernel, ONE_PICTURE=one_picture, **tile,
    )  # fmt: skip
    return out.permute(0, 3, 1, 2)
