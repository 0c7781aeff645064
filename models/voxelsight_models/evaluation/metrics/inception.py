"""Identification by Inception v3, as in MindEye2."""

from voxelsight_models.evaluation.metrics import pooled, two_way
from voxelsight_models.pretrained import weights

WEIGHTS = {
    "inception": weights.from_torchvision(
        "inception_v3", "inception_v3_google-0cc3c7bd.pth", transform_input=True, init_weights=False
    )
}
SETTINGS = "two-way by correlation of Inception v3's pooled features at 342 px"
FAMILY = pooled("inception", 342, two_way("inception", "Inception", SETTINGS), "fc")
