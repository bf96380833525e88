"""The job that turns a corpus into pretraining records."""

from typing import TYPE_CHECKING

from bertsmith.lazy import public_names

if TYPE_CHECKING:
    from bertsmith.data.job import Summary, create_data
    from bertsmith.data.options import CreateDataOptions

__all__, __getattr__, __dir__ = public_names(
    __name__, {"data.job": "Summary create_data", "data.options": "CreateDataOptions"}
)
