"""The distance in EfficientNet-B1, as in MindEye2: with torchvision's default weights, V2."""

from voxelsight_models.evaluation.metrics import distance, pooled
from voxelsight_models.pretrained import weights

FILE = "efficientnet_b1-c27df63c.pth"
WEIGHTS = {"efficientnet": weights.from_torchvision("efficientnet_b1", FILE, edition="v2")}
METRIC = distance("efficientnet", "EfficientNet-B1", 255, "the pooled features of its V2 weights")
FAMILY = pooled("efficientnet", 255, METRIC, "classifier")
