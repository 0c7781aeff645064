"""The files that an import recognises, beyond plain arrays and tables."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Format:
    """A kind of file with `signatures`, or else a layout of the arrays in NumPy, MATLAB or HDF5.

    The first's reader takes a `Source`, the files beside it and a `Scratch`. A layout's takes a
    `Container` and the import's options, and gives None if the layout is not its own.
    """

    reader: str  # module:function
    signatures: dict[str, bytes] = field(default_factory=dict)  # patterns of a file's first KiB
    stimuli: bool = False  # it gives `Pictures`, not a `Recording`


FORMATS = [
    Format(
        "voxelsight_data.io.readers.imaging:read",
        {
            "nifti": rb".{344}n[+i]1\x00|.{4}n[+i]2\x00|(\x5c\x01\0\0|\0\0\x01\x5c).{344}\Z",
            "gifti": rb"\s*<\?xml.*<(!DOCTYPE )?GIFTI",
            "mgh": rb"\0\0\0\x01(\0...){4}\0\0\0[\0\x01\x03\x04\x0a]",
            "annot": rb"\0...\0\0\0\0.{4}\0\0\0\x01.{4}\0\0\0\x02",
        },
    ),
    Format("voxelsight_data.io.readers.bdata:read"),
    Format("voxelsight_data.io.readers.kay:read_vim1"),
    Format("voxelsight_data.io.readers.kay:read_neuromatch"),
    Format("voxelsight_data.io.readers.figures:read_van_gerven"),
    Format("voxelsight_data.io.readers.figures:read_miyawaki"),
    Format("voxelsight_data.io.readers.nsd:read_betas"),
    Format("voxelsight_data.io.readers.kay:read_vim1_stimuli", stimuli=True),
    Format("voxelsight_data.io.readers.nsd:read_stimuli", stimuli=True),
]
