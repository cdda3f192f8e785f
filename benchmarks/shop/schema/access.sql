ALTER VIEW my_pageviews SET (security_barrier);
ALTER VIEW my_items SET (security_barrier);
GRANT SELECT ON lake.pageviews, lake.order_items, lake.payments, lake.app_logs TO analyst;
GRANT SELECT ON stg_items, int_items, fct_sales TO analyst;
GRANT SELECT ON my_pageviews, my_items TO analyst, tenant_app;
