#!/bin/sh
cat > /app/revenue.sql <<'END'
SELECT shops.name, count(DISTINCT orders.id), coalesce(sum(lines.quantity * lines.unit_cents), 0) AS revenue
FROM shops
LEFT JOIN orders ON orders.shop_id = shops.id AND orders.status <> 'cancelled'
LEFT JOIN lines ON lines.order_id = orders.id
GROUP BY shops.id
ORDER BY revenue DESC, shops.name;
END
