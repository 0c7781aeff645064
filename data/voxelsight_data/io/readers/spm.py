"""SPM's betas, each of whose headers names its regressor."""

import re
from dataclasses import replace

from voxelsight_data.io.recording import Recording
from voxelsight_data.io.sources import Source
from voxelsight_data.prepare.account import Account

BETA = re.compile(r"spm_spm:beta \(\d+\) - Sn\((\d+)\) (.*)")
DERIVED = re.compile(r"spm_spm:|spm\{|spm - contrast|contrast \d+:", re.IGNORECASE)
# Besides those without a basis function: derivatives, modulators, and events that show nothing.
NO_TRIAL = re.compile(
    r"\*bf\((?!1\))|\^\d+\*bf|^(rest|fix(ation)?|blank|null|iti|instructions?|buttons?|"
    r"(button|key)[ _]?press(es)?|responses?|feedback|errors?|miss(es|ed)?|nuisance|others?)"
    r"[\W_\d]*\*bf",
    re.IGNORECASE,
)
HEADER_LENGTH = 79  # a longer description is cut short


def without_model(files: list[Source], account: Account) -> list[Source]:
    """A model's folder holds its design as well."""
    models = [file.name for file in files if file.name.rpartition("/")[2] == "SPM.mat"]
    account.leave("file", models, "the SPM model")
    return [file for file in files if file.name not in models]


def trial_betas(parts: list[Recording], account: Account) -> list[Recording]:
    """Of the maps of SPM models only the trials' betas, labelled with their run and regressor."""
    descriptions = ["".join(part.blocks[0].labels[:1]) for part in parts]
    betas = [BETA.match(description) for description in descriptions]
    kept, left = [], []
    for part, description, beta in zip(parts, descriptions, betas, strict=True):
        block = part.blocks[0]
        if beta and part.trials == 1:
            is_event = "*bf(" in beta[2] or len(description) >= HEADER_LENGTH
            if is_event and not NO_TRIAL.search(beta[2]):
                label = f"{beta[2].removesuffix('*bf(1)')} run-{beta[1]}"
                kept.append(replace(part, blocks=[replace(block, labels=(label,))]))
            else:
                left.append(f"{part.name} ({beta[2]})")
        elif any(betas) and DERIVED.match(description):
            left.append(part.name)
        else:
            kept.append(part)
    if not kept:  # every regressor was the user's own, so the headers tell no trial from the rest
        return parts
    account.leave("map", left, "the SPM model")
    return kept
