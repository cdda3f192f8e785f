-- A gateway on a standby cannot list its own scan endpoint. Any gateway on the primary lists these for it.
CREATE TABLE pgmoor.standby_endpoints (
    host text CHECK (host ~ '^[0-9A-Za-z._:%-]+$'),
    port integer CHECK (port BETWEEN 1 AND 65535),
    PRIMARY KEY (host, port)
);
ALTER TABLE pgmoor.standby_endpoints ENABLE ROW LEVEL SECURITY;

-- A pid alone does not tell a standby's backend from the primary's.
ALTER SERVER pgmoor OPTIONS (SET application_name 'pgmoor %p %c');
