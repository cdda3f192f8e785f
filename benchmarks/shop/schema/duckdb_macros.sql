-- The shop's functions, for DuckDB.
CREATE MACRO current_tenant() AS 7;
CREATE MACRO net_amount(qty, price, discount) AS qty * price * CASE WHEN discount > 0 THEN 0.9 ELSE 1 END;
CREATE MACRO speed_bucket(ms) AS CASE WHEN ms < 500 THEN 'fast' WHEN ms < 5000 THEN 'ok' ELSE 'slow' END;
