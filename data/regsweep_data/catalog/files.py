"""The public files of the catalog, each with its origin and SHA-256."""

from typing import NamedTuple


class RemoteFile(NamedTuple):
    """A file at one commit of a repository on GitHub."""

    repository: str
    commit: str
    path: str
    sha256: str

    @property
    def name(self) -> str:
        """The file name in a data directory or on a mirror."""
        return self.path.rpartition("/")[2]

    @property
    def url(self) -> str:
        """The public URL."""
        return f"https://raw.githubusercontent.com/{self.repository}/{self.commit}/{self.path}"


_FILES = (
    RemoteFile(
        "omarsar/math_comp_project",
        "6b66c972412d5783d341eb687dde8827b09df5a4",
        "data8OX.txt",
        "65030362cda4a758a2c4e120e06c1fecd7d6e01217556881c66c6b78cb7eb85d",
    ),
    RemoteFile(
        "najdanvuk/Orthogonal-Polynomial-Expansion-of-Random-Vector-Functional-Link-Neural-Networks",
        "e9979a5db6fc482f8d0d4c0dc7487c3a32b4e047",
        "Time_series_sets/Leueven_data_10000.m",
        "0998ff32791128c4efa525795b46bb468fc2bffc2a24deac52d3ba55d59b2bc0",
    ),
    RemoteFile(
        "ijustlovemath/dji-hist",
        "a170650a37405ffb48d4cbf7d91f38765a30bff2",
        "DJI.csv",
        "c90163f1a109bd7c2e23e8c35504a81d29801852e6a07397367dfea7a69ee3af",
    ),
    RemoteFile(
        "FinYang/tsdl",
        "56e091544cb81e573ee6db20c6f9cd39c70e6243",
        "data-raw/data/waves.dat",
        "9ba8cf016459caa9dba3cc98f929aa7933bcde1f6cf03f25cfd0884a2618f2dc",
    ),
    RemoteFile(
        "FinYang/tsdl",
        "56e091544cb81e573ee6db20c6f9cd39c70e6243",
        "data-raw/data/kobe.dat",
        "decb08f03674698a45bfa5d90a97a6a29f67f574a5d379d733a9e8af05e8cbd5",
    ),
    RemoteFile(
        "FinYang/tsdl",
        "56e091544cb81e573ee6db20c6f9cd39c70e6243",
        "data-raw/data/ca535.dat",
        "f6c9abea6dbdd071eeacbb15b15bcf3285d318d3481c508ec67cfbfdfcc94cbc",
    ),
    RemoteFile(
        "FinYang/tsdl",
        "56e091544cb81e573ee6db20c6f9cd39c70e6243",
        "data-raw/data/mlco2.dat",
        "c1092a765e6688fe1f53f102b5e1a5bbd2dc4132d8b61877a5dcfc624e872d98",
    ),
    RemoteFile(
        "FinYang/tsdl",
        "56e091544cb81e573ee6db20c6f9cd39c70e6243",
        "data-raw/data/soi.dat",
        "34717a658cb688328e23ac523ab8e94bf4be9da84c398c6581514f9c371da8ef",
    ),
    RemoteFile(
        "FinYang/tsdl",
        "56e091544cb81e573ee6db20c6f9cd39c70e6243",
        "data-raw/blowfly/blowfly.dat",
        "82be9242aa051cafc63be6604783f9133297a74c3d1b842f27581d84488e6170",
    ),
    RemoteFile(
        "robagliom/lenses_data",
        "32c5a393a4d42269ce79804a65e68b37121cb552",
        "lenses.data",
        "35ca1f2e4ebb7a75e98e21125b9a1597a445bc8a4b5a3f8c05afd413ce175b1f",
    ),
    RemoteFile(
        "mir-am/mirblog",
        "14b2288d2f2b01913a354605e3851ef61559db98",
        "posts/mlpack-post-en/dataset/covertype-small.data.csv.gz",
        "3d378bd9b12d6bc5f4315e666afc576e628b75633ef43cbc9dc415e6d50fa4a7",
    ),
    RemoteFile(
        "mir-am/mirblog",
        "14b2288d2f2b01913a354605e3851ef61559db98",
        "posts/mlpack-post-en/dataset/covertype-small.labels.csv.gz",
        "1de71da3a1465b4ace42c7bbe3e8207d25cd1be90ed760d7504cc7352610d6d1",
    ),
    RemoteFile(
        "ma-xu/2PTWSVM",
        "261d1a38bea76a9d4398aa4b8584fe0800146161",
        "data/dimdata.mat",
        "170080c15ffdb26389f59151b434d470de23885d76cbf4ae201d99f8b9e07d3c",
    ),
    RemoteFile(
        "ma-xu/2PTWSVM",
        "9a4af27f5a0facaa6c8f089b74aed4c969eea716",
        "NEW-L1GEPSVM/housingdata.mat",
        "cc97354c4976b09f8300ec06e1fea94e1bc4bed8c7520c67811103c5e5872d22",
    ),
)
FILES = {file.name: file for file in _FILES}
