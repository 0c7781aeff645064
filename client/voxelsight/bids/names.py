"""What a BIDS file's name says, and which files apply to a run by the inheritance principle.

Names are parsed by ancpbids. Its own look-up of sidecars misses some where a folder holds several,
and it has none for event files, so that rule is here.
"""

from collections.abc import Iterable
from dataclasses import dataclass

INDICES = ("run", "echo")  # run-01 and run-1 are the same run
CONFOUND_SUFFIXES = ("timeseries", "regressors")  # fMRIPrep's since 20.2, and before


@dataclass(frozen=True)
class BidsName:
    """`sub-01/func/sub-01_run-2_bold.nii` has the entities sub and run, and the suffix bold."""

    path: str  # with forward slashes
    entities: dict[str, str]
    suffix: str
    extension: str

    @property
    def is_events(self) -> bool:
        return (self.suffix, self.extension) == ("events", ".tsv")

    @property
    def is_sidecar(self) -> bool:
        """Of a run."""
        return (self.suffix, self.extension) == ("bold", ".json")

    @property
    def is_confounds(self) -> bool:
        is_table = self.suffix in CONFOUND_SUFFIXES and self.extension == ".tsv"
        return is_table and self.entities.get("desc") == "confounds"

    def applies_to(self, run: "BidsName") -> bool:
        """Whether the run has all of this file's entities.

        A mask or table has its own `desc`, and one echo's events are those of the echoes combined.
        """
        ignored = [] if self.suffix == run.suffix else ["desc"]
        if self.is_events:
            ignored += [key for key in ("echo", "part") if key not in run.entities]
        return all(
            run.entities.get(key) == value
            for key, value in self.entities.items()
            if key not in ignored
        )


def parse(path: str) -> BidsName | None:
    """None for a name that does not follow BIDS."""
    from ancpbids.utils import parse_bids_name  # late, since it loads every schema of BIDS

    parts = parse_bids_name(path)
    if not parts:
        return None
    entities = {
        key: value.lstrip("0") or "0" if key in INDICES else value
        for key, value in parts["entities"].items()
    }
    return BidsName(path, entities, parts["suffix"], parts["extension"])


def applying(files: Iterable[BidsName], run: BidsName) -> list[BidsName]:
    """Those that apply to the run, from the most general to the nearest, which overrules them."""
    found = [file for file in files if file.applies_to(run)]
    return sorted(found, key=lambda file: (file.path.count("/"), len(file.entities), file.path))
