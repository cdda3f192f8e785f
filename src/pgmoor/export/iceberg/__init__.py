"""This package writes Iceberg tables, in a folder or a catalog. pyiceberg builds manifests and metadata changes."""

from pgmoor.export.iceberg.folder import InFolder
from pgmoor.export.job import ExportJob
from pgmoor.export.target import ExportTarget


def open_target(job: ExportJob) -> ExportTarget:
    if job.location.scheme != "iceberg":
        return InFolder(job)
    from pgmoor.export.iceberg.catalog import InCatalog  # whose libraries are slow to load

    return InCatalog(job)
