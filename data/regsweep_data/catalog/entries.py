"""The papers' datasets. A new one needs an entry here, and one in files.py for each file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from regsweep_data.catalog import chaotic_series, readers
from regsweep_data.options import GeneratedOptions, NessOptions, Options, RowOptions, SeriesOptions
from regsweep_data.rows import Rows

# "same" is the paper's data, "named" the set that it names with the excerpt unknown, "guess" fits the name.
Identity = Literal["same", "named", "guess"]


@dataclass(frozen=True)
class CatalogEntry:
    """A dataset that is known by name."""

    summary: str
    identity: Identity
    credit: str
    files: tuple[str, ...] = ()
    read: Callable[..., Rows] | None = None  # takes the bytes of each file
    generate: Callable[[], Iterator[float]] | None = None
    transient: int = 0  # generated values to drop
    window: int | None = None  # the default for a series: the paper's number of inputs

    @property
    def options(self) -> type[Options]:
        """The model of its options."""
        if self.generate:
            return GeneratedOptions
        if self.read:
            return SeriesOptions if self.window else RowOptions
        return NessOptions

    @property
    def defaults(self) -> dict[str, object]:
        """Its specific defaults: the sizes of a generator, and the window of a series."""
        fields = self.options.model_fields.items()
        sizes = {
            key: field.default
            for key, field in fields
            if isinstance(field.default, int | float) and field.default
        }
        return sizes | ({"window": self.window} if self.window else {})


def _make_tsdl_entry(summary: str, identity: Identity, origin: str, file: str, window: int) -> CatalogEntry:
    credit = f"{origin}R. J. Hyndman's Time Series Data Library"
    return CatalogEntry(summary, identity, credit, (file,), readers.read_first_column, window=window)


CATALOG = {
    "ness": CatalogEntry(
        "Two Gaussian classes, with a new sample for each trial",
        "same",
        "J. Van Ness, Pattern Recognition 12, 1980",
    ),
    "8ox": CatalogEntry(
        "45 handwritten characters 8, O and X; 8 inputs",
        "same",
        "J. H. Munson; A. K. Jain and R. C. Dubes, Algorithms for Clustering Data, 1988",
        ("data8OX.txt",),
        readers.read_8ox,
    ),
    "iris": CatalogEntry(
        "150 flowers of 3 species; 4 inputs", "same", "R. A. Fisher, 1936", read=readers.read_iris
    ),
    "lenses": CatalogEntry(
        "24 prescriptions of 3 kinds; 4 integer inputs",
        "same",
        "J. Cendrowska, 1987; UCI Machine Learning Repository",
        ("lenses.data",),
        readers.read_lenses,
    ),
    "forest": CatalogEntry(
        "100,000 forest plots, cover type 2 against the rest; 54 inputs",
        "named",
        "Copyright Jock A. Blackard and Colorado State University; UCI Machine Learning Repository",
        ("covertype-small.data.csv.gz", "covertype-small.labels.csv.gz"),
        readers.read_forest,
    ),
    "dim": CatalogEntry(
        "4,192 faint stars and galaxies; 14 inputs",
        "named",
        "S. Odewahn et al., Astronomical Journal 103, 1992; Wisconsin Data Mining Institute",
        ("dimdata.mat",),
        readers.read_wisconsin,
    ),
    "housing": CatalogEntry(
        "506 Boston tracts, median value above 21.4 or not; 13 inputs. The 12th derives from the share of "
        "Black residents and is widely criticized; it is kept to match the paper",
        "named",
        "D. Harrison and D. L. Rubinfeld, 1978; Wisconsin Data Mining Institute",
        ("housingdata.mat",),
        readers.read_wisconsin,
    ),
    "lorenz": CatalogEntry(
        "x of the Lorenz system",
        "named",
        "E. N. Lorenz, J. Atmos. Sci. 20, 1963",
        generate=chaotic_series.generate_lorenz,
        transient=1000,
        window=8,
    ),
    "henon": CatalogEntry(
        "x of the Hénon map",
        "named",
        "M. Hénon, Commun. Math. Phys. 50, 1976",
        generate=chaotic_series.generate_henon,
        transient=1000,
        window=7,
    ),
    "mackey_glass": CatalogEntry(
        "The Mackey-Glass equation with delay 30",
        "named",
        "M. C. Mackey and L. Glass, Science 197, 1977",
        generate=chaotic_series.generate_mackey_glass,
        transient=100,
        window=5,
    ),
    "leuven": CatalogEntry(
        "3,000 values of the K.U. Leuven competition series",
        "named",
        "J. A. K. Suykens and J. Vandewalle, 1998; copy by N. Vukovic, for non-commercial use",
        ("Leueven_data_10000.m",),
        readers.read_leuven,
        window=8,
    ),
    "dow_jones": CatalogEntry(
        "758 daily closes of the Dow Jones index, 1994 to 1996",
        "named",
        "Dow Jones & Company",
        ("DJI.csv",),
        readers.read_dow_jones,
        window=8,
    ),
    "waves": _make_tsdl_entry(
        "320 forces on a cylinder in a tank", "named", "H. J. Newton, 1988; ", "waves.dat", 7
    ),
    "kobe": _make_tsdl_entry(
        "3,048 seismograph readings of the Kobe earthquake",
        "named",
        "Data Management Centre, Washington University; ",
        "kobe.dat",
        5,
    ),
    "tree_rings": _make_tsdl_entry(
        "7,980 tree rings from Methuselah Walk", "guess", "D. A. Graybill, 1980; ", "ca535.dat", 5
    ),
    "co2": _make_tsdl_entry(
        "384 months of CO₂ at Mauna Loa, 1959 to 1990",
        "named",
        "Scripps Institution of Oceanography; ",
        "mlco2.dat",
        8,
    ),
    "oscillation": _make_tsdl_entry(
        "1,337 months of the Southern Oscillation index, 102 of them missing", "guess", "", "soi.dat", 4
    ),
    "blowfly": _make_tsdl_entry(
        "361 counts of a blowfly population",
        "named",
        "A. J. Nicholson; Brillinger et al., 1980; ",
        "blowfly.dat",
        7,
    ),
}
