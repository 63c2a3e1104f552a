"""Save a result, and open it again."""

from dataclasses import replace
from typing import Any

from bayesbag.common import validate
from bayesbag.results.result import Result
from bayesbag.storage.consistency import check_result
from bayesbag.storage.integrity import make_damage_error
from bayesbag.storage.migrations import format_version, migrated_document
from bayesbag.storage.netcdf import read_document, write_document
from bayesbag.storage.schema import document_of, object_of

_MOST_SAVED_COUNTS = 2**26
"""More are drawn again from the seed, by the package's own generator, which never changes."""


def save(result: Result, path: validate.FilePath) -> None:
    # NumPy's streams, which draw trials, may change between versions. So the counts are kept.
    bags = result.run.bags
    if bags.size * len(bags.units) <= _MOST_SAVED_COUNTS or bags.units.trials is not None:
        bags = replace(bags, stored=bags.all_counts())
    whole = replace(result, run=replace(result.run.with_identity(), bags=bags))
    write_document(document_of(whole), format_version(), path)


@validate.keywords
def load(path: validate.FilePath, *, model: object = None) -> Any:
    """Open a result that ``.save`` wrote, with this version of bayesbag or an earlier one.

    It summarises, plots and reports as it is, and keeps any stability already measured. Nothing
    in a file is run as code.

    Args:
        path: The netCDF file.
        model: What was bagged (see ``extend``), if the result is to measure more or extend.

    Returns:
        A result of the class that was saved.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged or edited, is not a saved result, or is in a later
            format; or if ``model`` is not what the result was fitted to.

    Examples:
        >>> import bayesbag as bb, tempfile
        >>> fit = bb.sample(bb.conjugate.BetaBinomial([1, 0, 0, 1, 1]), bags=50, random_seed=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/fit.nc")
        ...     bb.load(f"{folder}/fit.nc").summary().equals(fit.summary())
        True
    """
    document, version = read_document(path, format_version())
    try:
        result = object_of(migrated_document(document, version))
        check_result(result)
    except Exception as error:  # Each constructor and migration fails in its own way.
        raise make_damage_error(path, error) from error
    return result if model is None else result.with_model(model)
