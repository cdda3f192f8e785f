"""Makes the shop's rows in DuckDB. All randomness comes from NumPy, so they do not depend on DuckDB's version.

Each query reads `r`, which has the row's number `i`, and `a` to `h`, which are uniform between 0 and 1.
"""

import duckdb
import numpy as np
import pyarrow as pa

_SEED = 42
_FEWEST_ROWS = 100

_MACROS = """
CREATE MACRO n(x, k) AS floor(x * k)::BIGINT;
CREATE MACRO pick(x, l) AS l[1 + n(x, len(l))];
CREATE MACRO again(x, k) AS x * k - floor(x * k);
CREATE MACRO moment(x) AS to_timestamp(1735689600 + n(x, 31535999));
CREATE MACRO usr(x) AS 1 + n(x * x, @users);
CREATE MACRO uid(u) AS md5('user' || u)::UUID;
CREATE MACRO tenant(u) AS CASE WHEN u % 5 = 0 THEN 7 ELSE 1 + (u * 7919 // 5) % 200 END::BIGINT;
CREATE MACRO word(x) AS pick(x, ['coffee', 'Café crème', 'Größe XL', 'кофе', 'Чайник', '咖啡', 'ノートパソコン',
    'zapatos niño', 'İstanbul halı', 'laptop', 'Laptop bag', 'éclair', 'قهوة', 'USB-C cable', 'Ångström lamp',
    'tea 🍵']);
"""

_TENANTS = """SELECT i id,
    pick(a, ['Acme', 'Müller GmbH', 'ООО Ромашка', '株式会社サクラ', 'école', 'Zeta', 'eBuy']) || ' ' || i "name",
    pick(b, ['free', 'starter', 'pro', 'enterprise']) "plan",
    pick(c, ['America/New_York', 'Europe/Berlin', 'Asia/Tokyo', 'Asia/Kolkata', 'UTC']) tz, moment(d - 2) created_at
FROM r"""

_USERS = """SELECT uid(i) id, tenant(i) tenant_id,
    'user' || i || '@' || pick(a, ['gmail.com', 'web.de', 'yandex.ru', 'corp.example']) email,
    pick(b, ['Ana', 'José', 'Zoë', 'Łukasz', 'Иван', '美咲', 'émile', 'Bob']) || ' '
        || pick(c, ['Müller', 'O''Neil', 'de la Cruz', 'Петров', '佐藤', 'Smith']) full_name,
    pick(d, ['US', 'DE', 'FR', 'JP', 'RU', 'BR', 'IN', 'PL']) country,
    pick(e, ['New York', 'München', 'São Paulo', '東京', 'Москва', 'Łódź', 'paris', 'Zürich']) city,
    list_filter([CASE WHEN f < .1 THEN 'vip' END, CASE WHEN again(f, 7) < .3 THEN 'beta' END, 'customer'],
        lambda t: t IS NOT NULL) tags,
    json_object('source', pick(g, ['ads', 'organic', 'referral']), 'newsletter', again(g, 9) < .4,
        'score', n(again(g, 91), 1000) / 10) props,
    moment(h - .25) created_at
FROM r"""

_PRODUCTS = """SELECT i id, 'SKU-' || lpad(i::TEXT, 6, '0') sku, word(a) || ' ' || i "name",
    pick(b, ['Électronique', 'books', 'Küche', 'Toys', 'одежда', '食品', 'garden', 'Sports']) category,
    ((100 + n(c, 30000)) / 100)::DECIMAL(12,2) price, [pick(d, ['new', 'sale', 'eco']), pick(e, ['gift', 'bulk'])] tags,
    json_object('color', pick(f, ['red', 'blue', 'grün']), 'weight_kg', n(g, 500) / 100) attrs
FROM r"""

_ORDERS = """SELECT i id, tenant(usr(a)) tenant_id, uid(usr(a)) user_id,
    pick(b, ['pending', 'paid', 'paid', 'shipped', 'delivered', 'delivered', 'delivered', 'refunded', 'cancelled'])
        status,
    ((500 + n(c * c, 90000)) / 100)::DECIMAL(12,2) total, pick(d, ['USD', 'USD', 'EUR', 'JPY']) currency,
    moment((i - e) / @orders) placed_at,
    json_object('coupon', CASE WHEN f < .2 THEN pick(g, ['SPRING', 'VIP10']) END, 'gift', h < .05) meta
FROM r"""

_EVENTS = """SELECT i id, tenant(usr(a)) tenant_id, uid(usr(a)) user_id,
    pick(b * b, ['login', 'search', 'export', 'invite', 'upgrade']) "name",
    pick(c, ['web', 'web', 'ios', 'android', 'api']) channel, moment((i - d) / @events) "at",
    CASE WHEN e < .3 THEN (n(f, 20000) / 100)::DECIMAL(12,2) END amount,
    json_object('feature', pick(g, ['reports', 'billing', 'équipe']), 'ms', n(h, 900)) props,
    [pick(again(h, 13), ['a', 'b', 'c'])] tags
FROM r"""

# Five pageviews in a row make a visit of one user.
_PAGEVIEWS = """SELECT *, date_trunc('month', ts)::DATE "month" FROM (
    SELECT i id, tenant(u) tenant_id, uid(u)::TEXT user_id,
        moment(((i - 1) // 5 * 5) / (@pageviews * 1.0001)) + to_seconds((i - 1) % 5 * 60 + n(b, 59)) ts,
        pick(c * c, ['view', 'view', 'search', 'add_to_cart', 'checkout', 'purchase']) "event",
        'https://shop.example/' || pick(d, ['product/', 'product/', 'category/', 'blog/']) || n(e, @products)
            || CASE WHEN again(e, 9973) < .3 THEN '?ref=' || pick(f, ['mail', 'ads']) ELSE '' END url,
        CASE WHEN again(c, 97) < .25 THEN word(g) END "search", (20 + n(h * h * h, 30000))::INT duration_ms,
        {'os': pick(again(f, 11), ['iOS', 'Android', 'Windows', 'macOS']),
            'browser': pick(again(g, 17), ['Chrome', 'Safari', 'Firefox']), 'mobile': again(f, 11) < .5} device,
        {'country': pick(again(d, 19), ['US', 'DE', 'JP', 'BR']), 'lat': (n(again(d, 101), 9000) + .5) / 100} geo,
        CASE WHEN again(b, 59) < .4 THEN MAP {'source': pick(again(b, 997), ['google', 'newsletter', 'tiktok']),
            'campaign': 'c' || n(again(h, 31), 20)} END utm,
        ['exp_' || n(again(g, 331), 4), 'exp_' || (4 + n(again(f, 331), 4))] experiments,
        CASE WHEN c > .9 THEN [{'product_id': 1 + n(e, @products), 'qty': 1 + n(d, 3)},
            {'product_id': 1 + n(g, @products), 'qty': 1}] END cart
    FROM (SELECT *, usr(first(a ORDER BY i) OVER (PARTITION BY (i - 1) // 5)) u FROM r))
ORDER BY id"""

_ORDER_ITEMS = """SELECT o.id order_id, o.tenant_id, 1 + n(a * a, @products) product_id, (1 + n(b * b, 5))::INT qty,
    ((100 + n(c, 30000)) / 100)::DECIMAL(12,2) unit_price, pick(d, [0, 0, 0, .125, .25])::DOUBLE discount, o.placed_at
FROM r JOIN orders o ON o.id = 1 + (i - 1) * @orders // @order_items ORDER BY i"""

_PAYMENTS = """SELECT i id, o.id order_id, o.tenant_id,
    CASE WHEN a < .001 THEN total - 1 ELSE total END::DECIMAL(12,2) amount,
    pick(b, ['card', 'card', 'paypal', 'SEPA']) "method", CASE WHEN c < .06 THEN 'failed' ELSE 'ok' END status,
    placed_at + to_seconds(n(d, 600)) paid_at,
    json_object('psp', pick(e, ['stripe', 'adyen']), 'risk', n(f, 100))::TEXT payload,
    date_trunc('month', placed_at)::DATE "month"
FROM r JOIN orders o ON o.id = i ORDER BY i"""

_APP_LOGS = """SELECT moment((i - a) / @app_logs) ts, pick(b * b * b, ['INFO', 'INFO', 'WARN', 'ERROR']) "level",
    pick(c, ['api', 'billing', 'worker']) service, tenant(usr(d)) tenant_id,
    pick(e, ['request ok', 'Timeout after ', 'Zeitüberschreitung nach ', 'ошибка оплаты ']) || n(f, 999) || 'ms'
        message,
    n(g * g, 3000) latency_ms,
    {'route': pick(h, ['/cart', '/pay', '/search']), 'status': pick(again(h, 29), [200, 200, 200, 404, 500])} ctx
FROM r"""

# Each table with its rows at scale 1, after those that it reads.
_TABLES = {
    "tenants": (200, _TENANTS),
    "users": (100_000, _USERS),
    "products": (10_000, _PRODUCTS),
    "orders": (1_000_000, _ORDERS),
    "events": (1_000_000, _EVENTS),
    "pageviews": (1_500_000, _PAGEVIEWS),
    "order_items": (1_500_000, _ORDER_ITEMS),
    "payments": (1_000_000, _PAYMENTS),
    "app_logs": (200_000, _APP_LOGS),
}


def generate(database: duckdb.DuckDBPyConnection, scale: float) -> None:
    sizes = {name: max(int(rows * scale), _FEWEST_ROWS) for name, (rows, _) in _TABLES.items()}
    sizes["tenants"] = _TABLES["tenants"][0]  # rows name all of them at any scale

    def with_sizes(sql: str) -> str:
        for name, rows in sizes.items():
            sql = sql.replace(f"@{name}", str(rows))
        return sql

    random = np.random.default_rng(_SEED)
    database.execute(with_sizes(_MACROS))
    for name, (_, sql) in _TABLES.items():
        uniform = {column: random.random(sizes[name]) for column in "abcdefgh"}
        database.register("r", pa.table({"i": np.arange(1, sizes[name] + 1)} | uniform))
        database.execute(f"CREATE TABLE {name} AS {with_sizes(sql)}")
        database.unregister("r")
