"""The one layer that BigGAN is made of, once its norms are folded away."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Affine = tuple[Tensor, Tensor]  # scale and shift, each (n, channels); a ReLU follows it


def _activate(x: Tensor, affine: Affine, in_place: bool = False) -> Tensor:
    scale = affine[0][:, :, None, None].to(x.dtype)
    shift = affine[1][:, :, None, None].to(x.dtype)
    return torch.addcmul(shift, x, scale, out=x if in_place else None).relu_()


class FusedConv(nn.Module):
    """after(conv(double(before(x))) + skip), where each part but the convolution is optional."""

    weight: Tensor
    bias: Tensor
    taps: Tensor  # the weights as the Triton kernel reads them

    def __init__(self, weight: Tensor, bias: Tensor | None = None, double: bool = False) -> None:
        super().__init__()
        self.double_size, self.kernel = double, weight.shape[-1]
        self.triton = False  # for fp16 on a GPU
        self.register_buffer("bias", weight.new_zeros(len(weight)) if bias is None else bias)
        phases = [weight]
        if double:
            # After nearest-neighbour doubling, a 3 x 3 kernel covers only 2 x 2 distinct pixels.
            merge = weight.new_tensor([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])
            phases = [rows @ weight @ columns.T for rows in merge for columns in merge]
            # The same four kernels interleaved, as a transposed convolution takes them.
            spread = weight.new_tensor([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
            weight, self.kernel = (spread @ weight @ spread.T).transpose(0, 1), 2
        self.register_buffer("weight", weight)
        self.register_buffer(
            "taps", torch.stack(phases).permute(0, 1, 3, 4, 2).flatten(2).contiguous()
        )

    def forward(
        self,
        x: Tensor,
        before: Affine | None = None,
        after: Affine | None = None,
        skip: Tensor | None = None,
    ) -> Tensor:
        """`skip` may have more channels than the result, and half its resolution."""
        if self.triton and not x.requires_grad:
            from voxelsight_models.priors.kernel import fused_conv  # Triton comes with CUDA builds

            return fused_conv(x, self.taps, self.bias, self.kernel, before, after, skip)
        if before:
            x = _activate(x, before)
        if self.double_size:
            x = F.conv_transpose2d(x, self.weight, self.bias, stride=2, padding=1)
        else:
            x = F.conv2d(x, self.weight, self.bias, padding=self.kernel // 2)
        if skip is not None:
            cells = skip.shape[-1]
            x.unflatten(3, (cells, -1)).unflatten(2, (cells, -1)).add_(
                skip[:, : x.shape[1], :, None, :, None]
            )
        return _activate(x, after, in_place=not x.requires_grad) if after else x
