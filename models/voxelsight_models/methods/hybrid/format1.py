"""The feature decoder of hybrids in format 1: a small network, which is only loaded."""

from torch import Tensor
from torch.nn import functional as F

from voxelsight_models.methods.features import Expected, FeatureDecoder


class NetworkDecoder(FeatureDecoder):
    """A linear map and one hidden layer, to the features' principal components and the layout."""

    def _linear(self, layer: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.known[f"{layer}.weight"], self.known[f"{layer}.bias"])

    def expected(self, measured: Tensor, precision: Tensor) -> Expected:
        known, components = self.known, len(self.known["axes"])
        signal = known["signal"]  # each component's variance over pictures
        trusted = (measured - known["response_mean"]) * signal.sqrt() / (signal + 1 / precision)
        hidden = F.gelu(self._linear("bent.0", trusted))
        both = self._linear("direct", trusted) + self._linear("bent.3", hidden)
        direction = F.normalize(both[:, :components] @ known["axes"])
        return Expected(direction, known["stretch"] * both[:, components:])
