ALTER TABLE pgmoor.sources ADD COLUMN lineage text;
