"""Which response belongs to which row of a table, where names and onsets have a say."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from voxelsight.schemas.errors import InputError
from voxelsight_data.io.columns import column_key, is_image
from voxelsight_data.io.labels import SPLITS, distinct_parts, entity, mentions, splits_in, words
from voxelsight_data.io.table import Table
from voxelsight_data.prepare.pairing import bare
from voxelsight_data.prepare.splitting import split_columns

TEXT_COLUMNS = ("stimulus", "category", "condition", "trial_type", "event", "session", "run")


@dataclass(frozen=True)
class Facet:
    """Something that both the responses' names and the table say of each trial."""

    name: str
    tagged: list[str]  # for each response
    listed: list[str]  # for each row
    is_sure: bool = True  # if not, the two may agree in their counts by chance

    @property
    def is_balanced(self) -> bool:
        return Counter(self.tagged) == Counter(self.listed)


def _numbered(tags: Sequence[str], table: Table) -> Iterator[Facet]:
    """Sessions and runs, where both number them alike."""
    for kind in ("session", "run"):
        of_tag = {tag: entity(kind, tag) or "" for tag in set(tags)}
        of_cell = {c: entity(kind, c) or "".join(words(c)) for c in set(table.cells(kind))}
        tagged, listed = set(of_tag.values()), set(of_cell.values())
        if len(tagged) > 1 and tagged == listed:
            yield Facet(kind, [of_tag[t] for t in tags], [of_cell[c] for c in table.cells(kind)])
        elif kind not in table.headers and _is_one_missing(tagged, listed):
            raise InputError(
                f"The responses have a {kind} {min(tagged - listed)}, and the tables a {kind} "
                f"{min(listed - tagged)}, that the others lack.\nGive the same {kind}s of both, or "
                "take the files just as you give them with `file_order=given`."
            )


def _is_one_missing(first: set[str], second: set[str]) -> bool:
    """Whether two sets of files differ in their runs, and not just in counting them from 0."""
    return (
        len(first) == len(second) and set() < first & second < first and "0" not in first ^ second
    )


def _filed(tags: Sequence[str], table: Table) -> Iterator[Facet]:
    """Words that tell both the files of responses and the tables apart, such as their tasks."""
    files = [origin.file for origin in table.origins]
    said = {
        name: {SPLITS.get(word, word) for word in words(name) if not word.isdigit()}
        for name in {*tags, *files}
    }

    def telling(names: Sequence[str]) -> set[str]:
        own = [said[name] for name in set(names)]
        return set.union(*own) - set.intersection(*own)

    shared = telling(tags) & telling(files)
    key = {name: " ".join(sorted(own & shared)) for name, own in said.items()}
    tagged, listed = [key[tag] for tag in tags], [key[file] for file in files]
    if shared and set(tagged) == set(listed):
        yield Facet("files", tagged, listed)


def _counted(tags: Sequence[str], table: Table) -> Iterator[Facet]:
    """Other columns of numbers that the names give too, as `cond2.npy` does a `condition` of 2."""
    pairs = {tag: list(pairwise(words(tag))) for tag in set(tags)}
    for header, cells in table.given.items():
        if header in (table.headers.get("session"), table.headers.get("run")):
            continue
        key = column_key(header)
        number = {
            tag: next((n for w, n in own if n.isdigit() and len(w) > 2 and key.startswith(w)), "")
            for tag, own in pairs.items()
        }
        if all(number.values()) and len(set(number.values())) > 1:
            listed = [cell.lstrip("0") or "0" for cell in cells]
            if (facet := Facet(header, [number[tag] for tag in tags], listed, False)).is_balanced:
                yield facet


def _short(cell: str) -> str:
    """An image's name without its folders and its ending."""
    return bare(cell.replace("\\", "/").rpartition("/")[2]) if is_image(cell) else cell


def _worded(tags: Sequence[str], table: Table) -> Iterator[Facet]:
    """Columns whose values are in the names, such as `face` in `desc-face_betas.nii`."""
    ours = {table.headers.get(n, n): table.columns[n] for n in TEXT_COLUMNS if n in table.columns}
    splits = split_columns(table)
    for header, cells in (table.given | ours).items():
        if not re.search(r"[^\W\d_eE]", "".join(distinct := set(cells))):  # mere numbers
            continue
        key = {cell: "".join(words(_short(cell))) for cell in distinct}
        if header not in splits and (tagged := mentions(tags, set(key.values()))):
            facet = Facet(header, tagged, [key[cell] for cell in cells])
            if facet.is_balanced or (header in ours and min(map(len, tagged)) > 2):
                yield facet
    parts = distinct_parts(tags)  # and the other way round, as `face.npy` and `face/01.png`
    if listed := mentions(table.cells("stimulus"), set(parts.values())):
        facet = Facet("stimulus", [parts[tag] for tag in tags], listed)
        if facet.is_balanced:
            yield facet


def _by_split(tags: Sequence[str], table: Table) -> Iterator[Facet]:
    if tagged := splits_in(tags, unmarked_train=True):
        for listed in split_columns(table).values():
            tested = [[str(split == "test") for split in own] for own in (tagged, listed)]
            # A split that alternates is either the files', or a new one of the same sizes.
            facet = Facet("split", tested[0], tested[1], len(list(groupby(tested[1]))) <= 2)
            if facet.is_balanced:
                yield facet
                return


def find_facets(tags: Sequence[str], table: Table) -> list[Facet]:
    """`tags` holds each response's file name, with its own name in that file if it has one."""
    if len(set(tags)) < 2:
        return []
    finders = (_numbered, _filed, _counted, _worded, _by_split)
    return [facet for find in finders for facet in find(tags, table)]


def _conflict(facets: list[Facet], owner: str, table: Table) -> InputError:
    facet = next((facet for facet in facets if not facet.is_balanced), facets[-1])
    tagged, listed = Counter(facet.tagged), Counter(facet.listed)
    value = next((value for value in tagged | listed if tagged[value] != listed[value]), None)
    counts = (
        f": {tagged[value]:,} against {listed[value]:,} for {value or 'none'}"
        if value is not None
        else ""
    )
    return InputError(
        f"The names of {owner} and the rows of {table.name} disagree on the trials' "
        f"{facet.name}{counts}.\nMake them agree, or take the files just as you give them with "
        "`file_order=given`."
    )


def match(
    responses: Sequence[int], rows: Sequence[int], facets: list[Facet], owner: str, table: Table
) -> list[int]:
    """For each row of `table`, its response. Those that no facet tells apart pair off in turn."""
    in_turn = dict(zip(rows, responses, strict=True))
    # A row that no name describes, such as a catch trial, may stand anywhere.
    described = [set(facet.tagged) for facet in facets]
    if all(
        facet.listed[row] == facet.tagged[response] or facet.listed[row] not in values
        for facet, values in zip(facets, described, strict=True)
        for row, response in in_turn.items()
    ):
        return [in_turn[row] for row in range(len(rows))]
    waiting = defaultdict[tuple[str, ...], deque[int]](deque)
    for response in responses:
        waiting[tuple(facet.tagged[response] for facet in facets)].append(response)
    for row in rows:
        if not (queue := waiting[tuple(facet.listed[row] for facet in facets)]):
            raise _conflict(facets, owner, table)
        in_turn[row] = queue.popleft()
    return [in_turn[row] for row in range(len(rows))]


def as_typed(files: Sequence[str], typed: Sequence[str]) -> list[int]:
    """The places of `files`, which names each trial's, with the files in the order `typed`."""
    rank = {name: place for place, name in enumerate(typed)}
    if len(rank) < len(typed) or not rank.keys() >= set(files):
        return list(range(len(files)))
    return sorted(range(len(files)), key=lambda place: rank[files[place]])
