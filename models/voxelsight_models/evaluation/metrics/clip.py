"""Identification by CLIP, as in MindEye2."""

from voxelsight_models.evaluation.metrics import pooled, two_way
from voxelsight_models.pretrained import weights

MODEL = "vit_large_patch14_clip_quickgelu_224.openai"
COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
WEIGHTS = {"clip": weights.from_timm(MODEL, "vit_large_patch14_clip_224.openai")}
SETTINGS = "two-way by correlation of ViT-L/14's image embedding at 224 px"
FAMILY = pooled("clip", 224, two_way("clip", "CLIP", SETTINGS), colours=COLOURS)
