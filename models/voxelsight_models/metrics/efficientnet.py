"""The distance in EfficientNet-B1, as in MindEye2."""

from voxelsight_models import weights
from voxelsight_models.metrics import distance, pooled

WEIGHTS = {
    "efficientnet": weights.from_torchvision(
        "efficientnet_b1", "efficientnet_b1_rwightman-bac287d4.pth"
    )
}
FAMILY = pooled("efficientnet", 255, distance("efficientnet", "EfficientNet-B1", 255), "classifier")
