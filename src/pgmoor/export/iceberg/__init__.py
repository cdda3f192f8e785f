"""Iceberg tables, in a folder or in a catalog. pyiceberg builds the manifests and the changes to the metadata."""

from pgmoor.export.iceberg.folder import InFolder
from pgmoor.export.job import Job
from pgmoor.export.target import Target


def open_target(job: Job) -> Target:
    return InFolder(job)
