"""A model's folder from FSL or nilearn, which holds statistics beside the estimates."""

import re

from voxelsight_data.io.sources import Source
from voxelsight_data.prepare.account import Account

ESTIMATE = re.compile(r"(^|/)cope\d+\.|stat-effect_|_effect_size\.")
STATISTIC = re.compile(
    r"(^|/)((varcope|pe|z?[tf]?stat)\d+\.|(res4d|sigmasquareds|threshac1)\.|(dof|smoothness|logfile)$)"
    r"|stat-(variance|[tzpF])_|_(effect_variance|z_score|p_value|stat)\."
)


def only_estimates(files: list[Source], account: Account) -> list[Source]:
    """Without the statistics, if there are estimates. Alone, they are the user's responses."""
    if not any(ESTIMATE.search(file.name) for file in files):
        return files
    account.leave(
        "file", [file.name for file in files if STATISTIC.search(file.name)], "statistics"
    )
    return [file for file in files if not STATISTIC.search(file.name)]
