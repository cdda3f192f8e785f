CREATE TYPE plan_t AS ENUM ('free', 'starter', 'pro', 'enterprise');
CREATE TYPE order_status AS ENUM ('pending', 'paid', 'shipped', 'delivered', 'refunded', 'cancelled');
CREATE TYPE channel_t AS ENUM ('web', 'ios', 'android', 'api');

CREATE TABLE tenants (id bigserial, name text NOT NULL, plan plan_t NOT NULL, tz text NOT NULL,
    created_at timestamptz NOT NULL);
CREATE TABLE users (id uuid NOT NULL, tenant_id bigint NOT NULL, email text NOT NULL, full_name text, country char(2),
    city text, tags text[], props jsonb, created_at timestamptz NOT NULL);
CREATE TABLE products (id bigserial, sku varchar(32) NOT NULL, name text NOT NULL, category text NOT NULL,
    price numeric NOT NULL, tags text[], attrs jsonb);
CREATE TABLE orders (id bigserial, tenant_id bigint NOT NULL, user_id uuid NOT NULL, status order_status NOT NULL,
    total numeric NOT NULL, currency char(3) NOT NULL, placed_at timestamptz NOT NULL, meta jsonb);
CREATE TABLE events (id bigserial, tenant_id bigint NOT NULL, user_id uuid NOT NULL, name text NOT NULL,
    channel channel_t NOT NULL, at timestamptz NOT NULL, amount numeric, props jsonb, tags text[])
    PARTITION BY RANGE (at);

DO $$ DECLARE month timestamptz; BEGIN
    FOR month IN SELECT generate_series(timestamptz '2025-01-01', '2025-12-01', '1 month') LOOP
        EXECUTE format('CREATE TABLE events_%s PARTITION OF events FOR VALUES FROM (%L) TO (%L)',
            to_char(month, 'YYYY_MM'), month, month + '1 month');
    END LOOP;
END $$;

CREATE FUNCTION current_tenant() RETURNS bigint LANGUAGE sql STABLE PARALLEL SAFE
    AS $$ SELECT coalesce(nullif(current_setting('app.tenant_id', true), ''), '7')::bigint $$;
CREATE FUNCTION net_amount(qty integer, price numeric, discount float8) RETURNS numeric
    LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT qty * price * CASE WHEN discount > 0 THEN 0.9 ELSE 1 END $$;
CREATE FUNCTION speed_bucket(ms integer) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    AS $$ SELECT CASE WHEN ms < 500 THEN 'fast' WHEN ms < 5000 THEN 'ok' ELSE 'slow' END $$;

CREATE SCHEMA lake;
GRANT USAGE ON SCHEMA lake TO analyst, tenant_app;
GRANT SELECT ON tenants, users, products, orders, events TO analyst;
GRANT SELECT ON users, products, orders, events TO tenant_app;

DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY ARRAY['users', 'orders', 'events'] LOOP
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', name);
        EXECUTE format('CREATE POLICY staff ON %I TO analyst USING (true)', name);
        EXECUTE format('CREATE POLICY tenant ON %I TO tenant_app USING (tenant_id = current_tenant())', name);
    END LOOP;
END $$;
