-- Two shops may have the same name, and an order may have no lines yet.
CREATE TABLE shops (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, shop_id INTEGER NOT NULL REFERENCES shops, status TEXT NOT NULL);
CREATE TABLE lines (order_id INTEGER NOT NULL REFERENCES orders, quantity INTEGER NOT NULL, unit_cents INTEGER NOT NULL);

INSERT INTO shops VALUES (1, 'Quay'), (2, 'Market'), (3, 'Station');
INSERT INTO orders VALUES (1, 1, 'paid'), (2, 1, 'cancelled'), (3, 2, 'shipped');
INSERT INTO lines VALUES (1, 2, 150), (1, 1, 400), (2, 5, 150), (3, 3, 400);
