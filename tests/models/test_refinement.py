import torch

from voxelsight.schemas.steps import Monitor
from voxelsight_models.methods.refinement import refine


def test_a_gradient_that_overflows_loses_one_step_and_not_the_picture():
    gains = iter([1, 1e6, *[1] * 58])

    def misfit(pictures, shifted):
        return (pictures.half() - 1).square().mean((1, 2, 3)).float() * next(gains)

    def render(moves):
        return moves.view(2, 1, 2, 2)

    moves = refine(render, misfit, torch.zeros(2, 4), 60, 0.1, 0, Monitor())
    assert (moves - 1).abs().max() < 0.05
