-- DuckDB reads this file too.
CREATE VIEW stg_items AS
    SELECT order_id, tenant_id, product_id, qty, qty * unit_price AS gross, placed_at FROM lake.order_items;
CREATE VIEW int_items AS
    SELECT i.*, p.category, p.name AS product FROM stg_items i JOIN products p ON p.id = i.product_id;
CREATE VIEW fct_sales AS SELECT i.*, o.status, o.user_id FROM int_items i JOIN orders o ON o.id = i.order_id;
CREATE VIEW my_pageviews AS SELECT * FROM lake.pageviews WHERE tenant_id = current_tenant();
CREATE VIEW my_items AS SELECT * FROM lake.order_items WHERE tenant_id = current_tenant();
