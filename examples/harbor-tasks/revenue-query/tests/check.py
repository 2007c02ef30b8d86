import random
import sqlite3
from pathlib import Path

READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)

for seed in range(20):
    chance = random.Random(seed)
    shops = [(shop, f"Shop {chance.choice('ABCDEFGH')}") for shop in range(6)]
    orders = [(order, chance.randrange(5), chance.choice(["paid", "shipped", "cancelled"])) for order in range(10)]
    lines = [(chance.randrange(10), chance.randint(1, 3), chance.choice([150, 400])) for _ in range(18)]
    expected = []
    for shop, name in shops:
        own = {order for order, seller, status in orders if seller == shop and status != "cancelled"}
        expected.append((name, len(own), sum(quantity * cents for order, quantity, cents in lines if order in own)))

    database = sqlite3.connect(":memory:")
    database.executescript(
        Path("/app/shop.sql").read_text() + "DELETE FROM lines; DELETE FROM orders; DELETE FROM shops;"
    )
    database.executemany("INSERT INTO shops VALUES (?, ?)", shops)
    database.executemany("INSERT INTO orders VALUES (?, ?, ?)", orders)
    database.executemany("INSERT INTO lines VALUES (?, ?, ?)", lines)
    database.set_authorizer(lambda action, *rest: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY)
    rows = database.execute(Path("/app/revenue.sql").read_text()).fetchmany(100)
    assert sorted(rows) == sorted(expected), f"got {rows}, not {expected}"
    assert rows == sorted(rows, key=lambda row: (-row[2], row[0])), f"wrong order: {rows}"
