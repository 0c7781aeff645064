import numpy as np
import openpyxl
import pytest

from tests.data.conftest import IMAGES, NAMES, RESPONSES, SPLIT, STIMULUS, assert_is_the_dataset
from voxelsight import InputError
from voxelsight.schemas.selection import Selection, resolve_split

PAIRS = [(NAMES[s], split) for s, split in zip(STIMULUS, SPLIT, strict=True)]


def rows(pattern):
    return "".join(
        pattern.format(name, split, name.upper(), split.title()) for name, split in PAIRS
    )


VARIATIONS = {
    "semicolons": "stimulus;split\n" + rows("{0}.png;{1}\n"),
    "tabs and Windows line ends": "stimulus\tsplit\r\n" + rows("{0}.png\t{1}\r\n"),
    "a BOM": "\ufeffstimulus,split\n" + rows("{0}.png,{1}\n"),
    "letter case": "STIMULUS,Split\n" + rows("{2}.PNG,{3}\n"),
    "spaces and quotes": ' stimulus , "split"\n' + rows(' "{0}.png" , {1} \n'),
    "columns lined up with spaces": "stimulus   split\n" + rows("{0}  {1}\n"),
    "empty rows": "\nstimulus,split\n,\n" + rows("{0},{1}\n\n"),
    "a title": "Stimulus set of subject 1, 2020\n\nstimulus,split\n" + rows("{0},{1}\n"),
    "no endings, other columns": "notes,split,image\n" + rows('"a, b",{1},{0}\n'),
    "Windows paths": "stimulus,split\n" + rows("C:\\lab\\set\\{0}.png,{1}\n"),
    "another ending": "stimulus,split\n" + rows("{0}.JPEG,{1}\n"),
    "rest rows": "stimulus,split\nrest,\n" + rows("{0},{1}\nRest,\n"),
    "a column that only its images give away": "shown,split\n" + rows("{0}.png,{1}\n"),
    "a total under the rows": "stimulus,split,rt\n" + rows("{0},{1},1\n") + "Total,,14\n",
    "full-width letters": "stimulus,split\n" + rows("{0},{1}\n").replace("n0", "n\uff10"),
    "no header": rows("{0}.png,{1}\n"),
}


def load(lab, table, responses=RESPONSES, **options):
    return lab.load(lab.npy("d.npy", responses), lab.images(), table, **options)


@pytest.mark.parametrize("name", VARIATIONS)
def test_ordinary_variations_give_the_same_dataset(lab, name):
    assert_is_the_dataset(load(lab, lab.text("t.csv", VARIATIONS[name])))


def test_a_workbook_with_a_title_and_a_sheet_of_notes(lab):
    book = openpyxl.Workbook()
    book.active.append(["Scanned on Tuesday"])
    sheet = book.create_sheet()
    for row in [["Subject 1"], [], ["Stimulus", "Split"], *PAIRS]:
        sheet.append(row)
    book.save(lab.folder / "t.xlsx")
    assert_is_the_dataset(load(lab, lab.folder / "t.xlsx"))


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_count_from_0_or_1(lab, first):
    table = "stimulus,split\n" + "".join(
        f"{s + first},{split}\n" for s, split in zip(STIMULUS, SPLIT, strict=True)
    )
    assert_is_the_dataset(
        lab.load(lab.npy("d.npy", RESPONSES), lab.npy("i.npy", IMAGES), lab.text("t.csv", table))
    )


@pytest.mark.parametrize("with_catch_response", [True, False])
def test_event_files_lose_their_rests_and_catch_trials(lab, with_catch_response):
    shown = [NAMES[s] for s in np.insert(STIMULUS, 3, STIMULUS[2])]
    events = "onset\tduration\tstim_file\n0\t9\tn/a\n" + "".join(
        f"{i + 1}\t1\t{name}.png\n" for i, name in enumerate(shown)
    )
    responses = np.insert(RESPONSES, 3, 99, axis=0) if with_catch_response else RESPONSES
    dataset = load(lab, lab.text("sub-01_run-02_events.tsv", events), responses)
    assert_is_the_dataset(dataset, split=None)
    assert (lab.summary["dropped"]["rest_rows"], lab.summary["dropped"]["catch_trials"]) == (1, 1)
    assert set(dataset.trials.run) == {"02"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("stimulus,split\n" + rows("{0},{1}\n").replace("test", "tset"), "Line 12 .* 'tset'"),
        ("stimulus,split,split\n" + rows("{0},{1},test\n"), "two columns called split"),
        ("stimulus,split\n" + rows("{0},a,{1}\n"), "Line 2 .* 3 cells"),
        ("stimulus,split,run\n" + rows("{0},{1},1\n").replace(",1", ",", 1), "Line 2 .* no run"),
        ("cue,target\n" + rows("{0}.png,x{0}.png\n"), "several columns.*\n.*columns.stimulus=cue"),
        ("stimulus,split\n" + rows("x{0},{1}\n"), "12 stimuli that images.zip lacks"),
        (
            "stimulus,split\n" + rows("{0},{1}\n").replace("test", "train", 1),
            "both train and test.*\n.*`allow_overlap`",
        ),
    ],
)
def test_a_wrong_table_gets_a_message_that_names_the_cause(lab, table, message):
    with pytest.raises(InputError, match=message):
        load(lab, lab.text("t.csv", table))


def test_an_overlap_can_be_meant(lab):
    table = lab.text("t.csv", "stimulus,split\n" + rows("{0},{1}\n").replace("test", "train", 1))
    assert load(lab, table, allow_overlap=True).trials.split.count("train") == 11


def test_the_default_split_takes_whole_runs_and_keeps_equal_images_together(lab):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (200, 4, 4)).astype(np.uint8)
    images[100:110] = images[:10]
    runs = np.arange(200) // 10
    trials = lab.load(
        lab.npz("d.npz", responses=rng.normal(size=(200, 5)), images=images, run=runs)
    ).trials
    sides = resolve_split(trials, Selection())
    stimuli = [
        {trials.stimulus[row] for row in side}
        for side in (sides.train, sides.validation, sides.test)
    ]
    assert sum(map(len, stimuli)) == len(set().union(*stimuli)) == 190
    assert len(stimuli[2]) == 20
    assert not set(runs[sides.test]) & set(runs[sides.train + sides.validation])
