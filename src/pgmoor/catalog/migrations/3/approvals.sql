-- Approvals replace signatures. Without this function, the key in an earlier dump opens nothing.
DROP FUNCTION pgmoor.run_signed;
DROP PROCEDURE pgmoor.retype;
ALTER TABLE pgmoor.installation DROP COLUMN inner_key, DROP COLUMN outer_key;

CREATE UNLOGGED TABLE pgmoor.approvals (digest bytea PRIMARY KEY, given timestamptz NOT NULL DEFAULT now());
ALTER TABLE pgmoor.approvals ENABLE ROW LEVEL SECURITY;
