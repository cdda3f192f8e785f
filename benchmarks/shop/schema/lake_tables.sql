-- The lake as ordinary tables, with the types that attaching gives.
CREATE TABLE lake.pageviews (id bigint, tenant_id bigint, user_id text, ts timestamptz, event text, url text,
    search text, duration_ms integer, device jsonb, geo jsonb, utm jsonb, experiments text[], cart jsonb, month date);
CREATE TABLE lake.order_items (order_id bigint, tenant_id bigint, product_id bigint, qty integer,
    unit_price numeric(12,2), discount float8, placed_at timestamptz);
CREATE TABLE lake.payments (id bigint, order_id bigint, tenant_id bigint, amount numeric(12,2), method text,
    status text, paid_at timestamptz, payload text, month date);
CREATE TABLE lake.app_logs (ts timestamptz, level text, service text, tenant_id bigint, message text,
    latency_ms bigint, ctx jsonb);
