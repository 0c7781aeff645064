"""A run's real settings in words, and where they depart from the papers."""

from collections.abc import Callable
from typing import Any

from voxelsight.catalogue import STEPS
from voxelsight.presets import settle
from voxelsight.schemas.options import Schedule
from voxelsight.schemas.work import Summary

LABELLED = ", model-labelled by an ImageNet classifier,"
NETWORKS = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "vgg19": "VGG-19"}
PRIORS = {
    "biggan": "BigGAN-deep-128",
    "images": "a set of images",
    "generator": "the HS-GAN generator",
}
NOT_IN_THE_PAPERS = {"width", "blocks", "category", "classes", "classifier", "grey", "aperture"}
# What differs from the papers whatever the options.
DEPARTURES = {
    "make-ranker": [],
    "train-generator": [
        "The HS-GAN paper gives no channel counts; ours follow from generator.width.",
        "Self-attention follows the first two doublings only, with keys pooled to 8 x 8.",
        "Latents are standardised. Losses are means, not sums. The learning rate warms up for at "
        "most 50 steps, and Adam's betas are 0.8 and 0.99.",
    ],
    "train-decoder": [
        "The decoder's schedule is a cosine, its weight decay is decoupled, and validation "
        "stimuli are kept out of its training.",
    ],
    "fit-encoder": [
        "An ETECRM encoder's checkpoint is chosen on validation stimuli, not on the test set, "
        "and its weight decay is decoupled."
    ],
    "fit-categories": [
        "The map from categories to ImageNet classes is not the paper's, which is not public. "
        "Voxels are chosen by their variance between categories."
    ],
    "build-bank": [
        "The BigGAN is BigGAN-deep-128, not plain BigGAN-128. Trials of one category share their "
        "candidates."
    ],
}


def _length(o: Summary) -> str:
    return f"{o['steps']:,} steps" if o["steps"] else f"{o['epochs']:,} epochs"


def _generator(o: Summary, s: Summary) -> str:
    perceptual = "LPIPS" if o["perceptual"] == "lpips" else f"{NETWORKS[o['backbone']]} feature"
    semantic = "no" if o["semantic"] == "none" else NETWORKS[o["semantic"]]
    return (
        f"The HS-GAN generator (Meng & Yang, 2024) was trained at {o['size']} px on "
        f"{s['images']:,} {s['trained_on']}, for "
        f"{_length(o)} with batches of {o['batch']} and a learning rate of "
        f"{o['learning_rate']:g}, with {len(set(o['levels']))} levels of "
        f"{NETWORKS[o['backbone']]} features, "
        f"{semantic} semantic features, and pixel, {perceptual} and adversarial losses weighted "
        f"{o['pixel_weight']:g}, {o['perceptual_weight']:g} and {o['adversarial_weight']:g}."
    )


def _decoder(o: Summary, s: Summary) -> str:
    model = (
        "Ridge regression"
        if o["model"] == "ridge"
        else f"A residual network {o['hidden']:,} wide, trained for {_length(o)},"
    )
    return (
        f"{model} mapped {s['voxels']:,} voxels to its latents, which were stretched from their "
        f"mean by {s['gain']:.2f}."
    )


def _encoder(o: Summary, s: Summary) -> str:
    model = (
        f"ridge regression on {NETWORKS[o['backbone']]} features"
        if o["model"] == "ridge"
        else f"a convolutional network (ETECRM) trained for {_length(o)}"
    )
    compared = (
        "a noise-whitened Gaussian likelihood"
        if o["evaluator"] == "whitened"
        else "mean squared error"
    )
    return (
        f"Responses were predicted from images by {model} (median held-out r "
        f"{s['median_r']:.2f}), and compared by {compared} "
        f"over the {s['voxels_kept']:,} voxels whose {o['select_on']} r exceeded "
        f"{s['threshold']:g}."
    )


def _ranker(o: Summary, s: Summary) -> str:
    searched = (
        "those of the decoded category"
        if s["by_category"]
        else "all of them, whatever the category"
    )
    refined = (
        f", and the best was refined by {o['refine_steps']} gradient steps if it had been generated"
        if o["refine_steps"]
        else ""
    )
    return (
        f"For GAN-BVRM (Qiao et al., 2020), {s['candidates']:,} candidates were encoded; each "
        f"response, multiplied by {o['contrast']:g}, ranked {searched}{refined}."
    )


SENTENCES: dict[str, Callable[[Summary, Summary], str]] = {
    "fit-ridge": lambda o, s: (
        f"As a baseline, ridge regression mapped {s['voxels']:,} voxels to pixels, with its "
        "penalty chosen by leave-one-out error."
    ),
    "train-generator": _generator,
    "train-decoder": _decoder,
    "fit-encoder": _encoder,
    "fit-categories": lambda o, s: (
        f"A bidirectional LSTM decoded {len(s['categories'])} "
        f"categories{LABELLED * (o['source'] == 'classifier')} from up to {o['voxels']} voxels of "
        "each region."
    ),
    "build-bank": lambda o, s: f"Candidates came from {PRIORS[s['prior']]}.",
    "make-ranker": _ranker,
    "make-hybrid": lambda o, s: (
        f"The hybrid refined the decoded latents by {o['steps']} gradient steps toward the "
        f"{NETWORKS[o['backbone']]} features and coarse layout "
        f"expected of each response, as learnt from the encoder's predictions for {s['images']:,} "
        "images."
    ),
}


def methods_paragraph(report: dict[str, Any]) -> str:
    data, split = report["dataset"], report["split"]
    first = (
        f"{'A simulated subject gave' if data['simulated'] else 'The data held'} "
        f"{data['trials']:,} trials of {data['stimuli']:,} stimuli over {data['voxels']:,} voxels."
    )
    trained = next((s["summary"] for s in report["steps"] if "train_trials" in s["summary"]), None)
    sentences = [
        first,
        "Each voxel was z-scored within each session." * data["session_scaled"],
        f"Models were fitted on {trained['train_trials']:,} training and "
        f"{trained['validation_trials']:,} validation trials, with voxels scaled by the training "
        "trials alone."
        if trained
        else "",
        "As a control, the training responses were shuffled." * report["selection"]["shuffle"],
        *(SENTENCES[step["kind"]](step["options"], step["summary"]) for step in report["steps"]),
        f"{len(report['targets']):,} pictures were reconstructed from {len(split['test']):,} test "
        f"trials{', averaging repeats' * (len(split['test']) > len(report['targets']))}.",
    ]
    if report["metrics"]:
        sentences.append(
            "Two-way identification compared each picture with its own and every other test "
            "stimulus, by the correlation of DINOv2 ViT-S/14 patch tokens "
            f"(block 6, 112 px). Intervals come from {report['resamples']:,} bootstrap samples of "
            "stimuli, and p-values from as many "
            f"permutations{' within runs' * report['permuted_within_runs']}."
        )
    sentences.append(f"All of this ran in Voxelsight {report['versions']['voxelsight']}.")
    return " ".join(dict.fromkeys(filter(None, sentences)))


def _changed_options(group: str, options: Summary) -> list[str]:
    paper = settle("paper", {})[group].model_dump(exclude=NOT_IN_THE_PAPERS)
    changed = []
    if options.get("model") == "ridge":  # which has no schedule
        paper = {name: value for name, value in paper.items() if name not in Schedule.model_fields}
    elif "epochs" in paper and _length(options) != _length(paper):
        changed.append(f"training took {_length(options)}, not {_length(paper)}")
    if options.get("prior") == "images":  # which are searched whole
        del paper["candidates"]
    return changed + [
        f"{name} is {options[name]}, not {value}"
        for name, value in paper.items()
        if options[name] != value and name not in ("epochs", "steps")
    ]


def departures(steps: list[Summary]) -> list[str]:
    found = []
    for step in steps:
        kind, options, group = step["kind"], step["options"], STEPS[step["kind"]].group or ""
        if kind in DEPARTURES and (changed := _changed_options(group, options)):
            found.append(f"Unlike the published {group}: {'; '.join(changed)}.")
        if options.get("model") != "ridge" and options.get("prior", "biggan") == "biggan":
            found += DEPARTURES.get(kind, [])
        if kind == "train-generator" and (images := step["summary"]["images"]) != 40_000:
            found.append(f"The generator saw {images:,} images, not 40,000 from ImageNet.")
    return list(dict.fromkeys(found))
