#!/bin/sh
cd /app && python3 - <<'END'
import csv

stock = {}
for name in ("north.csv", "south.csv"):
    with open(name, newline="") as file:
        for row in csv.DictReader(file):
            sku = row["sku"].strip().upper()
            stock.setdefault(sku, [sku, row["name"], 0])[2] += int(row["quantity"] or 0)
with open("stock.csv", "w", newline="") as file:
    csv.writer(file).writerows([["sku", "name", "quantity"], *sorted(stock.values())])
END
