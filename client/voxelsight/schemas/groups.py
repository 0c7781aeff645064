"""GAN-BVRM's ten categories as sets of ImageNet classes.

The paper's own map is not public. This one is model-labelled from the classes' names, following
the paper's examples. `categories.classes` replaces it.
"""


def _span(first: int, last: int) -> list[int]:
    return list(range(first, last + 1))


_NAMED = {
    "many humans": [400, 429, 430, 560, 645, 667, 746, 768, 805, 819, 890, 981],
    "few humans": [
        399, 416, 422, 433, 439, 445, 452, 457, 459, 465, 474, 501, 515, 518, 523, 529, 552, 568,
        570, 578, 601, 602, 614, 617, 638, 639, 652, 655, 678, 689, 691, 697, 702, 735, 775, 793,
        796, 801, 808, 824, 834, 836, 837, 841, 842, 869, 887, 903, 906, 982, 983,
    ],
    "mammal": [*_span(101, 106), *_span(147, 299), *_span(330, 388)],
    "non-mammal": [
        *_span(0, 68), *_span(70, 100), 107, 108, *_span(110, 146), *_span(300, 329),
        *_span(389, 397),
    ],
    "building": [
        406, 415, 424, 425, 437, 442, 449, 454, 460, 467, 483, 497, 498, 500, 509, 525, 536, 538,
        562, 580, 582, 624, 634, 649, 660, 663, 668, 682, 698, 706, 718, 727, 743, 762, 788, 821,
        832, 839, 853, 858, 860, 863, 865, 873, 884, 888, 900, 915,
    ],
    "plant": [*_span(936, 958), *_span(984, 998)],
    "non-plant": [*_span(924, 935), *_span(959, 967), 969, 970, 972, *_span(974, 980)],
    "organic texture": [69, 109, 599, 815, 885, 911, 973],
    "inorganic texture": [489, 490, 533, 539, 611, 741, 825, 904, *_span(916, 919), 921, 922, 971],
}  # fmt: skip
GROUPS = _NAMED | {"non-building": sorted(set(range(1000)).difference(*_NAMED.values()))}
