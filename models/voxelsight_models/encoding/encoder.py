"""A stored encoder: pictures in, predicted responses out, in the evaluator's components."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from torch import Tensor

from voxelsight.schemas.options import EncoderOptions
from voxelsight_models.encoding.appearance import Appearance
from voxelsight_models.encoding.etecrm import Etecrm
from voxelsight_models.encoding.noise import NoiseModel
from voxelsight_models.encoding.ridge import FrozenFeatures
from voxelsight_models.pictures import resize
from voxelsight_models.storage import load_facts, load_tensors, save_model
from voxelsight_models.training.compute import Compute


@dataclass(frozen=True)
class Encoder:
    options: EncoderOptions
    appearance: Appearance
    network: FrozenFeatures | Etecrm
    weight: Tensor  # (the network's outputs, components): readout, calibration and whitening
    bias: Tensor
    evaluator: NoiseModel

    def __call__(self, pictures: Tensor) -> Tensor:
        """(n, components), for pictures that already have the stimuli's appearance."""
        outputs: Tensor = self.network(resize(pictures, self.options.input_size))
        return outputs @ self.weight + self.bias

    def save(self, folder: Path) -> None:
        tensors = {"weight": self.weight, "bias": self.bias, **vars(self.evaluator)}
        tensors |= self.network.state_dict(prefix="network.")
        areas = self.network.sizes if isinstance(self.network, Etecrm) else None
        save_model(
            folder,
            tensors,
            options=self.options.model_dump(),
            appearance=asdict(self.appearance),
            areas=areas,
        )


@lru_cache(2)
def load_encoder(folder: Path, compute: Compute) -> Encoder:
    facts = load_facts(folder)
    options = EncoderOptions(**facts["options"])
    tensors = {name: tensor.to(compute.device) for name, tensor in load_tensors(folder).items()}
    network = (
        Etecrm(facts["areas"], options.input_size, compute)
        if facts["areas"]
        else FrozenFeatures(options, compute)
    )
    network.load_state_dict({name: tensors.pop(f"network.{name}") for name in network.state_dict()})
    compute.place(network).eval().requires_grad_(False)
    weight, bias = tensors.pop("weight"), tensors.pop("bias")
    return Encoder(
        options, Appearance(**facts["appearance"]), network, weight, bias, NoiseModel(**tensors)
    )
