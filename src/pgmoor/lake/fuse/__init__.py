"""In Databend's Fuse format, a hint names a snapshot, which lists segments, which list Parquet blocks."""
