ALTER TABLE tenants ADD PRIMARY KEY (id);
ALTER TABLE users ADD PRIMARY KEY (id);
ALTER TABLE products ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
ALTER TABLE events ADD PRIMARY KEY (id, at);
CREATE INDEX ON users (tenant_id);
CREATE INDEX ON orders (user_id);
CREATE INDEX ON orders (tenant_id, placed_at);
CREATE INDEX ON events (user_id);
